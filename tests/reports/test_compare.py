import csv
import json
import shutil

import pytest

import tx
from tests.runs import small

RATE = "optimizer.learning_rate"


def trial(swept, point, seed):
    return swept / "trials" / f"00{point}-seed{seed}"


def test_the_figures_are_evaluates_and_only_settings_that_differ_are_shown(swept, cli):
    status, output, _ = cli("compare", swept, "--json", "--devices=1")
    result = json.loads(output)
    assert status == 0 and (result["split"], result["sentences"]) == ("test", 10)
    assert [system["settings"] for system in result["systems"]] == [{RATE: 0.02}, {RATE: 1e-4}]
    for point, system in enumerate(result["systems"], 1):
        runs = [tx.evaluate(trial(swept, point, seed), devices=1) for seed in (0, 1)]
        for name in "bleu", "chrf", "loss":
            a, b = (run[name] for run in runs)
            assert system[name]["mean"] == pytest.approx((a + b) / 2)
            assert system[name]["spread"] == pytest.approx(abs(a - b) / 2**0.5)
    assert result["signature"] == runs[0]["signature"]


def test_what_folders_stand_for(swept, trained):
    def seeds(*folders, **options):
        return [len(row.bleu.values) for row in tx.compare(folders, devices=1, **options).systems]

    a0, a1, b0, b1 = (trial(swept, point, seed) for point in (1, 2) for seed in (0, 1))
    assert seeds(b0, b1, swept) == [2, 2]
    assert seeds(trained, swept, all_points=True) == [1, 2, 2]
    assert seeds(a0, b0, a1, b1) == [2, 2]
    two_seeds = tx.compare([a0, a1], devices=1)
    assert [row.settings for row in two_seeds.systems] == [{"train.seed": 0}, {"train.seed": 1}]
    assert "One seed can't tell" in str(two_seeds)


def test_a_complete_trial_whose_last_checkpoint_is_gone_is_refused(swept, tmp_path):
    copy = shutil.copytree(swept, tmp_path / "copy")
    shutil.rmtree(trial(copy, 2, 1) / "checkpoints" / "40")
    with pytest.raises(tx.UserError, match="002-seed1 is not whole"):
        tx.compare([copy])


def test_each_format_keeps_a_folders_name_as_text(trained, tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(trained, name := "=1+1_5%|<b>")
    text, markdown, latex, table = (
        cli("compare", "--devices=1", name, trained, f"--format={style}")[1]
        for style in ("text", "Markdown", "latex", "csv")
    )
    assert f"scores the same BLEU as {name}. That is within the test set's noise" in text
    assert r"| =1+1\_5%\|&lt;b> |" in markdown and "<b>" not in markdown
    assert r"=1+1\_5\%\textbar{}" in latex and "%" not in latex.replace(r"\%", "")
    first, second = csv.DictReader(table.splitlines())
    assert (first["system"], second["p_sentences"], second["gain"]) == (f"'{name}", "1", "0")


def test_different_test_sets_are_refused_until_one_is_given(trained, tmp_path, cli):
    tx.train(small({"data.test_size": 0, "train.steps": 1}), tmp_path / "other", devices=1)
    status, output, messages = cli("compare", trained, tmp_path / "other")
    assert (status, output) == (1, "") and "different test sets" in messages
    (tmp_path / "test.tsv").write_text("I am a student.\t我是学生。\n", encoding="utf-8")
    assert (
        tx.compare([trained, tmp_path / "other"], tmp_path / "test.tsv", devices=1).sentences == 1
    )


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ([], "two runs or more"),
        (["absent"], "absent holds no run"),
        (["--format=xml"], "one of text"),
    ],
)
def test_mistakes(more, message, trained, cli):
    status, _, messages = cli("compare", trained, *more)
    assert status == 1 and message in messages
