"""Layer normalisation (section 3.1). It computes in float32, and returns the type of x."""

import functools
from typing import TypedDict

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from tx.nn.types import Hidden

# The backward pass then keeps only x, and no float32 copy of it.
_recomputed = functools.partial(jax.checkpoint, prevent_cse=False)


class NormParams(TypedDict, total=False):
    scale: Float[Array, " d_model"]
    bias: Float[Array, " d_model"]


@jax.jit
@_recomputed
def layer_norm(x: Hidden, norm: NormParams, epsilon: float = 1e-5) -> Hidden:
    """LayerNorm(x) = γ · (x − μ) / √(σ² + ε) + β, over each position's features."""
    y = x.astype(jnp.float32)
    y = _to_unit_size(y - jnp.mean(y, axis=-1, keepdims=True), epsilon)
    return (norm["scale"] * y + norm["bias"]).astype(x.dtype)


@jax.jit
@_recomputed
def rms_norm(x: Hidden, norm: NormParams, epsilon: float = 1e-5) -> Hidden:
    """RMSNorm(x) = γ · x / √(mean(x²) + ε) (Zhang and Sennrich, 2019)."""
    return (norm["scale"] * _to_unit_size(x.astype(jnp.float32), epsilon)).astype(x.dtype)


def _to_unit_size(x: Hidden, epsilon: float) -> Hidden:
    return x * jax.lax.rsqrt(jnp.mean(jnp.square(x), axis=-1, keepdims=True) + epsilon)
