"""When the step is compiled, and which compilations are used again."""

import itertools
from concurrent.futures import Future

import jax
import pytest

import tx
from tests.runs import only_on_a_cpu, small
from tests.steps import BATCH, model_and_params
from tx.data import tokenised
from tx.models import param_shapes
from tx.runtime.devices import local_devices
from tx.training import compiled_step
from tx.training.compiled_step import CompiledStep, shared_programs
from tx.training.layout import Layout
from tx.training.step import StepSpec


@pytest.fixture
def compilations(monkeypatch):
    """Each one that is asked for. It fails, and nothing is traced."""
    asked = []

    def failing(*_):
        asked.append(future := Future())
        future.set_exception(jax.errors.JaxRuntimeError("INTERNAL: for now"))
        return future

    monkeypatch.setattr(compiled_step, "lowered_step", lambda *_: None)
    monkeypatch.setattr(compiled_step, "compile_in_background", failing)
    shared_programs.cache_clear()
    yield asked
    shared_programs.cache_clear()


def new_step():
    config, model, _ = model_and_params()
    layout = Layout(param_shapes(model), config, local_devices(1))
    return CompiledStep(StepSpec.of(model, config), layout, config)


def test_runs_share_a_program_only_under_the_same_options_of_jax(compilations):
    for _ in range(2):
        new_step().compile_ahead([BATCH])
    assert len(compilations) == 1
    with jax.default_matmul_precision("bfloat16"):
        new_step().compile_ahead([BATCH])
    assert len(compilations) == 2


def test_a_failure_to_compile_is_not_remembered(compilations):
    for step in *[new_step()] * 2, new_step():
        with pytest.raises(jax.errors.JaxRuntimeError, match="for now"):
            step.ready_for(BATCH)
    assert len(compilations) == 3


@pytest.mark.parametrize(("is_alone", "awaited"), [(True, 1), (False, 2)])
@only_on_a_cpu("an accelerator always waits for every shape")
def test_several_hosts_settle_every_shape_before_they_begin(is_alone, awaited, monkeypatch):
    monkeypatch.setattr(compiled_step, "is_alone", lambda: is_alone)
    monkeypatch.setattr(step := new_step(), "ready_for", (seen := []).append)
    step.wait_to_begin([BATCH, BATCH])
    assert len(seen) == awaited


def test_what_is_compiled_during_tokenising_is_what_the_run_takes(
    compilations, monkeypatch, tmp_path
):
    monkeypatch.setenv("TX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(tokenised, "_PREVIEW_PAIRS", 15)
    (corpus := tmp_path / "pairs.tsv").write_text(  # Of one length, so that the guess is right.
        "".join(f"{' '.join(x)}\t{' '.join(x).upper()}\n" for x in itertools.permutations("abcde"))
    )
    data = {"train": corpus, "source": None, "target": None, "columns": "1,2"}
    monkeypatch.setattr(CompiledStep, "wait_to_begin", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        tx.train(small({"data": data, "train.batch_tokens": 24}), tmp_path / "run", devices=1)
    assert len(compilations) == 1 and shared_programs.cache_info().hits == 1
