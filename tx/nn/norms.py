"""Layer normalisation and the residual connection (section 3.1)."""

from collections.abc import Callable
from typing import TypedDict

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from tx.nn.types import Hidden


class NormParams(TypedDict, total=False):
    scale: Float[Array, " d_model"]
    bias: Float[Array, " d_model"]


Norm = Callable[[Hidden, NormParams], Hidden]


def layer_norm(x: Hidden, norm: NormParams, epsilon: float = 1e-5) -> Hidden:
    """LayerNorm(x) = γ · (x − μ) / √(σ² + ε) + β, over each position's features."""
    return rms_norm(x - jnp.mean(x, axis=-1, keepdims=True), norm, epsilon) + norm["bias"]


def rms_norm(x: Hidden, norm: NormParams, epsilon: float = 1e-5) -> Hidden:
    """RMSNorm(x) = γ · x / √(mean(x²) + ε) (Zhang and Sennrich, 2019)."""
    mean_square = jnp.mean(jnp.square(x), axis=-1, keepdims=True)
    return norm["scale"] * (x * jax.lax.rsqrt(mean_square + epsilon))


def add_norm(x: Hidden, update: Hidden, norm: NormParams, normalise: Norm = layer_norm) -> Hidden:
    """AddNorm(x) = LayerNorm(x + Sublayer(x)), given the sublayer's output."""
    return normalise(x + update, norm)


NORMS: dict[str, Callable[[Hidden, NormParams, float], Hidden]] = {
    "layer": layer_norm,
    "rms": rms_norm,
    "none": lambda x, *_: x,
}
