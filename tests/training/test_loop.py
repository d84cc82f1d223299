import gzip
import json
import shutil

import jax
import numpy as np
import pytest

import tx
from tests.runs import checksum, logged, small
from tx.storage.workdir import Workdir
from tx.training import step_inputs


def test_metrics_have_the_promised_lines(trained):
    lines = list(map(json.loads, (trained / "metrics.jsonl").read_text().splitlines()))
    losses = [line for line in lines if "loss" in line]
    assert {tuple(line) for line in lines} == {
        ("step", "loss", "learning_rate", "target_tokens", "seconds", "gradient_norm"),
        ("step", "valid_loss", "valid_bleu"),
    }
    assert [line["step"] for line in losses] == list(range(4, 41, 4))
    assert [line["step"] for line in lines if "valid_loss" in line] == [15, 30, 40]
    assert losses[-1]["loss"] < losses[0]["loss"] - 1
    assert losses[-1]["target_tokens"] == pytest.approx(40 * 256, rel=0.15)
    assert all(np.diff([line["seconds"] for line in losses]) > 0)


def test_tensorboard_shows_each_step_once_after_a_resume(trained, tmp_path):
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    copy = shutil.copytree(trained, tmp_path / "run")
    shutil.rmtree(copy / "checkpoints" / "40")
    tx.train(small(), copy, devices=1)
    events = reader.EventAccumulator(str(copy / "tensorboard")).Reload()
    for name in ("loss", "valid_bleu"):
        expected = [(line["step"], np.float32(line[name])) for line in logged(copy) if name in line]
        assert [(event.step, event.value) for event in events.Scalars(name)] == expected


def test_progress_comes_as_plain_lines_with_samples_and_old_checkpoints_go(tmp_path, capsys):
    tx.train(small({"train.checkpoint_every": 2, "train.eval_every": 99}), tmp_path, devices=1)
    out, messages = capsys.readouterr()
    assert out == "" and "\r" not in messages
    for words in ("Read 5,000 pairs", "step 4/40: loss", "tokens/s", " left", "  reference  "):
        assert words in messages
    assert Workdir(tmp_path).checkpoint_steps() == [40, 38, 36]


def test_epochs_count_passes_over_the_pairs(tmp_path):
    ends = []
    for epochs in (1, 3):
        tx.train(small({"train.steps": None, "train.epochs": epochs}), tmp_path, devices=1)
        ends.append([line for line in logged(tmp_path) if "loss" in line][-1])
    assert [ends[1][key] for key in ("step", "target_tokens")] == [
        3 * ends[0][key] for key in ("step", "target_tokens")
    ]


def test_early_stopping_ends_the_run_for_good(tmp_path, capsys):
    config = small({"optimizer.learning_rate": 0, "train.eval_every": 1, "train.patience": 2})
    tx.train(config.override({"train.ema_decay": 0}), tmp_path, devices=1)
    assert [line["step"] for line in logged(tmp_path) if "valid_loss" in line] == [1, 2, 3]
    assert "Stopped early at step 3" in capsys.readouterr().err
    tx.train(config.override({"train.ema_decay": 0}), tmp_path, devices=1)
    assert "already finished" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("bad_step", "what"), [(23, "loss is not finite at step 24"), (30, "update")]
)
def test_a_loss_that_is_not_finite_stops_the_run_and_spares_the_checkpoint(
    bad_step, what, tmp_path, monkeypatch
):
    rate = step_inputs.learning_rate
    monkeypatch.setattr(
        step_inputs, "learning_rate", lambda c, s, n: np.inf if s == bad_step else rate(c, s, n)
    )
    with pytest.raises(tx.UserError, match=what):
        tx.train(small(), tmp_path, devices=1)
    assert Workdir(tmp_path).checkpoint_steps()[0] == 20
    assert all(
        np.isfinite(x).all() for x in jax.tree.leaves(tx.load(tmp_path, checkpoint="last").params)
    )
    assert "NaN" not in (tmp_path / "metrics.jsonl").read_text()


def test_seed_rate_length_and_decay_share_one_compilation(trained, tmp_path, caplog):
    changes = {"train.seed": 5, "optimizer.learning_rate": 0.003, "optimizer.weight_decay": 0.02}
    tx.train(small(), tmp_path / "first", devices=1)
    with jax.log_compiles():
        other = tx.train(small(changes | {"train.steps": 9}), tmp_path / "second", devices=1)
    assert not [record for record in caplog.records if "Compiling" in record.getMessage()]
    assert checksum(other.params) != checksum(tx.load(trained).params)
    with jax.log_compiles():
        other.translate("A new beam needs a compilation.", beam=7)
    assert "Compiling" in caplog.text


def test_a_profile_is_written_and_changes_nothing(trained, tmp_path):
    tx.train(small(), tmp_path / "run", devices=1, profile=tmp_path / "profile")
    (trace,) = (tmp_path / "profile").rglob("perfetto_trace.json.gz")
    assert b"hlo_op" in gzip.decompress(trace.read_bytes())
    assert logged(tmp_path / "run") == logged(trained)


def test_a_presets_language_and_an_end_inside_the_warm_up_are_pointed_out(tmp_path):
    with pytest.warns(tx.TxWarning) as warned:
        tx.train(small({"data.train": "demo", "train.steps": 4}), tmp_path, devices=1)
    messages = " ".join(str(each.message) for each in warned)
    assert "language is the preset's, zh" in messages and "inside its warm-up of 5" in messages
