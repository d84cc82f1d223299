import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tx import nn
from tx.nn.types import Tokens


def heads(seed, length):
    return np.random.default_rng(seed).normal(size=(2, length, 3, 8)).astype(np.float32)


@pytest.mark.parametrize("scale", [None, 1.0])
def test_agrees_with_jax_in_values_and_gradients(scale):
    q, k, v = heads(0, 5), heads(1, 7), heads(2, 7)
    random = np.random.default_rng(3)
    mask = (random.random((2, 1, 5, 7)) < 0.6) | (np.arange(7) == 0)
    bias = random.normal(size=(1, 3, 5, 7)).astype(np.float32)

    def values_and_gradients(attention):
        out, back = jax.vjp(
            lambda *qkv: attention(*qkv, mask=mask, scale=scale, bias=bias), q, k, v
        )
        return out, *back(heads(4, 5))

    ours = jax.jit(lambda: values_and_gradients(nn.attention))()
    theirs = jax.jit(lambda: values_and_gradients(jax.nn.dot_product_attention))()
    for a, b in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(a, b, atol=1e-5)


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16, jnp.float16])
def test_a_query_that_sees_nothing_gives_no_nan(dtype):
    x = jnp.asarray(heads(0, 4), dtype)
    gradient = jax.jit(
        jax.grad(lambda x: nn.attention(x, x, x, np.zeros((1, 1, 4, 4), bool)).sum())
    )
    assert np.isfinite(gradient(x).astype(np.float32)).all()


def test_the_triangular_mask_starts_anew_in_each_sentence():
    tokens = Tokens(None, np.array([[1, 1, 2, 2]]), np.array([[0, 1, 0, 1]]))
    expected = [[1, 0, 0, 0], [1, 1, 0, 0], [0, 0, 1, 0], [0, 0, 1, 1]]
    np.testing.assert_array_equal(nn.causal_mask(tokens, tokens)[0, 0], expected)
