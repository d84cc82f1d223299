"""Layer normalisation and the residual connection (section 3.1)."""

from typing import TypedDict

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from tx.nn.types import Hidden

EPSILON = 1e-5


class NormParams(TypedDict):
    scale: Float[Array, " d_model"]
    bias: Float[Array, " d_model"]


def layer_norm(x: Hidden, norm: NormParams) -> Hidden:
    """LayerNorm(x) = γ · (x − μ) / √(σ² + ε) + β, over each position's features."""
    centred = x - jnp.mean(x, axis=-1, keepdims=True)
    variance = jnp.mean(jnp.square(centred), axis=-1, keepdims=True)
    return norm["scale"] * (centred * jax.lax.rsqrt(variance + EPSILON)) + norm["bias"]


def add_norm(x: Hidden, update: Hidden, norm: NormParams) -> Hidden:
    """AddNorm(x) = LayerNorm(x + Sublayer(x)), given the sublayer's output."""
    return layer_norm(x + update, norm)
