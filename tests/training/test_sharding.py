"""The state split among devices: the same update, a share on each, and whole on the host."""

import functools
import math
import re

import jax
import numpy as np
import optax
import pytest

import tx
from tests.runs import small
from tests.steps import BATCH, HYPER, assert_close, model_and_params, step_function
from tx.models import param_shapes
from tx.models.trainable import split
from tx.runtime import sharding
from tx.runtime.devices import local_devices
from tx.runtime.memory import size_in_bytes
from tx.runtime.sharding import Shards
from tx.training import compiled_step
from tx.training.compiled_step import CompiledStep, metrics_of
from tx.training.layout import Layout
from tx.training.state import state_for
from tx.training.step import StepSpec
from tx.training.step_inputs import Step

SHAPES = {
    "embedding": (7, 3),
    "encoder_0": {"kernel": (3, 5), "bias": (5,), "gain": ()},
    "encoder_1": {"kernel": (3, 5), "bias": (5,), "gain": ()},
    "decoder_0": {"kernel": (3, 5), "experts": (2, 3, 2)},
}


def random_weights(seed):
    draw = functools.partial(np.random.default_rng(seed).standard_normal, dtype=np.float32)
    return jax.tree.map(draw, SHAPES, is_leaf=lambda x: isinstance(x, tuple))


def layout_of(changes, devices=3):
    config = small(changes)
    return config, Layout(jax.eval_shape(lambda: random_weights(0)), config, local_devices(devices))


@pytest.mark.parametrize("most_bytes", [10**6, 100])
@pytest.mark.parametrize("devices", [1, 3, 4])
@pytest.mark.parametrize("optimizer", ["adam", "muon"])
def test_a_state_comes_back_as_it_went(optimizer, devices, most_bytes, monkeypatch):
    monkeypatch.setattr(sharding, "_MOST_BYTES", most_bytes)
    _, layout = layout_of({"optimizer.name": optimizer}, devices)
    random = np.random.default_rng(0)
    state = jax.tree.map(
        lambda x: np.asarray(99 * random.random(x.shape), x.dtype), layout.whole_shapes
    )
    jax.tree.map(np.testing.assert_array_equal, layout.fetch(layout.place(state)), state)


def test_each_device_holds_its_share_in_a_few_arrays():
    config = tx.preset("tiny")
    layout = Layout(param_shapes(tx.build_model(config)), config, local_devices(4))
    assert len(jax.tree.leaves(layout.whole_shapes)) > 600
    assert len(jax.tree.leaves(layout.share_shapes)) < 30
    whole = size_in_bytes(layout.whole_shapes)
    assert size_in_bytes(layout.share_shapes) == pytest.approx(whole / 4, rel=1e-4)


@pytest.mark.parametrize(
    "changes",
    [
        {"optimizer.name": "muon", "train.freeze": "decoder", "train.ema_decay": 0.5},
        {"train.shard": "weights", "train.accumulation": 2},
        pytest.param(
            {"train.shard": "weights", "train.lora": 2, "train.freeze": "decoder"},
            marks=pytest.mark.slow,
        ),
    ],
)
def test_three_devices_make_the_update_of_one_that_holds_everything(changes):
    calm = {"optimizer": {"epsilon": 1e-3, "clip_norm": 0.5}, "train.log_layers": True}
    config, model, params = model_and_params(calm | changes | {"model.encoder_layers": 2})
    layout = Layout(param_shapes(model), config, local_devices(3))
    step = CompiledStep(StepSpec.of(model, config), layout, config)
    trained, frozen = split(params, config.train)
    frozen = layout.place_frozen(frozen).on_devices
    state, result = step(layout.start(trained), [Step(BATCH, HYPER)], frozen)
    assert step.ready_for(BATCH).split.shards_weights == ("train.shard" in changes)
    expected = jax.jit(step_function(config, model))(params)
    assert_close((layout.fetch(state), metrics_of(result)[0]), expected, 1e-4)


def test_split_weights_leave_the_backward_pass_only_pieces_and_each_layers_input(monkeypatch):
    config, model, _ = model_and_params({"train.shard": "weights", "model.encoder_layers": 13})
    layout = Layout(param_shapes(model), config, local_devices(3))
    lowered = []
    monkeypatch.setattr(compiled_step, "compile_in_background", lambda x, _: lowered.append(x))
    monkeypatch.setattr(compiled_step, "shared_programs", compiled_step.shared_programs.__wrapped__)
    CompiledStep(StepSpec.of(model, config), layout, config).compile_ahead([BATCH])
    for_each_layer = set(re.findall(r"tensor<13x((?:\d+x){2,})f32>", lowered[0].as_text()))
    rows, length = BATCH.source.ids.shape
    assert for_each_layer == {f"{math.ceil(rows / 3)}x{length}x{config.model.d_model}x"}


def by_name(rate):
    return optax.adamw(
        rate, mask=lambda p: jax.tree.map_with_path(lambda k, _: "_1" in k[0].key, p)
    )


def by_fan_in(rate):
    return optax.stateless(lambda g, _: jax.tree.map(lambda x: -rate * x / x.size, g))


def by_place_in_the_tree(rate):
    def update(gradients, _):
        leaves, structure = jax.tree.flatten(gradients)
        return structure.unflatten([-rate * x / len(leaves) for x in leaves])

    return optax.stateless(update)


def by_a_neighbour(rate):
    return optax.stateless(
        lambda g, _: jax.tree.map(lambda x: -rate * x * jax.tree.leaves(g)[0].ravel()[0], g)
    )


def clipping_seldom(rate):
    return optax.chain(optax.clip_by_global_norm(1e9), optax.sgd(rate))


ELEMENTWISE = [optax.lion, optax.adabelief, optax.nadamw, optax.rmsprop, optax.adagrad, by_name]
OTHERS = [optax.lamb, optax.adafactor, by_fan_in, by_place_in_the_tree, by_a_neighbour]


@pytest.mark.parametrize("optimizer", [*ELEMENTWISE, *OTHERS, clipping_seldom])
def test_a_plugins_optimizer_is_split_only_if_that_changes_nothing(optimizer, registry):
    tx.register("optimizer", "mine", lambda rate: optimizer(rate))
    config, layout = layout_of({"optimizer.name": "mine"})
    assert isinstance(layout.peers, Shards) == (optimizer in ELEMENTWISE)
    if optimizer not in ELEMENTWISE:
        with pytest.raises(tx.UserError, match="mine looks at whole arrays"):
            layout_of({"optimizer.name": "mine", "train.shard": "weights"})
        return

    def update(state, gradients):
        updates, kept = optimizer(0.1).update(gradients, state.optimizer, state.weights)
        return state._replace(weights=updates, optimizer=kept)

    weights, gradients = random_weights(0), random_weights(1)
    shares = layout.peers.place(gradients, layout.share_shapes.weights)
    ours = jax.pmap(update, devices=local_devices(3))(layout.start(weights), shares)
    assert_close(layout.fetch(ours), jax.jit(update)(state_for(config, weights), gradients))
