import errno
import json
import os
import shutil
from pathlib import Path

import jax
import pytest

import tx
from tests.runs import files, logged, only_on_a_cpu, outcome, small, start, train_flags
from tx.config import presets
from tx.data.readers.demo import demo_pairs
from tx.storage import checkpoints
from tx.storage.workdir import Workdir
from tx.training.resuming import resumed_config


@pytest.fixture
def copy(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "a 副本")


@pytest.fixture
def unfinished(copy):
    shutil.rmtree(copy / "checkpoints" / "40")
    return copy


def test_a_finished_run_says_so_and_changes_nothing(copy, cli):
    before = files(copy)
    for flags in train_flags(copy), ["train", f"--workdir={copy}", "--train.steps=20"]:
        status, _, messages = cli(*flags)
        assert status == 0 and "already finished, at step 40" in messages
    assert files(copy) == before


def test_the_workdir_alone_is_enough_to_resume(trained, unfinished, cli):
    assert cli("train", f"--workdir={unfinished}", "--devices=1")[0] == 0
    assert outcome(unfinished) == outcome(trained)
    first, second = json.loads((unfinished / "tx-run.json").read_text())["launches"]
    assert (first["step"], second["step"], second["versions"]["jax"]) == (0, 30, jax.__version__)


def test_a_run_can_be_finished_without_loading_it(trained, unfinished, monkeypatch):
    monkeypatch.delattr("tx.training.launch.load_with")
    assert tx.train(small(), unfinished, devices=1, load=False) is None
    assert outcome(unfinished) == outcome(trained)


def test_a_preset_that_has_changed_since_is_no_conflict(trained, unfinished, monkeypatch):
    monkeypatch.setitem(presets.PRESETS["demo"], "optimizer.weight_decay", 0.7)
    tx.train(small(), unfinished, devices=1)
    assert outcome(unfinished) == outcome(trained)


@pytest.mark.parametrize("recorded", [{}, {"given": ["train.seed"]}])
def test_a_run_of_an_earlier_multi30k_keeps_its_recipe(recorded):
    today = tx.preset("multi30k").override({"train.seed": 1})
    earlier = {
        "model": {"d_model": 128, "d_ff": 256, "dropout": 0.22},
        "optimizer.weight_decay": 0.2,
        "train": {"epochs": 24, "consistency": 0, "provisional": ()},
    }
    stored, origin = today.override(earlier), {"preset": "multi30k", "asked": {}} | recorded
    for asked in today, tx.Request.from_preset("multi30k"):
        assert resumed_config(stored, origin, asked) == stored


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--model.d_ff=64", "--model.d_ff=32, and cannot go on with 64"),
        ("--train.seed=3", "--train.seed=0, and cannot go on with 3"),
        ("--preset=base", "(--preset=base)"),
        ("--data.train=demo:valid", "--data.train had 5000 pairs with checksum"),
    ],
)
def test_a_conflict_is_named_with_both_values(copy, cli, flag, words):
    before = files(copy)
    status, _, messages = cli("train", f"--workdir={copy}", flag)
    assert status == 1 and words in messages and files(copy) == before


def test_a_vocabulary_that_was_fitted_is_no_conflict(tmp_path):
    config = small({"data.vocab_size": 37_000, "data.max_pairs": 20, "train.steps": 1})
    fitted = tx.train(config, tmp_path, devices=1)
    assert fitted.config.data.vocab_size == len(fitted.params["embedding"]) < 37_000
    assert tx.train(config, tmp_path).config == tx.train(fitted.config, tmp_path).config


def test_the_corpus_is_known_by_its_content(trained, unfinished, tmp_path):
    table = tmp_path / "moved.csv"
    table.write_text("zh;en\n" + "".join(f"{t};{s}\n" for s, t in demo_pairs("train")), "utf-8")
    tx.train(small({"data.train": table}), unfinished, devices=1)
    assert outcome(unfinished) == outcome(trained)
    table.write_text(table.read_text("utf-8").replace("student", "pupil", 1), "utf-8")
    with pytest.raises(tx.UserError, match="corpus has changed"):
        tx.train(small({"data.train": table}), unfinished)


def test_a_run_goes_on_with_other_devices_intervals_and_accumulation(trained, unfinished):
    changes = {"train.accumulation": 2, "train.eval_every": 5, "decode.beam": 3}
    assert tx.train(small(changes), unfinished).config.decode.beam == 3
    assert logged(unfinished)[-2] == pytest.approx(logged(trained)[-2], rel=1e-4)


