"""Layer normalisation (section 3.1)."""

from typing import TypedDict

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from tx.nn.types import Hidden


class NormParams(TypedDict, total=False):
    scale: Float[Array, " d_model"]
    bias: Float[Array, " d_model"]


def layer_norm(x: Hidden, norm: NormParams, epsilon: float = 1e-5) -> Hidden:
    """LayerNorm(x) = γ · (x − μ) / √(σ² + ε) + β, over each position's features."""
    return rms_norm(x - jnp.mean(x, axis=-1, keepdims=True), norm, epsilon) + norm["bias"]


def rms_norm(x: Hidden, norm: NormParams, epsilon: float = 1e-5) -> Hidden:
    """RMSNorm(x) = γ · x / √(mean(x²) + ε) (Zhang and Sennrich, 2019)."""
    mean_square = jnp.mean(jnp.square(x), axis=-1, keepdims=True)
    return norm["scale"] * (x * jax.lax.rsqrt(mean_square + epsilon))
