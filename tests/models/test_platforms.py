"""The loss's gradient on each platform: what is compiled, and what the backward pass keeps."""

import math
import runpy
from pathlib import Path

import flax.linen as linen
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tx
from tests.models.platforms import ACCELERATORS, check_accelerator_program, lowered_for, products
from tests.runs import small
from tx import nn
from tx.contract.toys import sentences, unpacked
from tx.models import build_model, param_shapes
from tx.runtime.compilation import jax_options

ROWS, LENGTH = 7, 200  # No weight has an axis of these sizes, or of their product.
TOKENS = nn.Tokens(*[jax.ShapeDtypeStruct((ROWS, LENGTH), "int32")] * 3)
BATCH = nn.Batch(TOKENS, TOKENS, TOKENS.ids)
PAPER = {"norm_position": "post"}
MODERN = {"positions": "rotary", "norm": "rms", "activation": "swiglu", "kv_heads": 1}
LOCAL = {"positions": "relative", "attention": "local", "activation": "gelu"}


def model_of(settings, dtype=jnp.bfloat16):
    return build_model(small({"model": settings}), dtype=dtype)


def loss_of(model):
    return lambda params, batch: tx.loss(model, params, batch, jax.random.key(0), 0.1)


def program(model, platform):
    return lowered_for(platform, jax.jit(jax.grad(loss_of(model))), param_shapes(model), BATCH)


def weight_shapes(model):
    return [leaf.shape for leaf in jax.tree.leaves(param_shapes(model))]


@pytest.mark.parametrize("settings", [PAPER, MODERN, LOCAL], ids=str)
def test_accelerators_get_bfloat16_products_and_none_of_the_cpus_tricks(settings):
    model = model_of(settings)
    traced = jax.jit(jax.grad(loss_of(model))).trace(param_shapes(model), BATCH)
    for platform in ACCELERATORS:
        text = traced.lower(lowering_platforms=(platform,)).as_text()
        check_accelerator_program(text, weight_shapes(model))
        assert (ROWS * LENGTH, 600) in {result[0] for *_, result in products(text)}  # One chunk.


def test_the_cpu_keeps_its_barriers_its_small_chunks_and_its_float32_results():
    text = program(model_of(PAPER), "cpu")
    assert "optimization_barrier" in text and "LayoutConstraint" in text
    assert {result[1] for *_, result in products(text)} == {"f32"}
    assert (ROWS * LENGTH // 2, 600) in {result[0] for *_, result in products(text)}
    assert all((a[1] == "bf16") == (len(a[0]) == 2) for a, *_ in products(text))  # Not attention.


def test_float32_has_no_barrier_on_an_accelerator_either_and_the_check_tells_it_apart():
    model = model_of(PAPER, jnp.float32)
    with pytest.raises(AssertionError, match="a product of f32"):
        check_accelerator_program(program(model, "cuda"), weight_shapes(model))


@pytest.mark.parametrize("settings", [PAPER, MODERN, LOCAL], ids=str)
def test_the_backward_pass_keeps_no_wide_float32_activation(settings):
    model = model_of(settings)

    def kept(params, batch):
        return jax.vjp(lambda params: loss_of(model)(params, batch), params)[1]

    with jax.disable_jit():  # For one flat program, in which the constants can be told.
        jaxpr = jax.make_jaxpr(kept)(param_shapes(model), BATCH).jaxpr
    broadcast = [
        step.outvars[0] for step in jaxpr.eqns if step.primitive.name == "broadcast_in_dim"
    ]
    arrays = [x.aval for x in jaxpr.outvars if not any(x is other for other in broadcast)]
    wide = [x for x in arrays if math.prod(x.shape) >= ROWS * LENGTH * model.config.d_model]
    assert {x.dtype.name for x in wide if jnp.issubdtype(x.dtype, jnp.floating)} == {"bfloat16"}


@pytest.mark.parametrize(
    ("plugin", "settings"),
    [
        (None, {"arch": "lstm"}),
        (None, {"attention": "linear", "output_bias": True}),
        (None, LOCAL),
        ("mixture_of_experts.py", {"feed_forward": "experts"}),
        ("top_k_attention.py", {"attention": "top_k"}),
    ],
    ids=str,
)
def test_in_bfloat16_outputs_gradients_and_decoding_keep_their_types(plugin, settings, registry):
    if plugin:
        runpy.run_path(Path(__file__).parents[2] / "experiments" / "plugins" / plugin)
    model = model_of(settings)

    def results(params, batch):
        bound = model.bind({"params": params})
        state = bound.init_state(batch.source, 2, 8)
        logits, after = bound.step(state, batch.labels[:, :2], batch.labels[:, 0])
        outputs, gradients = (
            tx.forward(model, params, batch),
            jax.grad(loss_of(model))(params, batch),
        )
        return state, after, (logits, outputs, outputs.logits, gradients)

    state, after, others = jax.eval_shape(results, param_shapes(model), BATCH)
    assert state == after  # The search carries it through a loop.
    assert {x.dtype.name for x in jax.tree.leaves(others)} == {"float32"}


def test_a_process_with_float64_turned_on_gets_float64_gradients():
    model = model_of(LOCAL, jnp.float32)
    with jax_options(jax_enable_x64=True):
        params = jax.eval_shape(lambda: tx.init_params(model, jax.random.key(0)))
        assert jax.eval_shape(jax.grad(loss_of(model)), params, BATCH) == params


class Mlp(linen.Module):
    @linen.compact
    def __call__(self, x):
        return linen.Dense(x.shape[-1])(linen.Dropout(0.1)(linen.gelu(linen.Dense(24)(x))))


@pytest.mark.parametrize(
    "settings",
    [PAPER, pytest.param({"attention": "linear", "feed_forward": "mlp"}, marks=pytest.mark.slow)],
    ids=str,
)
def test_bfloat16_gives_nearly_the_gradients_of_float32(settings, registry):
    tx.register("feed_forward", "mlp", Mlp)
    models = [model_of(settings, dtype) for dtype in (jnp.bfloat16, jnp.float32)]
    batch, random = unpacked(sentences(0, [9] * 4), sentences(1, [8] * 4)), np.random.default_rng(0)
    params = jax.tree.map(
        lambda x: random.normal(x.ndim == 1, 0.1, x.shape).astype("f"), param_shapes(models[0])
    )
    both = jax.jit(lambda: [jax.grad(loss_of(model))(params, batch) for model in models])
    rounded, exact = (np.concatenate([x.ravel() for x in jax.tree.leaves(g)]) for g in both())
    assert rounded.dtype == np.float32
    assert 1e-4 < np.linalg.norm(rounded - exact) / np.linalg.norm(exact) < 0.05


def test_flaxs_own_ways_to_initialise_give_only_the_weights():
    model, key = model_of(PAPER, jnp.float32), jax.random.key(0)
    for init in model.init, model.lazy_init:
        assert jax.eval_shape(init, key, TOKENS, TOKENS).keys() == {"params"}
