import json
import shlex
import shutil

import pytest

import tx
from tests.runs import SMALL, checksum, files, logged, outcome
from tx.config.command import train_command
from tx.config.presets import LORA
from tx.storage.workdir import Workdir
from tx.training.recipe import Parent, fitted_fine_tuning

OTHER_CORPUS = {"data.train": "demo:valid", "data.valid_size": 6, "train.precision": "float32"}
SHORT = {"steps": 8, "batch_tokens": 256, "eval_every": 4, "checkpoint_every": 4, "log_every": 1}


def fail_at_validation(event):
    return {"figure": 1 / 0} if "valid_loss" in event.metrics else None


def fine_tuning(source, changes=None):
    config = tx.preset().override(OTHER_CORPUS | {"train": SHORT, "train.init_from": source})
    return config.override(changes or {})


def test_it_keeps_the_model_starts_afresh_and_stands_alone(trained, tmp_path):
    source = shutil.copytree(trained, tmp_path / "source")
    before, first = files(source), tx.load(source, devices=1)
    tuned = tx.train(fine_tuning(source, {"train.freeze": "encoder"}), tmp_path / "run", devices=1)
    assert files(source) == before
    shutil.rmtree(source)
    assert tuned.config.model == first.config.model and tuned.config.decode == first.config.decode
    assert tuned.config.data.target == "zh" and tuned.config.optimizer.name == "adamw"
    vocabularies = (Workdir(run).read_vocabulary().checksum for run in (trained, tmp_path / "run"))
    assert len(set(vocabularies)) == 1
    for part, is_kept in ("encoder_0", True), ("decoder_0", False):
        assert (checksum(tuned.params[part]) == checksum(first.params[part])) == is_kept
    start = logged(tmp_path / "run")[0]
    assert start["step"] == 1 and start["learning_rate"] == pytest.approx(3e-4)  # A small model's.
    assert start["loss"] < logged(trained)[0]["loss"] - 1
    assert tx.evaluate(tmp_path / "run", devices=1)["sentences"] == 6


def test_it_resumes_to_the_very_bits_when_the_source_is_gone(trained, tmp_path):
    config = fine_tuning(shutil.copytree(trained, tmp_path / "source"))
    tx.train(config, tmp_path / "whole", devices=1)
    with pytest.raises(ZeroDivisionError):
        tx.train(config, tmp_path / "broken", devices=1, callbacks=[fail_at_validation])
    shutil.rmtree(tmp_path / "source")
    tx.train(config, tmp_path / "broken", devices=1)
    assert outcome(tmp_path / "broken") == outcome(tmp_path / "whole")
    # Values that are the preset's, and not the source's, count when they are given.
    again = tx.train(config.override({"decode.beam": 5}), tmp_path / "whole", devices=1)
    assert again.config.decode.beam == 5
    with pytest.raises(tx.UserError, match="This run has model.d_model=16"):
        tx.train(config.override({"model.d_model": 128}), tmp_path / "whole", devices=1)


def test_a_varied_value_that_is_the_presets_is_not_the_sources(trained, tmp_path):
    sweep = tx.sweep(fine_tuning(trained), tmp_path, {"decode.beam": [5]}, devices=1)
    assert Workdir(tmp_path / "trials" / "001-seed0").read_config().decode.beam == 5
    assert "--decode.beam=5" in sweep.command


def test_a_given_setting_beats_the_recipe_in_either_order():
    given, source = {"optimizer.learning_rate": 0.005, "train.steps": 7}, {"train.init_from": "a"}
    one, other = (
        tx.Request.from_preset().override(a).override(b).config
        for a, b in ((given, source), (source, given))
    )
    assert one == other and (one.optimizer.learning_rate, one.train.steps) == (0.005, 7)
    assert one.optimizer.warmup_steps == 10 and one.train.epochs is None


OWN, MARIAN, T5, MT5 = map(Parent, (2e6, 77e6, 60e6, 300e6), (False, False, True, True))


