"""LoRA's step, against the gradient of a model with the weights W + (32 / r) A B."""

import re

import flax.linen as linen
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax.traverse_util import flatten_dict, unflatten_dict

import tx
from tests.runs import small
from tests.steps import BATCH, HYPER, assert_close, model_and_params
from tx.models import trainable
from tx.runtime.devices import local_devices
from tx.training import compiled_step, frozen
from tx.training.compiled_step import metrics_of, step_for
from tx.training.step_inputs import Step

RANK = 2
PLAIN = {"model.dropout": 0, "train.label_smoothing": 0, "optimizer.clip_norm": 0}
GROWN = {"train.new_rows": 3}
slow = pytest.mark.slow


class Unusual(linen.Module):
    """A kernel of three axes, a stack of layers, and a matrix that is used as no kernel is."""

    @linen.compact
    def __call__(self, x):
        stack = linen.vmap(linen.Dense, {"params": 0}, {"params": True}, in_axes=2, out_axes=2)
        hidden = stack(6)(linen.DenseGeneral((3, 5))(x)).sum(axis=-2)
        matrix = self.param("matrix", linen.initializers.normal(0.3), (x.shape[-1], 6))
        return hidden @ jnp.tanh(matrix).T


class Tied(tx.TransformerLayer):
    def __call__(self, x, context):
        return super().__call__(x, context) @ self.self_attention.query["kernel"].T


def halved(model, params, batch, seeds):
    logits = tx.forward(model, jax.tree.map(lambda x: x / 2, params), batch, seeds).logits
    return tx.nn.cross_entropy(logits, batch.labels)


def plain(model, params, batch, seeds):
    return tx.nn.cross_entropy(tx.forward(model, params, batch, seeds).logits, batch.labels)


@pytest.fixture(autouse=True)
def parts(registry):
    tx.register("optimizer", "sgd", lambda rate: optax.sgd(rate))
    tx.register("feed_forward", "unusual", Unusual)
    tx.register("layer", "tied", Tied)
    tx.register("objective", "halved", halved)
    tx.register("objective", "plain", plain)


def written_out(params, adapters):
    whole, factors = flatten_dict(params), flatten_dict(adapters)
    if (rows := factors.pop(("embedding", "rows"), None)) is not None:
        whole["embedding",] = jnp.asarray(whole["embedding",]).at[-len(rows) :].add(rows)
    for name in {name[:-2] for name in factors}:
        change = factors[*name, "down", "kernel"] @ factors[*name, "up", "kernel"]
        whole[name] = whole[name] + 32 / RANK * change.reshape(whole[name].shape)
    return unflatten_dict(whole)


@pytest.mark.parametrize(
    ("changes", "devices"),
    [
        ({"train.accumulation": 2} | GROWN, 1),
        pytest.param({"train.objective": "halved"} | GROWN, 2, marks=slow),
        pytest.param({"train.shard": "weights", "model.encoder_layers": 2}, 3, marks=slow),
        pytest.param({"train.shard": "nothing", "train.rematerialise": "layers"}, 2, marks=slow),
        pytest.param({"model.arch": "lstm", "model.norm_position": "post"}, 1, marks=slow),
        pytest.param({"model.feed_forward": "unusual", "model.layer": "tied"}, 2, marks=slow),
        pytest.param({"train.objective": "halved", "train.shard": "weights"}, 1, marks=slow),
    ],
)
def test_a_step_follows_the_gradient_of_the_merged_model(changes, devices):
    own = {"train.lora": RANK, "optimizer.name": "sgd"}
    config, model, params = model_and_params(PLAIN | own | changes)
    adapters, kept = trainable.split(jax.device_get(params), config.train)
    random = np.random.default_rng(0)
    adapters = jax.tree.map(lambda x: 0.05 * random.standard_normal(x.shape, x.dtype), adapters)
    objective = halved if "train.objective" in changes else plain

    def loss(adapters):
        losses = objective(model, written_out(params, adapters), BATCH, None)
        return jnp.mean(losses, where=BATCH.target.segments > 0)

    value, gradients = jax.jit(jax.value_and_grad(loss))(adapters)
    assert all(np.any(x) for x in jax.tree.leaves(gradients))
    step = step_for(config, None, local_devices(devices))
    layout, hyper = step.layout, HYPER._replace(learning_rate=np.float32(1))
    placed = layout.place_frozen(kept).on_devices
    state, result = step(layout.start(adapters), [Step(BATCH, hyper)], placed)
    (metrics,), moved = metrics_of(result), layout.fetch_weights(state)
    assert metrics.loss_sum / metrics.tokens == pytest.approx(float(value), rel=1e-5)
    assert_close(optax.tree.sub(adapters, moved), gradients, 1e-4)
    assert_close(trainable.merged(adapters, kept), written_out(params, adapters))


