"""The matrix product behind every projection, in the form that each platform multiplies fastest.

The product is a primitive, with its own rule for each transformation. That lets bfloat16 operands
give a float32 gradient of the weights, and unlike `jax.custom_vjp` it allows forward mode.

XLA's fast CPU kernels take a left or bfloat16 operand only in row-major order, so there the
backward pass writes its transposes out. No other platform's program has a trace of that.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from tx.runtime.layout import row_major, transposed
from tx.runtime.low_rank import LowRankSum, terms_of

_PRODUCT = Primitive("tx_product")


def product(
    a: Float[Array, "*stack m n"],
    b: Float[Array, "*stack n p"],
    dtype: DTypeLike | None,
    result: DTypeLike = jnp.float32,
) -> Float[Array, "*stack m p"]:
    """a b, summed in float32. Each operand's gradient has that operand's own type.

    Args:
        dtype: The type to which both are rounded. With None they are taken as they are, for small
            matrices, and a CPU multiplies them in float32.
        result: The type to which the sums are rounded.
    """
    if terms := terms_of(b, LowRankSum):
        narrow = terms.scale * product(a, terms.down, dtype)
        return product(a, terms.base, dtype, result) + product(narrow, terms.up, dtype, result)
    a, b = jnp.asarray(a), jnp.asarray(b)
    if a.shape[:-2] != b.shape[:-2] or a.shape[-1] != b.shape[-2]:
        raise TypeError(f"Cannot multiply arrays of the shapes {a.shape} and {b.shape}.")
    # It is lowered later, outside any `jax.default_matmul_precision` that holds now.
    precision = jax.config.jax_default_matmul_precision  # type: ignore[attr-defined]
    dtype = None if dtype is None else jnp.dtype(dtype)
    return _PRODUCT.bind(a, b, dtype=dtype, result=jnp.dtype(result), precision=precision)


def _multiply(a: Array, b: Array, dtype: Any, result: Any, precision: str | None) -> Array:
    a, b = _operand(a, dtype), _operand(b, dtype)
    return jnp.matmul(a, b, precision=precision or "default", preferred_element_type=result)


def _multiply_on_cpu(a: Array, b: Array, dtype: Any, result: Any, precision: str | None) -> Array:
    """Its fast kernels give only float32."""
    if dtype is None:
        a, b = a.astype(jnp.float32), b.astype(jnp.float32)
    return _multiply(a, b, dtype, jnp.float32, precision).astype(result)


def _operand(x: Array, dtype: Any) -> Array:
    if dtype is None or dtype == jnp.float32:
        return x
    return row_major(x.astype(dtype))


def _shape(a: Any, b: Any, result: Any, **_: Any) -> Any:
    return a.update(shape=(*a.shape[:-1], b.shape[-1]), dtype=result, weak_type=False)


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
        return _PRODUCT.bind(dy, b.mT, **how | {"result": a.aval.dtype}), None
    db = _PRODUCT.bind(transposed(a), dy, **how | {"result": b.aval.dtype})
    return None, row_major(db)


def _batched(arrays: Any, axes: Any, **how: Any) -> tuple[Array, int]:
    (a, b), (a_axis, b_axis) = arrays, axes
    if b_axis is None:  # More rows for the same b.
        a = jnp.moveaxis(a, a_axis, -3)
        y = _PRODUCT.bind(jax.lax.collapse(a, a.ndim - 3, a.ndim - 1), b, **how)
        return y.reshape(*a.shape[:-1], b.shape[-1]), a.ndim - 3
    b = jnp.moveaxis(b, b_axis, 0)
    a = jnp.broadcast_to(a, (len(b), *a.shape)) if a_axis is None else jnp.moveaxis(a, a_axis, 0)
    return _PRODUCT.bind(a, b, **how), 0


_PRODUCT.def_impl(_multiply_on_cpu)  # Outside `jax.jit`, that form does for any platform.
_PRODUCT.def_abstract_eval(_shape)
mlir.register_lowering(_PRODUCT, mlir.lower_fun(_multiply, multiple_results=False))
mlir.register_lowering(_PRODUCT, mlir.lower_fun(_multiply_on_cpu, multiple_results=False), "cpu")
ad.primitive_jvps[_PRODUCT] = _derivative
ad.primitive_transposes[_PRODUCT] = _transpose
batching.primitive_batchers[_PRODUCT] = _batched
