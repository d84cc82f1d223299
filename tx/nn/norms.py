"""Layer normalisation (section 3.1). It computes in float32 at least, and returns the type of x."""

import functools
from typing import Any, TypedDict

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from tx.nn.types import Hidden
from tx.runtime.layout import written_out


class NormParams(TypedDict, total=False):
    scale: Float[Array, " d_model"]
    bias: Float[Array, " d_model"]


def layer_norm(x: Hidden, norm: NormParams, epsilon: float = 1e-5) -> Hidden:
    """LayerNorm(x) = γ · (x − μ) / √(σ² + ε) + β, over each position's features."""
    return _norm(x, norm["scale"], norm["bias"], epsilon, True)


def rms_norm(x: Hidden, norm: NormParams, epsilon: float = 1e-5) -> Hidden:
    """RMSNorm(x) = γ · x / √(mean(x²) + ε) (Zhang and Sennrich, 2019)."""
    return _norm(x, norm["scale"], 0, epsilon, False)


# With the checkpoint, the backward pass keeps no float32 copy of a bfloat16 x.
@functools.partial(jax.jit, static_argnums=(3, 4))
@functools.partial(jax.checkpoint, static_argnums=(3, 4), prevent_cse=False)
def _norm(x: Hidden, scale: Array, bias: Any, epsilon: float, centred: bool) -> Hidden:
    y = _standardised(x.astype(jnp.result_type(x, jnp.float32)), epsilon, centred)
    return (scale * y + bias).astype(jnp.result_type(x, 1.0))


@functools.partial(jax.custom_jvp, nondiff_argnums=(1, 2))
def _standardised(x: Hidden, epsilon: float, centred: bool) -> Hidden:
    x = x - _mean(x) if centred else x
    return x * jax.lax.rsqrt(_mean(x * x) + epsilon)


@_standardised.defjvp
def _derivative(
    epsilon: float, centred: bool, primals: Any, tangents: Any
) -> tuple[Hidden, Hidden]:
    """dy = t − mean(t) − y · mean(y · t), with t = dx / σ. It needs only y and σ."""
    (x,), (dx,) = primals, tangents
    x = x - _mean(x) if centred else x
    factor = jax.lax.rsqrt(_mean(x * x) + epsilon)
    y, t = written_out(x * factor), dx * factor
    return y, (t - _mean(t) if centred else t) - y * _mean(y * t)


def _mean(x: Hidden) -> Float[Array, "batch length 1"]:
    return jnp.mean(x, axis=-1, keepdims=True)
