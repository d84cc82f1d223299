"""Fine-tuning on text for which the vocabulary grows."""

import dataclasses
import json
import shutil

import numpy as np
import pytest

import tx
from tests.runs import checksum, small
from tx.storage.workdir import Workdir
from tx.sweeps.folder import SweepFolder
from tx.training.preparation import prepare_run
from tx.training.resuming import resumed_config

TRAIN = {"steps": 30, "batch_tokens": 128, "checkpoint_every": 15, "average_last": 2}


def in_yoruba(folder, parent, **train):
    (file := folder / "a.tsv").write_text("".join(f"I am {i}.\tọṣẹ\n" for i in range(60)), "utf-8")
    data = {"train": file, "source": "en", "target": "yo", "valid_size": 4}
    settings = {
        "data": data,
        "train": TRAIN | {"init_from": parent, "precision": "float32"} | train,
    }
    return tx.preset().override(settings | {"optimizer.learning_rate": 0.05, "decode.beam": 1})


@pytest.mark.parametrize(
    ("train", "devices"),
    [
        ({"lora": 2}, 1),
        pytest.param({"freeze": "embedding"}, 1, marks=pytest.mark.slow),
        pytest.param({"lora": 2, "shard": "weights"}, 2, marks=pytest.mark.slow),
    ],
)
def test_new_rows_are_learnt_where_the_old_are_frozen(train, devices, trained, tmp_path):
    config, parent = in_yoruba(tmp_path, trained, **train), tx.load(trained, devices=1)
    tuned = tx.train(config, run := tmp_path / "run", devices=devices)
    assert tuned.vocabulary.pieces_beyond(parent.vocabulary) == [*"0123456789ṣẹọ"]
    assert tuned.translate("I am 7.") == "ọṣẹ"
    first = tx.prepare(config).pretrained_params()
    is_changed = (tuned.params["embedding"] != first["embedding"]).any(axis=1)
    assert np.flatnonzero(is_changed).tolist() == list(
        range(parent.vocabulary.size, len(is_changed))
    )
    *_, validated = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    merged = tx.evaluate(run, checkpoint="last", devices=1, beam=1)  # Validation merges nothing.
    assert validated["valid_loss"] == pytest.approx(merged["loss"], abs=1e-4)
    last = checksum(tx.load(run, checkpoint="last", devices=1).params)
    shutil.rmtree(run / "checkpoints" / "30")
    tx.train(config, run, devices=devices)
    assert checksum(tx.load(run, checkpoint="last", devices=1).params) == last


def test_a_further_trial_of_an_older_sweep_keeps_its_parents_vocabulary(trained, tmp_path):
    config, parent = in_yoruba(tmp_path, trained), Workdir(trained).read_vocabulary()
    older, newer = (prepare_run(config, Workdir(tmp_path / "none"), n) for n in (3, 4))
    assert older.vocabulary == parent != newer.vocabulary


def test_resuming_does_not_pass_over_a_rate_that_is_newly_given(trained, tmp_path):
    data = {"data.train": "demo:valid", "train.init_from": trained}
    request = tx.Request.from_preset().override(data)
    run = prepare_run(request, Workdir(tmp_path))
    assert resumed_config(run.config, run.origin, request) == run.config
    with pytest.raises(tx.UserError, match="has optimizer.learning_rate=0.003"):
        resumed_config(run.config, run.origin, request.override({"optimizer.learning_rate": 3e-4}))


def test_the_winner_of_an_older_sweep_is_trained_as_its_trials_were(swept, trained):
    sweep = SweepFolder(swept).results()
    request = tx.Request.from_preset().override({"data.train": "demo", "train.init_from": trained})
    older = dataclasses.replace(sweep, request=request, corpus_format=3).command
    assert "--data.grow=nothing" in older and "--train.epochs=3" in older


def test_without_fine_tuning_they_are_pointed_out():
    with pytest.warns(tx.TxWarning, match="data.shrink has no effect without train.init_from"):
        tx.prepare(small({"data.shrink": True}))
