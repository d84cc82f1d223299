import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.test_util import check_grads

from tx import nn
from tx.nn.linear import matmul

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


@pytest.mark.parametrize("d_model", [6, 7])
def test_sinusoids_are_the_papers(d_model):
    positions = [0, 1, 17, 255]
    expected = [
        [(math.sin, math.cos)[j % 2](p / 10000 ** (j // 2 * 2 / d_model)) for j in range(d_model)]
        for p in positions
    ]
    np.testing.assert_allclose(nn.sinusoids(np.array(positions), d_model), expected, atol=2e-5)


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_matmul_rounds_only_its_inputs(dtype):
    x, w, dy = normal(2, 5, 64), normal(64, 3), normal(2, 5, 3)
    y, back = jax.vjp(lambda x, w: matmul(x, w, dtype), x, w)
    rx, rw, rdy = (a.astype(dtype).astype(np.float64) for a in (x, w, dy))
    expected = rx @ rw, rdy @ rw.T, np.einsum("bli,blo->io", rx, rdy)
    for ours, exact in zip((y, *back(dy)), expected, strict=True):
        assert ours.dtype == np.float32
        np.testing.assert_allclose(ours, exact, atol=1e-4)


@pytest.mark.parametrize("chunk", [4, 7, 1024])
def test_the_loss_in_chunks_is_the_plain_loss(chunk):
    x, embedding = normal(3, 5, 8), normal(11, 8)
    labels, weights = RANDOM.integers(11, size=(3, 5)), RANDOM.integers(2, size=(3, 5)) * 1.0

    def plain(x, embedding):
        q = optax.smooth_labels(jax.nn.one_hot(labels, 11), 0.1)
        return 3 * jnp.sum(weights * optax.softmax_cross_entropy(x @ embedding.T, q))

    def chunked(x, embedding):
        smoothed = functools.partial(nn.cross_entropy, smoothing=0.1)
        return 3 * nn.output_loss(x, embedding, labels, weights, smoothed, chunk=chunk)

    ours, theirs = (jax.jit(jax.value_and_grad(f, (0, 1)))(x, embedding) for f in (chunked, plain))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-4), ours, theirs)
    np.testing.assert_allclose(jax.jit(chunked)(x, embedding), theirs[0], rtol=1e-5)
    ours, theirs = (jax.jvp(f, (x, embedding), (x + 1, embedding + 1)) for f in (chunked, plain))
    np.testing.assert_allclose(ours, theirs, rtol=1e-4)


def test_the_platforms_own_chunks_give_the_same_loss():
    x, embedding, labels = normal(3, 343, 4), normal(11, 4), RANDOM.integers(11, size=(3, 343))

    def gradients(chunk):
        loss = functools.partial(nn.output_loss, labels=labels, weights=labels / 9, chunk=chunk)
        return jax.value_and_grad(loss, (0, 1))(x, embedding)

    both = jax.jit(lambda: (gradients(None), gradients(labels.size)))()
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-4), *both)


def normed(norm):
    return lambda x, w: norm(x, {"scale": w[0], "bias": w[1]}, 0.1)


def attended(x, w):
    heads = nn.split_heads(x * w[0], 4)
    return nn.attention(heads, heads + w[1, :4], heads, np.tri(3, dtype=bool))


@pytest.mark.parametrize("function", [normed(nn.layer_norm), normed(nn.rms_norm), attended])
def test_derivatives_written_by_hand_are_right_to_the_second_order(function):
    check_grads(jax.jit(function), (normal(2, 3, 8), normal(2, 8)), order=2, eps=3e-3, rtol=2e-2)


def dropped(rate, keys, site=0):
    keys = np.asarray(keys, np.uint32)
    return np.asarray(nn.dropout(np.ones((len(keys), 256, 128), np.float32), rate, keys, site))


@pytest.mark.parametrize("rate", [0.001, 0.1, 0.5])
def test_dropout_has_its_rate_and_keeps_the_mean(rate):
    out = dropped(rate, range(8))
    assert abs((out == 0).mean() - rate) < 4 * math.sqrt(rate / out.size)
    np.testing.assert_allclose(out[out != 0], 1 / (1 - rate), rtol=1e-6)


def test_dropout_masks_are_independent_and_follow_their_row():
    (a, b), (c, _) = dropped(0.5, [1, 2]), dropped(0.5, [1, 2], site=7)
    for other in b, c, np.roll(a, 1, 0), np.roll(a, 1, 1):
        assert abs(np.corrcoef(a.ravel(), other.ravel())[0, 1]) < 4 / math.sqrt(a.size)
    np.testing.assert_array_equal(dropped(0.5, [2, 9])[0], b)
