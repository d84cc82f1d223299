"""Attention by cuDNN's kernel, against the plain equations.

On a GPU these run the kernel. Elsewhere XLA's form of the same call stands in.
"""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax._src.cudnn import fused_attention_stablehlo as cudnn

import tx
from tests.models.platforms import lowered_for
from tests.runs import small
from tx.contract.toys import random_params
from tx.models import build_model, param_shapes
from tx.nn.types import Batch, Tokens
from tx.runtime.devices import local_devices
from tx.runtime.fused_attention import fused_attention
from tx.training import compiled_step

BFLOAT16 = 0.02  # Of an error's norm, as a share of the result's.


@pytest.fixture(autouse=True)
def kernels(monkeypatch):
    """The implementations that were asked for."""
    kernel, seen = jax.nn.dot_product_attention, []

    def counted(*arrays, implementation, **options):
        seen.append(implementation)
        on_gpu = jax.default_backend() == "gpu"
        return kernel(*arrays, implementation=implementation if on_gpu else "xla", **options)

    monkeypatch.setattr(jax.nn, "dot_product_attention", counted)
    return seen


def rows(length, sizes):
    """A row for each size, with five sentences of that size and then padding."""
    index, sizes = np.arange(length), np.array(sizes)[:, None]
    ids = np.random.default_rng(length).integers(0, 9, (len(sizes), length))
    return Tokens(ids, (index // sizes + 1) * (index < 5 * sizes), index % sizes)


def error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def plain_error(function, keys):
    """The largest error in the heads or in a gradient, with groups of two heads and an odd mask."""
    random = np.random.default_rng(0)
    q, k, v, cotangent = (
        random.standard_normal((2, length, heads, 8), np.float32)
        for length, heads in ((128, 4), (keys, 2), (keys, 2), (128, 4))
    )
    mask = random.random((2, 1, 128, keys)) < 0.2

    def plain(q, k, v, mask, scale):
        k, v = k.repeat(2, axis=2), v.repeat(2, axis=2)
        scores = jnp.where(mask, scale * jnp.einsum("bihd,bjhd->bhij", q, k), -jnp.inf)
        return jnp.einsum("bhij,bjhd->bihd", jax.nn.softmax(scores), v)

    def results(attend):
        heads, pull_back = jax.vjp(lambda *x: attend(*x, mask, 0.6), q, k, v)
        return heads, *pull_back(cotangent)

    return max(map(error, *jax.jit(lambda: (results(function), results(plain)))()))


@pytest.mark.parametrize("keys", [128, 160])
def test_the_heads_and_their_gradients_are_the_plain_ones(keys):
    assert plain_error(fused_attention, keys) < BFLOAT16


def test_that_comparison_sees_a_wrong_scale():
    def unscaled(q, k, v, mask, scale):
        return fused_attention(q, k, v, mask, 8**-0.5)

    assert plain_error(unscaled, 128) > 5 * BFLOAT16


def test_each_attention_of_a_model_hands_over_its_own_mask_and_scale(kernels):
    config = small({"model": {"heads": 4, "kv_heads": 2, "d_k": 8, "attention_scale": "inverse"}})
    source, target = rows(160, [3, 30]), rows(128, [24, 4])
    batch, params = Batch(source, target, target.ids), random_params(build_model(config))
    plain, fused = (
        jax.jit(tx.forward, static_argnums=0)(model, params, batch)
        for model in (build_model(config, fuses_attention=fuses) for fuses in (False, True))
    )
    assert kernels == ["cudnn"] * 3
    for stack, tokens in ("encoder", source), ("decoder", target):
        outputs = [getattr(each, stack)[-1][tokens.segments > 0] for each in (fused, plain)]
        assert error(*outputs) < BFLOAT16 / 4


@pytest.mark.parametrize(("length", "d_k"), [(32, 8), (129, 8), (128, 12), (128, 136)])
def test_shapes_that_do_not_suit_the_kernel_go_the_plain_way(length, d_k, kernels):
    model, tokens = build_model(small({"model.d_k": d_k}), fuses_attention=True), rows(length, [5])
    batch = Batch(tokens, tokens, tokens.ids)
    jax.eval_shape(lambda params: tx.loss(model, params, batch), param_shapes(model))
    assert not kernels


def test_a_group_of_trials_goes_the_plain_way(monkeypatch):
    monkeypatch.setattr(compiled_step, "has_fused_attention", lambda *_: True)
    step = compiled_step.step_for(small(), None, local_devices(1))
    fuses = [step.with_places(n).spec.model.blueprint.fuses_attention for n in (1, 2)]
    assert fuses == [True, False]


@pytest.mark.parametrize("heads", [1, 4])  # With one row and one head, JAX 0.7 asks for it too.
def test_the_kernel_computes_no_gradient_of_the_mask(heads, monkeypatch):
    monkeypatch.undo()  # JAX's own call, with only its questions to the GPU's libraries replaced.
    monkeypatch.setattr(cudnn, "check_cudnn_version", lambda: 91000)
    x, mask = np.ones((1, 128, heads, 8), "f"), np.ones((1, 1, 128, 128), bool)
    asks = getattr(cudnn, "should_export_dbias", None)
    gradient = jax.grad(lambda x: fused_attention(x, x, x, mask, 0.5).sum())
    (call,) = re.findall(r"@\S*fmha\w*Backward.*", lowered_for("cuda", jax.jit(gradient), x))
    operands, results = call.rpartition(" : ")[2].split(" -> ")
    assert "128x128xbf16" in operands
    assert results.count("xbf16") == results.count(f"1x{heads}x128x8xbf16") == 3
    assert getattr(cudnn, "should_export_dbias", None) is asks
