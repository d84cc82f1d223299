"""The position-wise feed-forward network (section 3.3)."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array

from tx.nn.linear import LinearParams, linear
from tx.nn.types import Hidden
from tx.runtime.layout import written_out


@jax.custom_jvp
def _relu(x: Array) -> Array:
    return jnp.maximum(x, 0)


# The backward pass keeps a byte for each value, and not x.
_relu.defjvps(lambda dx, _, x: jnp.where(written_out(x > 0), dx, 0))

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": _relu,
    "gelu": functools.partial(jax.nn.gelu, approximate=False),
    "gelu_tanh": jax.nn.gelu,
    "swish": jax.nn.swish,
}
GATED = {"reglu": "relu", "geglu": "gelu", "geglu_tanh": "gelu_tanh", "swiglu": "swish"}


def feed_forward(
    x: Hidden,
    inner: LinearParams,
    outer: LinearParams,
    dtype: DTypeLike = jnp.float32,
    activation: str = "relu",
    gated: LinearParams | None = None,
) -> Hidden:
    """FFN(x) = ReLU(x W₁ + b₁) W₂ + b₂.

    In a gated form (Shazeer, 2020), the activation multiplies a second projection of x.
    """
    hidden = ACTIVATIONS[GATED.get(activation, activation)](linear(x, inner, dtype))
    return linear(hidden * linear(x, gated, dtype) if gated else hidden, outer, dtype)
