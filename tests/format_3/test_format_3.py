"""`sweep` is the record of a half-done sweep of format 3. Never write it anew."""

import shutil
from pathlib import Path

import tx
from tests.sweeps.pretend import pretended
from tx.sweeps.folder import SweepFolder

HERE = Path(__file__).parent


def test_it_opens_without_its_metric_and_goes_on_with_it(tmp_path, registry):
    copy = shutil.copytree(HERE / "sweep", tmp_path / "sweep")
    ended, before = (copy / "results.csv").read_text(), SweepFolder(copy).results()
    assert [trial.state for trial in before.trials] == ["complete", "failed", "running"]
    assert "validation length" in tx.report(copy).read_text("utf-8")
    tx.register("metric", "length", lambda sources, translations, references: 0.0)
    config = before.config.override({"data.train": HERE.parent / "format_1" / "pairs.tsv"})
    with pretended() as taken:
        result = tx.sweep(config, copy)
    assert taken == ["003-seed0"] and result.trials[:2] == before.trials[:2]
    assert (copy / "results.csv").read_text().startswith(ended)
    assert list(SweepFolder(copy).read().curves["001-seed0"]) == [20]
