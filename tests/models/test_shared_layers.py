"""One trace serves all of a stack's layers, wherever nothing could tell them apart."""

import flax.linen as linen
import jax
import numpy as np
import pytest

import tx
from tests.runs import small
from tx import nn
from tx.contract.toys import random_params, sentences, unpacked
from tx.models import build_model, param_shapes

BATCH = unpacked(sentences(0, [7, 3]), sentences(1, [5, 6]))
SEEDS = np.arange(len(BATCH.labels), dtype=np.uint32)
VARIANT = {"positions": "relative", "norm": "rms", "activation": "swiglu", "biases": False}


def deep(layers, **settings):
    return small({"model": {"encoder_layers": layers, "decoder_layers": layers, **settings}})


def layer_by_layer():
    """Whoever intercepts a model's calls gets each layer traced in its own place."""
    return linen.intercept_methods(lambda method, args, kwargs, _: method(*args, **kwargs))


@pytest.mark.parametrize("rematerialises", [False, True])
def test_deeper_stacks_trace_no_more_layers(rematerialises, monkeypatch):
    calls, feed_forward = [], nn.feed_forward
    monkeypatch.setattr(nn, "feed_forward", lambda *a: calls.append(0) or feed_forward(*a))
    model = build_model(deep(5, d_ff=22), rematerialises=rematerialises)
    gradient = jax.grad(lambda params: tx.loss(model, params, BATCH, jax.random.key(0)))
    jax.eval_shape(gradient, param_shapes(model))
    assert len(calls) == 2


def test_hidden_states_dropout_and_gradients_are_those_of_each_layer_by_itself():
    model = build_model(deep(2, dropout=0.3, **VARIANT))

    def total(params):
        outputs = tx.forward(model, params, BATCH, SEEDS)
        return np.float32(0.1) * (outputs.decoder[-1] ** 3).sum(), outputs

    def both(params):
        shared = jax.grad(total, has_aux=True)(params)
        with layer_by_layer():
            return shared, jax.grad(total, has_aux=True)(params)

    shared, apart = jax.jit(both)(random_params(model))
    assert len(shared[1].encoder) == len(shared[1].decoder) == 3
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-4), shared, apart)


def test_flax_still_shows_each_layer_to_those_who_watch():
    model, seen = build_model(deep(2)), set()
    variables = {"params": param_shapes(model)}

    def note(method, args, kwargs, call):
        seen.add(call.module.path)
        return method(*args, **kwargs)

    with linen.intercept_methods(note):
        jax.eval_shape(lambda v: model.apply(v, BATCH.source, BATCH.target), variables)
    assert {(f"decoder_{i}", "cross_attention", "norm") for i in range(2)} <= seen
    _, captured = jax.eval_shape(
        lambda v: model.apply(v, BATCH.source, BATCH.target, capture_intermediates=True), variables
    )
    assert "self_attention" in captured["intermediates"]["encoder_1"]


def test_a_plug_in_sees_the_name_of_each_layer(registry):
    seen = set()

    class Named(linen.Module):
        def __call__(self, x):
            seen.add(self.path[0])
            return x

    tx.register("feed_forward", "named", Named)
    model = build_model(deep(2, feed_forward="named"))
    shapes = param_shapes(model)
    seen.clear()
    jax.eval_shape(lambda params: tx.loss(model, params, BATCH), shapes)
    assert seen == {"encoder_0", "encoder_1", "decoder_0", "decoder_1"}


@pytest.mark.parametrize(
    "settings",
    [VARIANT, {"positions": "learned", "tie_output": False, "output_bias": True, "norm": "none"}],
    ids=str,
)
def test_first_weights_and_their_shapes_are_those_that_a_whole_pass_makes(settings):
    model, key = build_model(deep(2, **settings)), jax.random.key(1)
    expected = model.lazy_init(key, *jax.eval_shape(lambda: BATCH[:2]), mutable="params")["params"]
    assert param_shapes(model) == jax.eval_shape(lambda: expected)
    jax.tree.map(np.testing.assert_array_equal, tx.init_params(model, key), expected)
