"""Projections, in float32 or with bfloat16 inputs."""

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
    return matmul(x, params["kernel"], dtype) + params.get("bias", 0)


def matmul(x: Inputs, w: Kernel, dtype: DTypeLike = jnp.float32) -> Outputs:
    """x W, with both rounded to `dtype`. Sums, the result and the gradients are float32."""
    return product(x.reshape(-1, x.shape[-1]), w, dtype).reshape(*x.shape[:-1], -1)
