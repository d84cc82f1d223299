"""`run` and `sweep` are of format 1. Later versions must pass these; never write them anew."""

import shutil
from pathlib import Path

import pytest

import tx
from tests.runs import logged

HERE = Path(__file__).parent


def test_it_translates_and_evaluates():
    translations = tx.load(HERE / "run", devices=1).translate(["one and two", "six and five"])
    assert translations == ["zwei nach eins", "fünf nach sechs"]
    assert tx.evaluate(HERE / "run", devices=1)["loss"] == pytest.approx(0.070333, abs=1e-5)


def test_it_resumes_with_the_same_batches_dropout_and_optimizer_state(tmp_path, cli):
    copy = shutil.copytree(HERE / "run", tmp_path / "run")
    flags = f"--data.train={HERE / 'pairs.tsv'}", "--train.steps=303", "--train.log_every=1"
    assert cli("train", f"--workdir={copy}", "--devices=1", *flags)[0] == 0
    assert logged(copy)[:-4] == logged(HERE / "run")
    losses = [line["loss"] for line in logged(copy)[-4:-1]]
    assert losses == pytest.approx([0.933179, 0.927228, 0.938510], abs=2e-5)


def test_a_sweep_compares_reports_and_goes_on(tmp_path):
    copy = shutil.copytree(HERE / "sweep", tmp_path / "sweep")
    ended = (copy / "results.csv").read_text()
    assert len(tx.compare([copy], devices=1).systems) == 2
    assert "does not divide" in tx.report(copy).read_text("utf-8")
    config = tx.load(HERE / "run", devices=1).config
    config = config.override({"data.train": HERE / "pairs.tsv", "train.steps": 20})
    result = tx.sweep(config, copy, {"model.heads": [2]}, seeds=2, devices=1)
    assert (copy / "results.csv").read_text().startswith(ended)
    assert [trial.name for trial in result.trials[3:]] == ["001-seed1"]
