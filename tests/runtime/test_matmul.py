"""The product under each of JAX's transformations, against JAX's own and finite differences."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

from tx.runtime.matmul import product

RANDOM = np.random.default_rng(0)
exact = functools.partial(product, dtype=jnp.float32)


@pytest.mark.parametrize("stack", [(), (2,)])
def test_derivatives_of_the_first_and_second_order_in_both_modes(stack):
    a, b = (RANDOM.normal(size=(*stack, *shape)).astype("f") for shape in ((3, 4), (4, 5)))
    check_grads(jax.jit(exact), (a, b), order=2, modes=("fwd", "rev"), eps=1e-2)


@pytest.mark.parametrize("axes", [(0, None), (2, None), (None, 1), (3, 0)])
def test_vmap_over_either_operand_and_any_axis(axes):
    shapes = [list(shape) for shape in ((2, 3, 4), (2, 4, 5))]
    for shape, axis in zip(shapes, axes, strict=True):
        if axis is not None:
            shape.insert(axis, 6)
    a, b = (RANDOM.normal(size=shape).astype("f") for shape in shapes)
    ours, theirs = (jax.vmap(f, axes)(a, b) for f in (exact, jnp.matmul))
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.parametrize("stack", [(), (2,)])
def test_products_of_products_with_transposed_gradients(stack):
    """XLA rewrites the transpose of a product, and has aborted on a fixed layout between them."""
    x, a, b = (RANDOM.normal(size=(*stack, *s)).astype("f") for s in ((3, 4), (5, 4), (6, 5)))

    def gradients(multiply):
        return jax.jit(jax.grad(lambda *w: multiply(multiply(x, w[0].mT), w[1].mT).sum(), (0, 1)))

    for ours, theirs in zip(*(gradients(f)(a, b) for f in (exact, jnp.matmul)), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_bfloat16_rounds_the_operands_of_the_derivatives_too_and_nothing_else():
    a, b, dy = RANDOM.normal(size=(3, 8, 8)).astype("f")
    y, backward = jax.vjp(functools.partial(product, dtype=jnp.bfloat16), a, b)
    a, b, rounded = (x.astype(jnp.bfloat16).astype("f") for x in (a, b, dy))
    for ours, theirs in zip((y, *backward(dy)), (a @ b, rounded @ b.T, a.T @ rounded), strict=True):
        assert ours.dtype == np.float32
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
