"""Trials that train together, against the same trials alone."""

import gc
import itertools
import os
import signal
import time
from unittest import mock

import jax
import pytest

import tx
from tests.runs import logged, only_on_a_cpu, small
from tx.storage import checkpoints
from tx.storage.progress import Progress
from tx.storage.workdir import Workdir
from tx.sweeps import running
from tx.training import compiled_step, display, launch, scheduler
from tx.training.compiled_step import CompiledStep
from tx.training.interrupts import Interrupts
from tx.training.validation import Validator

RATE = "optimizer.learning_rate"
FULL = jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")
SHORT = {"train.steps": 20, "train.average_last": 1, "decode.beam": 1}


def sweep(folder, vary=None, changes=None, **options):
    """By default, 001-seed0 is the run `trained`, but shorter."""
    options = {"seeds": 3, "vectorise": 3, "devices": 1} | options
    return tx.sweep(small(SHORT | (changes or {})), folder, vary, **options)


def losses(run):
    lines = (line for line in logged(run) if line["step"] < 20)
    return [(line["step"], line.get("loss") or line["valid_loss"]) for line in lines]


def assert_same_losses(run, alone):
    assert losses(run) == [(step, pytest.approx(x, abs=1e-4)) for step, x in losses(alone)]


@pytest.fixture
def steps(monkeypatch):
    """For each step that is taken, the number of the step in each place, or None."""
    taken, start = [], CompiledStep.__call__

    def noting(self, state, steps, frozen):
        taken.append([step and int(step.hyper.step) for step in steps])
        return start(self, state, steps, frozen)

    monkeypatch.setattr(CompiledStep, "__call__", noting)
    return taken


def test_a_trial_that_diverges_or_is_short_gives_its_place_to_the_next(trained, tmp_path, steps):
    vary = {RATE: [1e30, 0.02], "train.steps": [8, 20]}
    result = sweep(tmp_path, vary, seeds=1)
    assert [trial.state for trial in result.trials] == ["failed"] * 2 + ["complete"] * 2
    assert "not finite" in result.trials[0].reason
    assert_same_losses(tmp_path / "trials/004-seed0", trained)
    assert steps[0] == [1, 1, 1] and len(steps) < 8 + 20
    assert any(row[2] and 1 in row[:2] for row in steps[1:])


@pytest.mark.slow
def test_seeds_with_two_shapes_of_batch_compile_each_once(tmp_path, steps, monkeypatch):
    words = [" ".join(x) for x in itertools.permutations("abcdef", 3)]
    words += [" ".join(words[i : i + 14]) for i in range(2)]
    (corpus := tmp_path / "pairs.tsv").write_text("".join(f"{x}\t{x.upper()}\n" for x in words))
    data = {"train": corpus, "source": None, "target": None, "columns": "1,2", "test_size": 0}
    changes = {"data": data, "data.valid_size": 2, "train.batch_tokens": 100, "train.log_every": 1}
    lower, lowered = compiled_step.lowered_step, []
    monkeypatch.setattr(compiled_step, "lowered_step", lambda *x: lowered.append(0) or lower(*x))
    sweep(tmp_path / "all", {"model.dropout": [0, 0.2]}, changes, seeds=2, vectorise=4)
    assert len(lowered) == 2 and any(None in row for row in steps[:10])
    assert [[n for n in place if n] for place in zip(*steps, strict=True)] == [[*range(1, 21)]] * 4
    alone = small(SHORT | changes | {"model.dropout": 0.2, "train.seed": 1})
    tx.train(alone, tmp_path / "alone", devices=1)
    assert_same_losses(tmp_path / "all/trials/002-seed1", tmp_path / "alone")


@pytest.mark.parametrize("stop", [KeyboardInterrupt, pytest.param(OSError, marks=pytest.mark.slow)])
def test_a_stop_saves_every_trial_and_each_goes_on_in_any_company(
    stop, trained, tmp_path, monkeypatch, registry
):
    def stopping(event):
        if (event.workdir.name, event.step) == ("001-seed1", 12) and not stopped:
            stopped.append(True)
            if stop is OSError:
                raise OSError("The disk is full.")
            os.kill(os.getpid(), signal.SIGINT)

    stopped = []
    tx.register("callback", "stopping", stopping)
    with pytest.raises(stop):
        sweep(tmp_path, changes={"train.callbacks": "stopping"})
    runs = [tmp_path / f"trials/001-seed{seed}" for seed in range(3)]
    assert [checkpoints.resumable(Workdir(run)).step for run in runs] == [12] * 3
    tx.train(Workdir(runs[2]).read_config(), runs[2], devices=1)
    result = sweep(tmp_path, changes={"train.callbacks": "stopping"}, seeds=4)
    assert [trial.state for trial in result.trials] == ["complete"] * 4
    assert_same_losses(runs[0], trained)


