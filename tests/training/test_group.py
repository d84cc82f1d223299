"""A group's step, against the pure step of each run with its settings compiled in."""

import flax.linen as linen
import jax
import jax.numpy as jnp
import optax
import pytest

import tx
from tests.steps import BATCH, HYPER, assert_close, model_and_params, step_function
from tx.runtime.devices import local_devices
from tx.training.compiled_step import step_for
from tx.training.group import Group
from tx.training.step_inputs import Step

CALM = {"optimizer.epsilon": 1e-3}  # A first step of Adam would else be the gradient's sign.
OTHERS = {
    "model.dropout": 0.0,
    "train.label_smoothing": 0.3,
    "train.consistency": 2.0,
    "train.token_dropout": 0.3,
    "train.clean_end": 0.5,
    "train.both_ways": 0.5,
    "optimizer.beta1": 0.5,
    "optimizer.beta2": 0.7,
    "optimizer.epsilon": 0.1,
    "optimizer.clip_norm": 0.0,
}


def check_group(shared, others, devices):
    """Two runs take a step, with a third between them that stands still."""
    runs = [model_and_params(CALM | shared | own) for own in ({}, {}, others)]
    steps = [step_for(config, None, local_devices(devices), others) for config, _, _ in runs]
    assert steps[0].key == steps[2].key
    group = Group(steps[0].with_places(3))
    for index, (step, (_, _, params)) in enumerate(zip(steps, runs, strict=True)):
        group.put(index, lambda: (step.layout.start(params), {}), [BATCH])  # noqa: B023
    before = steps[1].layout.fetch(group.take(1))
    hypers = {i: HYPER._replace(seed=HYPER.seed + i) for i in (0, 2)}
    values = {i: jax.tree.map(HYPER.ema_rate.__mul__, steps[i].arguments) for i in hypers}
    metrics = group.advance(
        {i: Step(BATCH, hypers[i]._replace(settings=values[i])) for i in hypers}
    )
    for i, hyper in hypers.items():
        config, model, params = runs[i]
        expected = jax.jit(step_function(config, model))(params, hyper)
        assert_close((steps[i].layout.fetch(group.take(i)), metrics(i)), expected, 1e-4)
    assert_close(steps[1].layout.fetch(group.take(1)), before, 0)


def test_each_run_makes_its_own_update_on_four_devices():
    shared = {"optimizer.name": "muon", "optimizer.clip_norm": 0.1, "train.consistency": 0.5}
    check_group(shared, OTHERS, devices=4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "shared",
    [
        {"train.shard": "weights", "train.accumulation": 2},
        {"train.shard": "nothing", "train.rematerialise": "layers", "train.log_layers": True},
        {"model.arch": "lstm", "model.norm_position": "post"},
    ],
)
def test_and_so_in_the_other_forms_of_the_step(shared):
    check_group(shared, {"model.dropout": 0.3, "train.label_smoothing": 0.0}, devices=2)


class Leaky(linen.Module):
    slope: float = 0.1
    drop: float = 0.2
    widening: float = 2.0

    @linen.compact
    def __call__(self, x):
        inner = linen.leaky_relu(linen.Dense(int(self.widening * x.shape[-1]))(x), self.slope)
        return linen.Dense(x.shape[-1])(linen.Dropout(self.drop)(inner))


class Scaled(tx.Transformer):
    gain: float = 1.0

    def encode(self, source, seeds=None):
        return super().encode(source, seeds) * self.gain * (1 + self.config.dropout)


def focal(logits, labels, smoothing, focus: float = 1.0):
    losses = tx.nn.cross_entropy(logits, labels, smoothing)
    return (1 - jnp.exp(-losses)) ** focus * losses


def sgd(learning_rate, momentum: float = 0.9, push: float = 1.0):
    return optax.chain(optax.sgd(learning_rate, momentum), optax.scale(push))


@pytest.fixture
def parts(registry):
    tx.register("feed_forward", "leaky", Leaky)
    tx.register("arch", "scaled", Scaled)
    tx.register("loss", "focal", focal)
    tx.register("optimizer", "sgd", sgd)


@pytest.mark.parametrize(
    ("shared", "others"),
    [
        pytest.param(
            {"model.feed_forward": "leaky", "optimizer.name": "sgd"},
            {"custom.slope": 0.7, "custom.drop": 0.0, "custom.push": 3.0},
            marks=pytest.mark.slow,
        ),
        (
            {"model.arch": "scaled", "train.loss": "focal"},
            {"custom.gain": 0.3, "custom.focus": 2.0, "model.dropout": 0.4},
        ),
    ],
)
def test_a_plugins_floats_are_arguments_too(shared, others, parts):
    check_group(shared, others, devices=1)


def arguments(changes, varied=()):
    config = tx.preset("demo").override({"model.encoder_layers": 1, "model.decoder_layers": 1})
    return step_for(config.override(changes), None, local_devices(1), varied).arguments


def test_what_is_switched_off_is_compiled_out_unless_it_is_varied():
    assert "model.dropout" not in arguments({"model.dropout": 0})
    assert arguments({"model.dropout": 0}, ["model.dropout"])["model.dropout"] == 0
    assert arguments({"model.dropout": 0.2})["model.dropout"] == 0.2


def test_a_plugin_gets_plain_floats_unless_they_are_varied_and_it_can_do_without(parts):
    leaky = {"model.feed_forward": "leaky", "model.dropout": 0.1}
    assert arguments(leaky) == {}
    assert arguments(leaky, ["custom.slope", "custom.widening"]) == {"custom.slope": 0.1}
