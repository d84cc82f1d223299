"""Local and linear attention, against their dense formulas."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tx import nn


def rows(seed, length):
    """Packed rows with sentences that cross blocks and chunks, and then padding."""
    random = np.random.default_rng(seed)
    starts = random.random((3, length)) < np.array([[0.3], [0.04], [0]])
    segments = np.cumsum(starts, axis=1) + 1
    positions = np.array([[np.sum(row[:i] == row[i]) for i in range(length)] for row in segments])
    is_real = np.arange(length) < length - np.array([[0], [3], [0]])
    q, k, v = (random.normal(size=(3, length, h, 5)).astype("f") for h in (4, 2, 2))
    return nn.Tokens(segments, segments * is_real, positions * is_real), q, k, v


def dense(similarity, allowed, q, k, v):
    k, v = (jnp.repeat(x, 2, axis=2) for x in (k, v))
    weights = similarity(q, k) * allowed[:, None]
    return jnp.einsum("bhij,bjhd->bihd", weights / weights.sum(-1, keepdims=True), v)


def same_sentence(tokens, causal):
    allowed = tokens.segments[:, :, None] == tokens.segments[:, None, :]
    return np.tril(allowed) if causal else allowed


def assert_same_values_and_gradients(ours, theirs, tokens, *qkv):
    def run(function):
        out, back = jax.vjp(lambda *x: function(*x) * (tokens.segments > 0)[..., None, None], *qkv)
        return out, back(qkv[0])

    close = functools.partial(np.testing.assert_allclose, atol=5e-5)
    jax.tree.map(close, jax.jit(lambda: run(ours))(), jax.jit(lambda: run(theirs))())


@pytest.mark.parametrize(
    ("length", "window", "causal"), [(5, 2, False), (37, 3, True), (37, 11, False), (20, 50, True)]
)
def test_local(length, window, causal):
    tokens, *qkv = rows(length, length)
    apart = abs(np.subtract.outer(range(length), range(length)))

    def similarity(q, k):
        return jnp.exp(jnp.einsum("bihd,bjhd->bhij", q, k) / 5**0.5 - 0.1 * apart)

    options = {"tokens": tokens, "window": window, "causal": causal}
    ours = functools.partial(nn.local_attention, **options, bias=lambda d: -0.1 * abs(d))
    theirs = functools.partial(dense, similarity, same_sentence(tokens, causal) & (apart <= window))
    assert_same_values_and_gradients(ours, theirs, tokens, *qkv)


@pytest.mark.parametrize(("length", "causal"), [(7, False), (110, False), (110, True)])
def test_linear(length, causal):
    tokens, *qkv = rows(length, length)

    def similarity(*qk):
        return jnp.einsum("bihd,bjhd->bhij", *(jnp.where(x > 0, x + 1, jnp.exp(x)) for x in qk))

    ours = functools.partial(nn.linear_attention, tokens=tokens, causal=causal)
    theirs = functools.partial(dense, similarity, same_sentence(tokens, causal))
    assert_same_values_and_gradients(ours, theirs, tokens, *qkv)
