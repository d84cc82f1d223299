"""The folders here are of format 2. Later versions must pass these; never write them anew."""

import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

import tx
from tests.runs import checksum, logged

HERE = Path(__file__).parent
PAIRS = HERE.parent / "format_1" / "pairs.tsv"


def test_it_translates_and_knows_what_it_was_trained_on(recwarn):
    translations = tx.load(HERE / "run", devices=1).translate(["one and two", "six and five"])
    assert translations == ["zwei nach eins", "fünf nach sechs"]
    assert tx.evaluate(HERE / "run", PAIRS, devices=1)["seen_in_training"] == 30
    assert not any("damaged" in str(each.message) for each in recwarn)


def test_it_resumes_with_the_same_batches_dropout_and_optimizer_state(tmp_path, cli):
    copy = shutil.copytree(HERE / "run", tmp_path / "run")
    flags = f"--data.train={PAIRS}", "--train.steps=303", "--train.log_every=1"
    assert cli("train", f"--workdir={copy}", "--devices=1", *flags)[0] == 0
    assert logged(copy)[:-4] == logged(HERE / "run") and not (copy / "damaged").exists()
    losses = [line["loss"] for line in logged(copy)[-4:-1]]
    assert losses == pytest.approx([0.933194, 0.927213, 0.938437], abs=2e-5)


def test_a_run_with_frozen_weights_in_each_checkpoint_opens_and_resumes(tmp_path, cli):
    copy = shutil.copytree(HERE / "frozen_encoder", tmp_path / "run")
    before = checksum(tx.load(copy, checkpoint="last", devices=1).params)
    assert before == "13d86b96feb45d040cf37d6510f3b3b1cae9b74408a76cd2fd57c26618458042"
    flags = f"--data.train={PAIRS}", "--train.steps=23", "--train.log_every=1"
    assert cli("train", f"--workdir={copy}", "--devices=1", *flags)[0] == 0
    losses = [line["loss"] for line in logged(copy)[-4:-1]]
    assert losses == pytest.approx([2.720084, 2.687163, 2.602946], abs=2e-5)
    assert checksum(tx.load(copy, checkpoint=20, devices=1).params) == before
    average = jax.tree.leaves(
        tx.load(copy, checkpoint="average", devices=1).params
    )  # Of both kinds.
    assert sum(np.abs(x).sum(dtype=float) for x in average) == pytest.approx(1292.539, abs=0.01)


def test_a_sweep_goes_on(tmp_path):
    copy = shutil.copytree(HERE / "sweep", tmp_path / "sweep")
    ended = (copy / "results.csv").read_text()
    config = tx.load(HERE / "run", devices=1).config
    config = config.override({"data.train": PAIRS, "train.steps": 20})
    result = tx.sweep(config, copy, seeds=2, devices=1)
    assert (copy / "results.csv").read_text().startswith(ended)
    assert [trial.state for trial in result.trials] == ["complete"] * 2
    assert not (copy / "damaged").exists()
