"""Sweeps that are ranked by a plug-in's metric."""

import csv
import json
import shutil

import pytest

import tx
from tests.runs import files, small
from tx.config import registry as parts
from tx.sweeps.folder import SweepFolder

PLUGIN = """
import tx

def brevity(sources, translations, references, per: float = 1.0):
    assert len(sources) == len(translations) == len(references)
    return -sum(map(len, translations)) / per

tx.register("metric", "brevity", brevity)
"""


@pytest.fixture
def plugin(tmp_path, registry):
    (file := tmp_path / "brevity.py").write_text(PLUGIN)
    tx.load_plugin(file)
    return file


@pytest.fixture
def folder(swept, tmp_path):
    """A new sweep whose trials are trained already, so that it only has to score them."""
    shutil.copytree(swept / "trials", tmp_path / "sweep" / "trials")
    (tmp_path / "sweep" / "sweep.journal").touch()
    return tmp_path / "sweep"


def characters(run):
    sources = [json.loads(line)[0] for line in (run / "valid.jsonl").read_bytes().splitlines()]
    return sum(map(len, tx.load(run, devices=1).translate(sources)))


@pytest.mark.parametrize("workers", [None, pytest.param(1, marks=pytest.mark.slow)])
def test_a_metric_ranks_and_is_stored_and_shown(workers, plugin, folder, capsys):
    vary = {"optimizer.learning_rate": [0.02, 1e-4]}
    options = {"objective": "brevity", "prune": True, "devices": 1, "workers": workers}
    result = tx.sweep(small(), folder, vary, **options)
    assert "Pruning goes by greedy BLEU" in capsys.readouterr().err
    expected = [-characters(folder / "trials" / trial.name) for trial in result.trials]
    assert len(set(expected)) == 2
    assert [point.mean for point in result.points] == sorted(expected, reverse=True)
    with (folder / "results.csv").open() as file:
        assert [float(row["valid_brevity"]) for row in csv.DictReader(file)] == expected
    assert tx.sweep(small(), folder).trials == result.trials

    del parts._ADDED["metric", "brevity"]
    for text in str(SweepFolder(folder).results()), tx.report(folder).read_text("utf-8"):
        assert "validation brevity" in text and f"{max(expected):.4f}" in text
    before = files(folder)
    with pytest.raises(tx.UserError, match="not 'brevity'.*tx.load_plugin"):
        tx.sweep(small(), folder, seeds=2)
    assert files(folder) == before


def test_a_metric_that_fails_can_be_mended_without_training_again(folder, registry):
    tx.register("metric", "mine", lambda sources, translations, references: float("nan"))
    with pytest.raises(tx.UserError, match="No trial is complete.*mine"):
        tx.sweep(small(), folder, objective="mine", devices=1)
    before = files(folder / "trials")
    tx.register("metric", "mine", lambda sources, translations, references: len(sources))
    assert tx.sweep(small(), folder, devices=1, retry_failed=True).points[0].mean == 12
    assert files(folder / "trials") == before


def test_a_metric_gets_its_settings_and_varying_one_is_warned_of(plugin, tmp_path):
    config = small({"custom.per": 1e9, "train.steps": 1})
    result = tx.sweep(config, tmp_path / "a", objective="brevity", devices=1)
    assert result.points[0].mean == -characters(tmp_path / "a" / "trials" / "001-seed0") / 1e9
    with pytest.warns(tx.TxWarning, match="custom.per changes what validation measures"):
        tx.sweep(small(), tmp_path / "b", {"custom.per": [1, 2]}, objective="brevity", dry_run=True)


@pytest.mark.parametrize("name", ["loss", "split"])
def test_a_name_that_means_something_else_is_refused_at_once(name, tmp_path, registry):
    tx.register("metric", name, lambda sources, translations, references: 1.0)
    with pytest.raises(tx.UserError, match=f"cannot be called {name}"):
        tx.sweep(small(), tmp_path, objective=name)
    assert not any(tmp_path.iterdir())


def test_workers_need_the_metrics_file(tmp_path, registry):
    tx.register("metric", "mine", lambda sources, translations, references: 1.0)
    with pytest.raises(tx.UserError, match="Workers cannot see mine"):
        tx.sweep(small(), tmp_path, objective="mine", workers=1)
    assert not any(tmp_path.iterdir())
