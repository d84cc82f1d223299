"""Projections, in float32 or in bfloat16."""

from typing import NotRequired, TypeAlias, TypedDict

import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from tx.runtime.matmul import product

Inputs: TypeAlias = Float[Array, "... inputs"]
Outputs: TypeAlias = Float[Array, "... outputs"]
Kernel: TypeAlias = Float[Array, "inputs outputs"]


class LinearParams(TypedDict):
    kernel: Kernel
    bias: NotRequired[Float[Array, " outputs"]]


def linear(x: Inputs, params: LinearParams, dtype: DTypeLike = jnp.float32) -> Outputs:
    """x W + b."""
    y = matmul(x, params["kernel"], dtype)
    return (y + params.get("bias", 0)).astype(y.dtype)


def matmul(x: Inputs, w: Kernel, dtype: DTypeLike = jnp.float32) -> Outputs:
    """x W, with both rounded to `dtype`, and float32 sums.

    If x has that type already, so has the result. Otherwise the result is float32.
    """
    result = dtype if x.dtype == dtype else jnp.float32
    return product(x.reshape(-1, x.shape[-1]), w, dtype, result).reshape(*x.shape[:-1], -1)
