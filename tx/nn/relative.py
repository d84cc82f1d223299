"""Order without an absolute position: schemes in which a score depends on j − i alone."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from tx.nn.types import Bias, Distances, Heads


def rotate(x: Heads, positions: Int[Array, "#batch #length"]) -> Heads:
    """Turns each pair (xᵢ, xᵢ₊ₙ), n = d_k / 2, by p / 10000^(i / n) (Su et al., 2021)."""
    a, b = jnp.split(x, 2, axis=-1)
    angles = positions[..., None, None] / 10000 ** (jnp.arange(n := a.shape[-1]) / n)
    cos, sin = jnp.cos(angles), jnp.sin(angles)
    return jnp.concatenate([a * cos - b * sin, a * sin + b * cos], axis=-1).astype(a.dtype)


def alibi_bias(distances: Distances, *, heads: int) -> Bias:
    """−mₕ |j − i|, with the slope mₕ = 2^(−8h / heads) for head h (Press et al., 2022).

    Heads beyond the largest power of two take every other slope of the next power.
    """
    whole = 2 ** (heads.bit_length() - 1)
    h = np.concatenate([np.arange(whole) + 1, np.arange(heads - whole) + 0.5])
    return -jnp.asarray(2 ** (-8 * h / whole), jnp.float32)[:, None, None] * abs(distances)


def relative_bias(
    table: Float[Array, "buckets heads"], distances: Distances, *, causal: bool, farthest: int = 128
) -> Bias:
    """A learned number for each head and each bucket of j − i (Raffel et al., 2020)."""
    buckets = _buckets(np.arange(-farthest, farthest + 1), len(table), farthest, causal)
    nearest = jnp.clip(distances[:, 0], -farthest, farthest)
    return jnp.asarray(table)[buckets][nearest + farthest].transpose(0, 3, 1, 2)


def _buckets(
    distances: Int[np.ndarray, " n"], count: int, farthest: int, causal: bool
) -> Int[np.ndarray, " n"]:
    """Of each side's buckets, half hold one near distance each, and the rest widen by a ratio."""
    a_side = count if causal else count // 2
    size, exact = np.maximum(-distances, 0) if causal else abs(distances), a_side // 2
    share = np.log2(np.maximum(size, exact) / exact) / np.log2(farthest / exact)
    far = np.minimum(exact + (a_side - exact) * share, a_side - 1).astype(int)
    return np.where(size < exact, size, far) + (0 if causal else a_side * (distances > 0))