@pytest.mark.parametrize(
    ("parent", "gains_subwords", "given", "expected"),
    [
        (OWN, False, {}, (3e-3, 10, 1024)),
        (OWN, False, {"optimizer.learning_rate": 3e-4, "train.epochs": 3}, (3e-4, 3, 1024)),
        (OWN, False, {"train.steps": 5}, (3e-3, None, 1024)),
        (OWN, True, {"train.lora": 4}, (LORA["optimizer.learning_rate"], 10, 1024)),
        (MARIAN, False, {}, (3e-4, 3, 1024)),
        (MARIAN, True, {}, (3e-3, 3, 512)),
        (MARIAN, True, {"train.batch_tokens": 1024}, (3e-3, 3, 1024)),
        (T5, False, {}, (1e-3, 3, 1024)),
        (T5, False, {"train.lora": 4}, (5e-3, 3, 512)),
        (T5, False, {"train.lora": 4, "optimizer.learning_rate": 0.1}, (0.1, 3, 512)),
        (MARIAN, False, {"train.lora": 4}, (3e-3, 3, 1024)),
        (MT5, True, {}, (3e-4, 3, 1024)),
    ],
)
def test_the_recipe_follows_the_model_unless_given(parent, gains_subwords, given, expected):
    asked = tx.preset().override({"train.init_from": "a"} | given)
    config = asked.override(fitted_fine_tuning(asked, parent, gains_subwords))
    train = config.train
    assert (config.optimizer.learning_rate, train.epochs, train.batch_tokens) == expected


def test_a_sweep_keeps_apart_a_rate_that_is_given_and_one_that_is_fitted(trained, tmp_path):
    request = tx.Request.from_preset().override(OTHER_CORPUS | {"train.init_from": trained})
    assert "learning_rate" not in train_command(request, tmp_path)
    vary = {"optimizer.learning_rate": [3e-4]}
    (trial,) = tx.sweep(request, tmp_path, vary, dry_run=True).trials
    assert trial.settings == {"optimizer.learning_rate": 3e-4}
    assert "learning_rate=0.0003" in train_command(request.override(trial.settings), tmp_path)


def test_a_sweep_over_sources_keeps_a_rate_that_is_the_presets(trained, tmp_path, cli):
    vary = {"train.init_from": [str(trained)], "optimizer.learning_rate": [0.005, 1e-7]}
    sweep = tx.sweep(fine_tuning(None), tmp_path, vary, objective="loss", devices=1)
    runs = sorted((tmp_path / "trials").iterdir())
    assert [Workdir(run).read_config().optimizer.learning_rate for run in runs] == [0.005, 1e-7]
    resolved = json.loads(cli("config", "--json", *shlex.split(sweep.command)[3:])[1])["config"]
    assert resolved["optimizer"] == Workdir(runs[0]).read_config().to_dict()["optimizer"]
    assert resolved["model"]["d_model"] == SMALL["model.d_model"]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"model.d_model": 128}, "has model.d_model=16, and fine-tuning keeps its shape"),
        ({"data.vocab_size": 9000}, "Leave out data.vocab_size=9000"),
        ({"train.init_from": "nowhere"}, "train.init_from=nowhere holds no model"),
        ({"model.word_vectors": "word2vec"}, "brings its own embeddings"),
    ],
)
def test_mistakes_stop_it_before_anything_is_written(changes, words, trained, tmp_path):
    with pytest.raises(tx.UserError, match=words):
        tx.train(fine_tuning(trained, changes), tmp_path / "run", devices=1)
    assert not any(tmp_path.iterdir())


def test_a_misspelt_source_stops_a_sweep(tmp_path):
    with pytest.raises(tx.UserError, match="nowhere holds no model"):
        tx.sweep(fine_tuning(None), tmp_path / "sweep", {"train.init_from": ["nowhere"]})
