"""Sweeps that really train, in this process."""

import csv
import json
import shutil

import pytest

import tx
from tests.runs import files, logged, outcome, small
from tx.errors import WorkdirError
from tx.sweeps import trial
from tx.training.recorder import _Leader

RATE = "optimizer.learning_rate"


def rows(folder):
    with (folder / "results.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_a_trial_is_an_ordinary_run_and_is_scored_on_validation(swept, trained, tmp_path):
    first = rows(swept)[0]
    assert (first["trial"], first["state"], first[RATE]) == ("001-seed0", "complete", "0.02")
    assert outcome(swept / "trials" / "001-seed0") == outcome(trained)
    shutil.copy(trained / "valid.jsonl", pairs := tmp_path / "valid.jsonl")
    expected = tx.evaluate(trained, pairs, devices=1)
    assert float(first["valid_bleu"]) == expected["bleu"] != tx.evaluate(trained, devices=1)["bleu"]
    assert not any(path.is_symlink() for path in swept.rglob("*"))


def test_failed_trials_keep_their_reasons_and_the_rest_go_on(tmp_path, monkeypatch):
    train = trial.training

    def crash_at_seed_1(request, *arguments, **options):
        assert request.config.train.seed != 1, "=a bug"
        return train(request, *arguments, **options)

    monkeypatch.setattr(trial, "training", crash_at_seed_1)
    vary = {"model.heads": [3, 2], RATE: [1e30, 0.02]}
    result = tx.sweep(small(), tmp_path, vary, seeds=2, devices=1)
    reasons = [row["reason"] for row in rows(tmp_path)]
    assert [row["state"] for row in rows(tmp_path)] == ["failed"] * 6 + ["complete", "failed"]
    assert "does not divide" in reasons[0] and "not finite" in reasons[4]
    assert reasons[7].startswith("AssertionError: =a bug")
    assert result.winner == small()

    monkeypatch.undo()
    before = rows(tmp_path)
    tx.sweep(small(), tmp_path, vary, seeds=2, devices=1)
    assert rows(tmp_path) == before
    tx.sweep(small(), tmp_path, devices=1, retry_failed=True)
    assert [row["state"] for row in rows(tmp_path)] == ["failed"] * 6 + ["complete"] * 2


def test_a_moved_sweep_runs_only_what_is_new(swept, tmp_path):
    copy = shutil.copytree(swept, tmp_path / "moved")
    before, old_rows = files(copy / "trials"), rows(copy)
    result = tx.sweep(small(), copy, {RATE: [0.01, 0.02]}, devices=1)
    assert before.items() <= files(copy / "trials").items()
    assert rows(copy)[:4] == old_rows and len(rows(copy)) == 6
    assert sorted(point.settings[RATE] for point in result.points) == [0.0001, 0.01, 0.02]


@pytest.mark.parametrize("stop", [KeyboardInterrupt, WorkdirError], ids=["Ctrl-C", "full disk"])
def test_an_interrupted_trial_goes_on_from_its_checkpoint(stop, trained, tmp_path, monkeypatch):
    def interrupt(_, progress):
        if progress.step == 27:
            raise stop("It broke off.")

    with monkeypatch.context() as patch, pytest.raises(stop):
        patch.setattr(_Leader, "step", interrupt)
        tx.sweep(small(), tmp_path, devices=1)
    assert rows(tmp_path) == []
    tx.sweep(small(), tmp_path, devices=1)
    run = tmp_path / "trials" / "001-seed0"
    assert [x["step"] for x in json.loads((run / "tx-run.json").read_text())["launches"]] == [0, 20]
    assert outcome(run) == outcome(trained) and len(rows(tmp_path)) == 1


def test_pruning_stops_a_trial_that_falls_behind(swept, tmp_path):
    copy = shutil.copytree(swept, tmp_path / "copy")
    tx.sweep(small(), copy, {RATE: [1e-9, 0.03]}, prune=True, devices=1)
    assert [row["state"] for row in rows(copy)[4:]] == ["pruned"] * 2 + ["complete"] * 2
    assert logged(copy / "trials" / "003-seed0")[-1]["step"] == 15


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--vary=model.dropuot=0.1", "Did you mean model.dropout"),
        ("--vary=model.dropout", "must name a setting"),
        ("--vary=model.dropout=0 --vary=model.dropout=0.1", "no other --vary"),
        ("--vary=model.dropout=0:0.5", "how many --trials"),
        ("--vary=model.dropout=0:0.5 --trials=5 --seeds=2", "multiple of 2"),
        ("--vary=train.seed=1,2 --seeds=2", "either as --seeds"),
        ("--seeds=0", "from 1 to"),
        ("--objective=test_bleu", "one of bleu, chrf, chrf++, ter, loss"),
        ("--space=absent.toml", "Cannot read --space"),
        ("--data.train=absent.tsv", "absent.tsv"),
        ("--vary=data.train=demo,absent.tsv", "absent.tsv"),
        ("--storage=mysql://me:secret@localhost/db", "takes postgresql://"),
        ("--storage=postgresql://me:top@secret@localhost/db", "%40"),
        ("postgresql://me:secret@localhost/db", "belongs to no flag"),
    ],
)
def test_a_mistake_stops_it_before_anything_is_written(flags, message, cli, tmp_path):
    status, _, messages = cli(
        "sweep", f"--workdir={tmp_path / 's'}", "--preset=demo", *flags.split()
    )
    assert status == 1 and message in messages and "secret" not in messages
    assert not any(tmp_path.iterdir())


