"""Points that differ only in how they decode share one trained model."""

import shutil

import pytest

import tx
from tests.runs import outcome, small
from tx.sweeps import trial

RATE = "optimizer.learning_rate"


@pytest.fixture
def trained_trials(monkeypatch):
    names, training = [], trial.training
    monkeypatch.setattr(trial, "training", lambda *x: names.append(x[1].path.name) or training(*x))
    return names


@pytest.mark.parametrize("vectorise", [pytest.param(1, marks=pytest.mark.slow), 3])
def test_one_is_trained_and_each_has_a_whole_workdir_and_its_own_score(
    vectorise, trained, tmp_path, trained_trials
):
    vary = {"decode.beam": [1, 2]}
    result = tx.sweep(small(), tmp_path, vary, devices=1, vectorise=vectorise)
    assert trained_trials == ["001-seed0"]
    shutil.rmtree(tmp_path / "trials/001-seed0")
    twin = tmp_path / "trials/002-seed0"
    assert outcome(twin) == outcome(trained)
    assert tx.load(twin, devices=1).config == tx.load(trained, devices=1).config
    scores = [tx.evaluate(trained, twin / "valid.jsonl", beam=n, devices=1) for n in (1, 2)]
    assert [t.chrf for t in result.trials] == [each["chrf"] for each in scores]
    assert scores[0]["chrf"] != scores[1]["chrf"]


def test_a_later_launch_takes_the_models_that_are_there(swept, tmp_path, trained_trials):
    shutil.copytree(swept, folder := tmp_path / "sweep")
    vary = {RATE: [0.02], "decode.length_penalty": [2.0]}
    result = tx.sweep(small(), folder, vary, devices=1)
    assert [t.state for t in result.trials] == ["complete"] * 6 and not trained_trials


def test_a_model_that_was_trained_on_by_hand_is_not_taken(swept, tmp_path, trained_trials):
    shutil.copytree(swept, folder := tmp_path / "sweep")
    tx.train(small({"train.steps": 41}), folder / "trials/001-seed0", devices=1)
    tx.sweep(small(), folder, {RATE: [0.02], "decode.length_penalty": [2.0]}, seeds=1, devices=1)
    assert trained_trials == ["003-seed0"]


def test_training_that_diverges_is_not_repeated(tmp_path, trained_trials):
    config, vary = small({RATE: 1e30}), {"decode.beam": [1, 2]}
    for retry in False, True:
        with pytest.raises(tx.UserError, match="No trial is complete"):
            tx.sweep(config, tmp_path, vary, devices=1, retry_failed=retry)
    assert trained_trials == ["001-seed0"] * 2
    assert "As trial 001-seed0: The " in (tmp_path / "results.csv").read_text()
