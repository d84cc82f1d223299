"""The position-wise feed-forward network (section 3.3)."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array

from tx.nn.linear import LinearParams, linear
from tx.nn.types import Hidden

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": jax.nn.relu,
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
