"""`run` is a workdir of format 1. Every later version must pass these; never write it anew."""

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
