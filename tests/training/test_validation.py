import pytest

import tx
from tests.runs import logged, small
from tx.storage import checkpoints
from tx.storage.workdir import Workdir


def test_each_set_is_logged_and_their_mean_chooses(multilingual):
    lines = [line for line in logged(multilingual) if "valid_loss" in line]
    for line in lines:
        for name in "valid_loss", "valid_bleu", "valid_ter":
            assert line[name] == pytest.approx((line[f"{name}/upper"] + line[f"{name}/digits"]) / 2)
    assert len({line["valid_ter"] for line in lines}) == 3
    lowest = min(lines, key=lambda line: line["valid_ter"])
    assert checkpoints.newest(Workdir(multilingual)).best.step == lowest["step"]
    data = tx.load(multilingual).config.data
    options = {"checkpoint": "best", "beam": 1, "metrics": ["ter"], "devices": 1}
    for name, own in tx.evaluate(multilingual, data.valid, **options)["sets"].items():
        assert own["ter"] == pytest.approx(lowest[f"valid_ter/{name}"])


def test_a_plugins_metric_chooses_the_checkpoint(registry, tmp_path):
    scores = iter([1.0, 3.0, 2.0, 0.0])
    tx.register("metric", "staged", lambda sources, translations, references: next(scores))
    tx.train(small({"train.metric": "Staged"}), tmp_path, devices=1)
    progress = checkpoints.newest(Workdir(tmp_path))
    assert (progress.best.step, progress.choice) == (30, "best")
    assert [x["valid_staged"] for x in logged(tmp_path) if "valid_loss" in x] == [1, 3, 2]


def test_an_unknown_metric_is_refused_before_any_work(tmp_path):
    with pytest.raises(tx.UserError, match=r"train.metric must be one of bleu, chrf, chrf\+\+"):
        tx.train(small({"train.metric": "comet"}), tmp_path / "run")
    assert not (tmp_path / "run").exists()
