"""Linear attention (Katharopoulos et al., 2020): a kernel φ(q)·φ(k) in place of exp(q·k)."""

from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from tx.nn.attention import dot_products
from tx.nn.types import Heads, Mask, Tokens, Weights

# Σ φ(k) [v 1]ᵀ. With the 1, the same products give the numerator and the denominator.
Sums: TypeAlias = Float[Array, "batch beam kv_heads d_k d_k+1"]

_CHUNK = 32
_EPSILON = 1e-6


def features(x: Heads) -> Heads:
    """φ(x) = ELU(x) + 1, which is positive. It is float32, and so are the running sums."""
    return jax.nn.elu(x.astype(jnp.float32)) + 1


def linear_weights(q: Heads, k: Heads, mask: Mask) -> Weights:
    """φ(qᵢ)·φ(kⱼ) / Σⱼ φ(qᵢ)·φ(kⱼ): the weights that `linear_attention` never builds."""
    similarities = dot_products(features(q), features(k)) * mask
    return similarities / (similarities.sum(axis=-1, keepdims=True) + _EPSILON)


def linear_attention(
    q: Heads, k: Heads, v: Heads, tokens: Tokens, *, causal: bool = False
) -> Heads:
    """φ(qᵢ)ᵀ Σⱼ φ(kⱼ) vⱼᵀ / φ(qᵢ)ᵀ Σⱼ φ(kⱼ), over the tokens j of i's sentence.

    Tokens of one chunk meet directly, and those of different chunks through running sums.
    """
    batch, length, heads, _ = q.shape

    def chunks(x: Array) -> Array:
        x = jnp.pad(x, [(0, 0), (0, -length % _CHUNK)] + [(0, 0)] * (x.ndim - 2))
        return x.reshape(batch, -1, _CHUNK, *x.shape[2:])

    k, v = (jnp.repeat(x, heads // x.shape[2], axis=2) for x in (features(k), _with_ones(v)))
    q, k, v, segments = parts = tuple(map(chunks, (features(q), k, v, tokens.segments)))
    mask = (segments[..., :, None] == segments[..., None, :])[:, :, None]
    similarities = jnp.einsum("bcihd,bcjhd->bchij", q, k) * (jnp.tril(mask) if causal else mask)
    sums = jnp.einsum("bchij,bcjhe->bcihe", similarities, v) + _from_earlier_chunks(*parts)
    if not causal:
        sums += jnp.flip(_from_earlier_chunks(*(jnp.flip(x, (1, 2)) for x in parts)), (1, 2))
    result = _ratio(sums).astype(v.dtype)
    return result.reshape(batch, -1, *result.shape[3:])[:, :length]


def linear_step(q: Heads, k: Heads, v: Heads, sums: Sums) -> tuple[Heads, Sums]:
    """The same for one more token of each hypothesis: a recurrent network, with no cache."""
    sums += features(k)[..., None] * _with_ones(v)[..., None, :]
    grouped = features(q).reshape(*k.shape[:3], -1, q.shape[-1])
    return _ratio(grouped @ sums).reshape(q.shape), sums


def _from_earlier_chunks(
    q: Array, k: Array, v: Array, segments: Int[Array, "batch chunks chunk"]
) -> Array:
    """Only a chunk's last sentence can go on in the next, so only its sum is handed on."""
    last = segments[..., -1]
    own = jnp.einsum("bcjhd,bcjhe->cbhde", k * (segments == last[..., None])[..., None, None], v)
    before = jnp.roll(last, 1, axis=1)

    def hand_on(sums: Array, chunk: Any) -> tuple[Array, Array]:
        own, goes_on = chunk
        return own + sums * goes_on[:, None, None, None], sums

    _, handed = jax.lax.scan(hand_on, jnp.zeros_like(own[0]), (own, (last == before).T))
    q *= (segments == before[..., None])[..., None, None]
    return jnp.einsum("bcihd,cbhde->bcihe", q, handed)


def _with_ones(v: Heads) -> Array:
    return jnp.concatenate([v, jnp.ones_like(v[..., :1])], axis=-1)


def _ratio(sums: Array) -> Array:
    return sums[..., :-1] / (sums[..., -1:] + _EPSILON)
