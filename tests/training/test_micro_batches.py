"""A step is split by the device's own size, and further if it does not fit."""

from types import SimpleNamespace

import jax
import numpy as np
import pytest

import tx
from tests.runs import logged, small
from tests.steps import BATCH, HYPER, model_and_params
from tx.models import param_shapes
from tx.nn.types import Batch, Tokens
from tx.runtime.devices import local_devices
from tx.runtime.memory import bytes_needed
from tx.training import compiled_step, micro_batches
from tx.training.compiled_step import CompiledStep, metrics_of
from tx.training.layout import Layout
from tx.training.micro_batches import Split, splits
from tx.training.step import StepSpec
from tx.training.step_inputs import Step

FULL = jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 9 B")


def ways(config, gigabytes, chips=1, is_sharded=True):
    """For 25,600 tokens."""
    ids = np.zeros((400, 64), int)
    batch = Batch(Tokens(ids, ids, ids), Tokens(ids, ids, ids), ids)
    model, devices = tx.build_model(config, dtype="bfloat16"), [SimpleNamespace(platform="tpu")]
    return list(splits(batch, model, config, devices * chips, gigabytes * 1e9, is_sharded))


def test_a_larger_device_takes_fewer_micro_batches_and_the_last_resort_is_one_row():
    firsts = [ways(tx.preset("base"), room)[0].micro_batches for room in (60, 15, 6, 2)]
    assert firsts[:2] == [1, 1] and 1 < firsts[2] < firsts[3]
    counts = [split.micro_batches for split in ways(tx.preset("base"), 60)]
    assert counts == sorted(set(counts)) and counts[-1] == 400 and len(counts) < 11
    assert ways(tx.preset("base").override({"train.accumulation": 5}), 60)[0] == Split(5, False)


def test_an_accelerator_takes_the_fewest_micro_batches_even_if_a_row_stays_empty(monkeypatch):
    monkeypatch.setattr(micro_batches, "_bytes_a_row", lambda *_: 59e9 / 140)
    assert ways(tx.preset("base"), 60)[0] == Split(3, False)


def test_the_weights_are_split_only_where_copies_do_not_fit():
    wide = tx.preset("big").override({"model.d_model": 4096, "model.d_ff": 16384})
    assert 2.9e9 < tx.count_parameters(wide) < 3.1e9
    assert all(split.shards_weights for split in ways(wide, 11, chips=8))
    roomy = ways(wide, 70, chips=8)
    assert not roomy[0].shards_weights and roomy[-1] == Split(50, True)
    assert not any(split.shards_weights for split in ways(wide, 11, chips=8, is_sharded=False))


def test_a_compiled_step_that_is_too_large_gives_way_to_a_leaner_one(monkeypatch, capsys):
    config, model, params = model_and_params()
    layout = Layout(param_shapes(model), config, local_devices(1))

    def attempt():
        step = CompiledStep(StepSpec.of(model, config), layout, config)
        _, result = step(layout.start(params), [Step(BATCH, HYPER)])
        return metrics_of(result)[0], step.ready_for(BATCH)

    expected, roomy = attempt()
    needed = bytes_needed(roomy.program.result())
    monkeypatch.setattr(compiled_step, "device_memory", lambda _: needed - 1)
    monkeypatch.setattr(micro_batches, "_bytes_a_row", lambda *_: 1)  # A poor guess.
    metrics, lean = attempt()
    assert lean.split.micro_batches > roomy.split.micro_batches
    assert bytes_needed(lean.program.result()) < needed
    assert metrics.loss_sum == pytest.approx(expected.loss_sum, rel=1e-5)
    assert f"Going on with {lean.split.micro_batches} micro-batches" in capsys.readouterr().err
    monkeypatch.setattr(compiled_step, "device_memory", lambda _: 10)  # Even for the state.
    with pytest.raises(tx.UserError, match="even one row at a time"):
        attempt()


@pytest.mark.parametrize("failing_step", [1, 13])
def test_a_run_that_runs_out_of_memory_goes_on_with_the_same_losses(
    failing_step, trained, tmp_path, monkeypatch
):
    start = CompiledStep.__call__

    def failing(self, state, steps, frozen):
        result = start(self, state, steps, frozen)  # The state is used up, as it would be.
        ((batch, hyper),) = steps
        if hyper.step >= failing_step and self.ready_for(batch).split.micro_batches == 1:
            raise FULL
        return result

    monkeypatch.setattr(CompiledStep, "__call__", failing)
    tx.train(small(), tmp_path, devices=1)
    ours, expected = (
        {line["step"]: line["loss"] for line in logged(run) if "loss" in line}
        for run in (tmp_path, trained)
    )
    assert len(logged(tmp_path)) == len(logged(trained))
    assert ours == pytest.approx(expected, rel=1e-3)
