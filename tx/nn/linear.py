"""The matrix product behind every projection, in float32 or with bfloat16 inputs."""

from typing import NotRequired, TypeAlias, TypedDict

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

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


def _product(a: Array, b: Array, dtype: DTypeLike) -> Array:
    """a b, for two matrices or for two equal stacks of them."""
    return jnp.matmul(_operand(a, dtype), _operand(b, dtype), preferred_element_type=jnp.float32)


def _operand(x: Array, dtype: DTypeLike) -> Array:
    return x if dtype == jnp.float32 else _row_major(x.astype(dtype))


def _row_major(x: Array) -> Array:
    """x, written out in order. XLA's fast CPU kernels take no other left or bfloat16 operand."""
    return jax.lax.optimization_barrier(x.ravel()).reshape(x.shape)


def _forward(a: Array, b: Array, dtype: DTypeLike) -> tuple[Array, tuple[Array, Array]]:
    a, b = _operand(a, dtype), _operand(b, dtype)
    return _product(a, b, dtype), (a, b)


def _backward(dtype: DTypeLike, saved: tuple[Array, Array], dy: Array) -> tuple[Array, Array]:
    a, b = saved
    return _product(dy, b.mT, dtype), _row_major(_product(_row_major(a.mT), dy, dtype))


product = jax.custom_vjp(_product, nondiff_argnums=(2,))
product.defvjp(_forward, _backward)
