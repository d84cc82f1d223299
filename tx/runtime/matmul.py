"""The matrix product behind every projection, in the form that XLA multiplies fastest.

XLA's fast CPU kernels take a left or bfloat16 operand only in row-major order, and the backward
pass that JAX derives has transposed ones. `jax.custom_vjp` could write those out, but it rules out
forward-mode derivatives. So the product is a primitive, with its own rule for each transformation.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.typing import DTypeLike
from jaxtyping import Array, Float

_PRODUCT = Primitive("tx_product")


def product(
    a: Float[Array, "*stack m n"], b: Float[Array, "*stack n p"], dtype: DTypeLike
) -> Float[Array, "*stack m p"]:
    """a b, with both rounded to `dtype`. Sums, the result and the gradients are float32."""
    a, b = jnp.asarray(a), jnp.asarray(b)
    if a.shape[:-2] != b.shape[:-2] or a.shape[-1] != b.shape[-2]:
        raise TypeError(f"Cannot multiply arrays of the shapes {a.shape} and {b.shape}.")
    # It is lowered later, outside any `jax.default_matmul_precision` that holds now.
    precision = jax.config.jax_default_matmul_precision  # type: ignore[attr-defined]
    return _PRODUCT.bind(a, b, dtype=jnp.dtype(dtype), precision=precision)


def _multiply(a: Array, b: Array, dtype: DTypeLike, precision: str | None) -> Array:
    a, b = _operand(a, dtype), _operand(b, dtype)
    return jnp.matmul(a, b, precision=precision or "default", preferred_element_type=jnp.float32)


def _operand(x: Array, dtype: DTypeLike) -> Array:
    return x if dtype == jnp.float32 else _row_major(x.astype(dtype))


def _row_major(x: Array) -> Array:
    """x, written out in order."""
    return jax.lax.optimization_barrier(x.ravel()).reshape(x.shape)


def _shape(a: Any, b: Any, **_: Any) -> Any:
    return a.update(shape=(*a.shape[:-1], b.shape[-1]), dtype=jnp.dtype("float32"), weak_type=False)


def _derivative(primals: Any, tangents: Any, **how: Any) -> tuple[Array, Array]:
    """d(a b) = da b + a db. What the backward pass keeps of a and b is rounded already."""
    (a, b), (da, db) = (_operand(x, how["dtype"]) for x in primals), tangents
    pairs = (pair for pair in ((da, b), (a, db)) if ad.Zero not in map(type, pair))
    terms = [_PRODUCT.bind(*pair, **how) for pair in pairs]
    return _PRODUCT.bind(a, b, **how), functools.reduce(jnp.add, terms)


def _transpose(dy: Any, a: Any, b: Any, **how: Any) -> tuple[Array | None, Array | None]:
    """da = dy bᵀ, or db = aᵀ dy."""
    if isinstance(dy, ad.Zero):
        return None, None
    if ad.is_undefined_primal(a):
        return _PRODUCT.bind(dy, b.mT, **how).astype(a.aval.dtype), None
    return None, _row_major(_PRODUCT.bind(_row_major(a.mT), dy, **how)).astype(b.aval.dtype)


def _batched(arrays: Any, axes: Any, **how: Any) -> tuple[Array, int]:
    (a, b), (a_axis, b_axis) = arrays, axes
    if b_axis is None:  # More rows for the same b.
        a = jnp.moveaxis(a, a_axis, -3)
        y = _PRODUCT.bind(jax.lax.collapse(a, a.ndim - 3, a.ndim - 1), b, **how)
        return y.reshape(*a.shape[:-1], b.shape[-1]), a.ndim - 3
    b = jnp.moveaxis(b, b_axis, 0)
    a = jnp.broadcast_to(a, (len(b), *a.shape)) if a_axis is None else jnp.moveaxis(a, a_axis, 0)
    return _PRODUCT.bind(a, b, **how), 0


_PRODUCT.def_impl(_multiply)
_PRODUCT.def_abstract_eval(_shape)
mlir.register_lowering(_PRODUCT, mlir.lower_fun(_multiply, multiple_results=False))
ad.primitive_jvps[_PRODUCT] = _derivative
ad.primitive_transposes[_PRODUCT] = _transpose
batching.primitive_batchers[_PRODUCT] = _batched