def test_other_settings_another_objective_or_a_runs_folder_are_refused(swept, trained):
    before = files(swept / "trials"), rows(swept)
    with pytest.raises(tx.UserError, match="has train.steps=40, and cannot go on with 50"):
        tx.sweep(small({"train.steps": 50}), swept)
    with pytest.raises(tx.UserError, match="has objective=loss"):
        tx.sweep(small(), swept, objective="bleu")
    with pytest.raises(tx.UserError, match="corpus has changed"):
        tx.sweep(small({"data.train": "demo:valid"}), swept)
    with pytest.raises(tx.UserError, match="holds no sweep"):
        tx.sweep(small(), trained)
    with pytest.raises(tx.UserError, match="holds a sweep"):
        tx.load(swept)
    assert (files(swept / "trials"), rows(swept)) == before


def test_a_dry_run_lists_what_is_left_and_writes_nothing(swept, cli):
    before = files(swept)
    status, output, messages = cli("sweep", f"--workdir={swept}", "--seeds=3", "--dry_run")
    assert (status, output.count("complete"), output.count("waiting")) == (0, 4, 2)
    assert "to run: 2 of 6" in messages and files(swept) == before


def test_a_setting_that_is_no_longer_varied_is_named(swept, cli):
    messages = cli("sweep", f"--workdir={swept}", "--vary=model.heads=1", "--dry_run")[2]
    assert f"{RATE} is no longer varied. New trials have 0.02." in messages


def test_the_presets_value_of_a_varied_setting_need_not_fit(tmp_path, cli):
    flags = "--model.d_model=90", "--vary=model.heads=4,3,5", "--dry_run"
    assert cli("sweep", f"--workdir={tmp_path}", *flags)[1].count("waiting") == 3


def test_a_mistake_in_the_launch_fails_no_trial(tmp_path):
    with pytest.raises(tx.UserError, match="Ask for fewer"):
        tx.sweep(small(), tmp_path, seeds=3, devices=99)
    assert rows(tmp_path) == []
    assert "<b>0 of 3</b>trials complete" in tx.report(tmp_path).read_text("utf-8")


def test_it_ends_with_the_ranking_and_a_command(swept, cli):
    status, output, _ = cli("sweep", f"--workdir={swept}")
    header, first, second, *_, command = output.splitlines()
    assert status == 0 and "validation loss" in header
    assert (first.split()[:3], second.split()[:3]) == (["1", "001", "0.02"], ["2", "002", "0.0001"])
    assert command.split()[:2] == ["tx", "train"] and f"--{RATE}=0.02" in command