def products_with_a_weights_shape(changes, monkeypatch):
    """In the step's program: a weight's gradient is one, and so is LoRA's A B."""
    shape = {"d_model": 22, "d_ff": 26, "heads": 2, "encoder_layers": 2}
    config = small({"model": shape, "data.vocab_size": 37, "train.accumulation": 2} | changes)
    lowered = []
    monkeypatch.setattr(compiled_step, "compile_in_background", lambda x, _: lowered.append(x))
    monkeypatch.setattr(compiled_step, "shared_programs", compiled_step.shared_programs.__wrapped__)
    step_for(config, None, local_devices(1)).compile_ahead([BATCH])
    pattern = r"dot_general.*-> tensor<(22x22|22x26|26x22|22x37|37x22)xf32>"
    return set(re.findall(pattern, lowered[0].as_text()))


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"train.lora": RANK} | GROWN, set()),
        pytest.param({"train.lora": RANK, "train.consistency": 1} | GROWN, set(), marks=slow),
        ({"train.freeze": "embedding"} | GROWN, {"22x22", "22x26", "26x22"}),
        pytest.param({"train.freeze": "encoder,decoder"}, {"22x37"}, marks=slow),
        pytest.param({"train.lora": RANK, "train.rematerialise": "layers"}, set(), marks=slow),
        pytest.param({"train.lora": RANK, "train.objective": "plain"}, set(), marks=slow),
        pytest.param({"train.lora": RANK, "model.layer": "tied"}, {"22x22"}, marks=slow),
    ],
)
def test_no_frozen_weight_gets_a_gradient_or_a_merged_copy(changes, expected, monkeypatch):
    assert products_with_a_weights_shape(changes, monkeypatch) == expected


def test_a_step_holds_no_copy_of_a_grown_embedding():
    config = small({"train.lora": RANK, "data.vocab_size": 4096, "model.d_model": 256} | GROWN)
    row = jax.tree.map(lambda x: x[:1], BATCH)
    sizes = step_for(config, None, local_devices(1)).ready_for(row).program.result()
    assert sizes.memory_analysis().temp_size_in_bytes < 4 * 4096 * 256


def test_a_cpu_with_fast_bfloat16_keeps_to_float32(monkeypatch):
    def dtype(changes):
        return step_for(small({"train.precision": "auto"} | changes), None, cpu).spec.model.dtype

    monkeypatch.setattr("tx.runtime.precision._has_fast_bfloat16", lambda _: True)
    cpu = jax.devices("cpu")[:1]
    assert (dtype({}), dtype({"train.lora": RANK})) == (jnp.bfloat16, jnp.float32)


def test_every_matrix_is_adapted_but_tables_and_frozen_parts():
    changes = {"model.positions": "learned", "model.tie_output": False, "train.freeze": "encoder"}
    config = small(changes | {"train.lora": RANK, "optimizer.name": "adam", "train.ema_decay": 0})
    layout = step_for(config, None, local_devices(1)).layout
    adapters = 8 * RANK * (16 + 16) + 2 * RANK * (16 + 32)  # Of the decoder's one layer.
    assert list(layout.weight_shapes) == ["decoder_0"]
    assert sum(x.size for x in jax.tree.leaves(layout.share_shapes)) == 3 * adapters + 1
    with pytest.raises(tx.UserError, match="finds no matrix to adapt"):
        step_for(config.override({"train.freeze": "encoder,decoder"}), None, local_devices(1))


def test_frozen_weights_are_split_only_if_they_would_crowd_a_device(monkeypatch):
    def share(memory):
        monkeypatch.setattr(frozen, "device_memory", lambda _: memory)
        layout = step_for(config, None, local_devices(4)).layout
        return sum(x.size for x in jax.tree.leaves(layout.frozen_share_shapes))

    count = tx.count_parameters(config := small({"train.lora": RANK}))
    assert (share(9 * count), share(7 * count)) == (count, count / 4)


def test_it_has_its_own_default_rate_in_any_order_unless_one_is_given():
    def rate(*changes):
        config = tx.preset()
        for each in changes:
            config = config.override(each)
        return config.optimizer.learning_rate

    lora, source = {"train.lora": 8}, {"train.init_from": "a"}
    assert rate(lora, source) == rate(source, lora) == rate(source | lora) > rate(source)
    assert rate(source, lora, {"train.lora": 0}) == rate(source)
    assert rate(source, {"optimizer.learning_rate": 0.5}, lora, {"train.lora": 4}) == 0.5
