"""The matrix product behind every projection, in float32 or with bfloat16 inputs."""

from typing import TypeAlias, TypedDict

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

Inputs: TypeAlias = Float[Array, "... inputs"]
Outputs: TypeAlias = Float[Array, "... outputs"]
Kernel: TypeAlias = Float[Array, "inputs outputs"]


class LinearParams(TypedDict):
    kernel: Kernel
    bias: Float[Array, " outputs"]


def linear(x: Inputs, params: LinearParams, dtype: DTypeLike = jnp.float32) -> Outputs:
    """x W + b."""
    return matmul(x, params["kernel"], dtype) + params["bias"]


def matmul(x: Inputs, w: Kernel, dtype: DTypeLike = jnp.float32) -> Outputs:
    """x W, with both rounded to `dtype`. Sums, the result and the gradients are float32."""
    return _matmul(x.reshape(-1, x.shape[-1]), w, dtype).reshape(*x.shape[:-1], -1)


def _dot(a: Array, b: Array, dtype: DTypeLike) -> Array:
    return jnp.dot(a.astype(dtype), b.astype(dtype), preferred_element_type=jnp.float32)


def _forward(x: Inputs, w: Kernel, dtype: DTypeLike) -> tuple[Outputs, tuple[Inputs, Kernel]]:
    x, w = x.astype(dtype), w.astype(dtype)
    return _dot(x, w, dtype), (x, w)


def _backward(dtype: DTypeLike, saved: tuple[Inputs, Kernel], dy: Outputs) -> tuple[Inputs, Kernel]:
    x, w = saved
    # XLA would fold the transposes around xᵀ dy into it, and then miss its fast CPU kernels.
    barrier = jax.lax.optimization_barrier
    return _dot(dy, w.T, dtype), barrier(_dot(barrier(x.T), dy, dtype))


_matmul = jax.custom_vjp(_dot, nondiff_argnums=(2,))
_matmul.defvjp(_forward, _backward)