@pytest.mark.slow
def test_a_group_that_runs_out_of_memory_goes_on_as_smaller_ones(
    trained, tmp_path, monkeypatch, capsys
):
    start = CompiledStep.__call__

    def failing(self, state, steps, frozen):
        result = start(self, state, steps, frozen)  # The state is used up, as it would be.
        if self.places > 1 and steps[0].hyper.step == 13:
            raise FULL
        return result

    monkeypatch.setattr(CompiledStep, "__call__", failing)
    assert len(sweep(tmp_path).points[0].complete) == 3
    assert "3 trials do not fit the device's memory together" in capsys.readouterr().err
    assert_same_losses(tmp_path / "trials/001-seed0", trained)


@pytest.mark.slow
def test_a_plugin_that_cannot_be_vectorised_trains_in_turn(tmp_path, registry, steps, capsys):
    def on_the_host(logits, labels, smoothing):
        same = jax.pure_callback(lambda x: x, jax.ShapeDtypeStruct(labels.shape, "int32"), labels)
        return tx.nn.cross_entropy(logits, same, smoothing)

    tx.register("loss", "on_the_host", on_the_host)
    result = sweep(tmp_path, changes={"train.loss": "on_the_host", "train.steps": 2}, seeds=2)
    assert len(result.points[0].complete) == 2 and steps == [[1], [2]] * 2
    assert "cannot train together" in capsys.readouterr().err


def test_an_accelerator_is_filled_by_default_and_trains_while_a_trial_validates(
    trained, tmp_path, steps, monkeypatch
):
    validate = Validator.__call__

    def slowly(self, step, weights):
        if step == 15 and self._run.config.train.seed == 0:
            while not any(row[1] == 20 for row in steps):  # It would wait for ever, in turn.
                time.sleep(0.01)
                assert next(patience) < 6000
        return validate(self, step, weights)

    patience, batch = itertools.count(), tx.prepare(small()).batch(1)
    monkeypatch.setattr(Validator, "__call__", slowly)
    monkeypatch.setattr(scheduler, "activations_that_fill", lambda _: 3 * batch.labels.size * 16)
    result = sweep(tmp_path, seeds=4, vectorise=None)
    assert len(result.points[0].complete) == 4 and {len(row) for row in steps} == {3}
    assert_same_losses(tmp_path / "trials/001-seed0", trained)


@only_on_a_cpu("an accelerator trains trials together")
def test_a_cpu_trains_in_turn_by_default_and_so_do_trials_that_have_crashed(
    tmp_path, steps, monkeypatch
):
    sweep(tmp_path / "default", changes={"train.steps": 1}, seeds=2, vectorise=None)
    run, crashes = running.Runner.run, {"001-seed0": ["SIGKILL"], "001-seed2": ["SIGKILL"]}
    monkeypatch.setattr(running.Runner, "run", lambda self, **_: run(self, crashes))
    sweep(tmp_path / "crashed", changes={"train.steps": 1}, seeds=5)
    assert steps == [[1], [1], [1], [1, 1, 1], [1]]


def test_a_trial_leaves_nothing_on_the_device_for_the_next(tmp_path, monkeypatch):
    def noting(*arguments, start=launch.starting_state):
        gc.collect()
        held.append(sum(x.nbytes for x in jax.live_arrays()))
        return start(*arguments)

    held = []
    monkeypatch.setattr(launch, "starting_state", noting)
    sweep(tmp_path, changes={"train.steps": 1}, seeds=2, vectorise=1)
    assert held[1] - held[0] < 4 * tx.count_parameters(small())


def test_a_signal_that_follows_ctrl_c_does_not_break_off_the_saving():
    interrupts = Interrupts()
    with interrupts.handled():
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGTERM)  # As a worker's launcher sends it.
    assert not interrupts.is_urgent


def test_one_bar_counts_the_steps_of_all_who_have_joined(monkeypatch):
    bars, group = [], display.GroupDisplay()
    monkeypatch.setattr(display, "_bar", lambda *counts: bars.append(counts) or mock.Mock())
    members = [group.member("a", Progress(), 10), group.member("b", Progress(step=4), 10)]
    for member in members:
        member.step(member.progress.after_step(1.0, 1, {}))
    members[0].close()
    group.member("c", Progress(), 10).step(Progress(step=1))
    assert bars == [(0, 16), (2, 17)]


def test_other_shapes_form_other_groups_and_every_trial_keeps_its_name(tmp_path, steps):
    vary = {RATE: [0.02, 0.01, 0.03], "model.heads": [2, 3]}  # Three heads fail at once.
    listed = sweep(tmp_path, vary, {"train.steps": 2}, seeds=1, dry_run=True)
    result = sweep(tmp_path, vary, {"train.steps": 2}, seeds=1)
    assert steps == [[1, 1, 1], [2, 2, 2]]
    assert [(t.name, t.settings) for t in result.trials] == [
        (t.name, t.settings) for t in listed.trials
    ]


@pytest.mark.slow
def test_a_pruned_trial_leaves_its_group(tmp_path):
    sweep(tmp_path, objective="loss")
    result = sweep(tmp_path, {RATE: [0.02, 1e-6, 0.021, 2e-6]}, seeds=1, prune=True)
    states = {trial.settings.get(RATE): trial.state for trial in result.trials}
    assert states[1e-6] == states[2e-6] == "pruned" and states[0.021] != "failed"
    assert logged(tmp_path / "trials/002-seed0")[-1]["step"] == 15