@pytest.mark.parametrize(("schedule", "warns"), [("inverse_sqrt", False), ("linear", True)])
def test_a_run_can_be_made_longer(schedule, warns, tmp_path, recwarn):
    for steps in (8, 16):
        tx.train(small({"optimizer.schedule": schedule, "train.steps": steps}), tmp_path, devices=1)
    assert [line["step"] for line in logged(tmp_path) if "loss" in line] == [4, 8, 12, 16]
    assert any("differ from a fresh run" in str(w.message) for w in recwarn) == warns


def test_any_file_cut_short_or_missing_sends_the_run_back_one_checkpoint(trained, copy):
    paths = [path for path in (copy / "checkpoints" / "40").rglob("*") if path.is_file()]
    assert len(paths) > 5
    for path in paths:
        content = path.read_bytes()
        path.write_bytes(content[: len(content) // 2])
        assert checkpoints.resumable(Workdir(copy)).step == 30 or not content
        path.unlink()
        assert checkpoints.resumable(Workdir(copy)).step == 30
        path.write_bytes(content)
    max(paths, key=lambda path: path.stat().st_size).write_bytes(b"")
    with pytest.warns(tx.TxWarning, match="Checkpoint 40 is incomplete or damaged"):
        tx.train(small(), copy, devices=1)
    assert outcome(copy) == outcome(trained)


@pytest.mark.parametrize("lost", [15, 20, 30])
def test_losing_an_earlier_checkpoint_costs_only_that_one(lost, tmp_path, capsys):
    # With a rate of 0, the best checkpoint is the first: 15. The average is over 20, 30 and 40.
    config = small({"optimizer.learning_rate": 0, "train.ema_decay": 0, "train.average_last": 3})
    tx.train(config, tmp_path, devices=1)
    shutil.rmtree(tmp_path / "checkpoints" / str(lost))
    assert tx.load(tmp_path).params
    with pytest.warns(tx.TxWarning, match=f"Checkpoint {lost} is missing"):
        tx.train(config.override({"train.steps": 44}), tmp_path, devices=1)
    assert "Resuming from step 40" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("pattern", "words"),
    [("checkpoints/*/training/_METADATA", "No checkpoint"), ("config.json", "config.json is gone")],
)
def test_a_run_that_cannot_resume_is_never_started_over(pattern, words, copy):
    for path in copy.glob(pattern):
        path.unlink()
    before = files(copy)
    with pytest.raises(tx.UserError, match=words):
        tx.train(small(), copy, devices=1)
    assert files(copy) == before


def test_a_run_cannot_end_before_where_it_stands(unfinished):
    with pytest.raises(tx.UserError, match="at step 30, so it cannot end at step 20"):
        tx.train(small({"train.steps": 20}), unfinished, devices=1)


def test_a_log_that_lost_lines_or_was_cut_logs_no_step_twice(trained, unfinished):
    lines = (unfinished / "metrics.jsonl").read_text().splitlines(keepends=True)
    (unfinished / "metrics.jsonl").write_text("".join(lines[2:])[:-9])
    tx.train(small(), unfinished, devices=1)
    assert logged(unfinished) == logged(trained)[2:]


@only_on_a_cpu("a GPU's compiler writes files too")
def test_arrays_that_cannot_be_written_are_named_and_harm_nothing(trained, unfinished):
    """A limit on the size of files makes the real writes fail, as a full disk does."""
    limit = "resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))"
    program = "-Bc", f"import resource; from tx.cli.main import main; {limit}; main()"
    env = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    process = start(*train_flags(unfinished), program=program, env=env)
    _, messages = process.communicate(timeout=120)
    assert process.returncode == 1 and "Traceback" not in messages
    assert "File too large" in messages and "Earlier checkpoints are unharmed" in messages
    tx.train(small(), unfinished, devices=1)
    assert outcome(unfinished) == outcome(trained)


@pytest.mark.parametrize("name", ["progress.json", "tx-run.json"])
def test_a_full_disk_is_named_and_harms_nothing(name, trained, unfinished, cli, monkeypatch):
    def full(path, target):
        if target.name == name:
            raise OSError(errno.ENOSPC, "No space left on device")
        return path.rename(target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", full)
        status, _, messages = cli(*train_flags(unfinished))
    assert status == 1 and "No space left" in messages
    tx.train(small(), unfinished, devices=1)
    assert outcome(unfinished) == outcome(trained)


@pytest.mark.parametrize("name", ["thesis.tex", "config.json"])
def test_someone_elses_folder_is_never_written_into(name, tmp_path):
    (tmp_path / name).write_text("{}")
    with pytest.raises(tx.UserError, match=f"did not write, such as {name}"):
        tx.train(small(), tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_a_newer_format_is_refused(copy, cli):
    (copy / "config.json").write_text('{"format": 3, "other": {}}')
    for command in ("train", "translate", "evaluate"):
        status, _, messages = cli(command, f"--workdir={copy}")
        assert status == 1 and "format 3" in messages and "Upgrade tx" in messages
