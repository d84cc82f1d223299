"""A translator from one's own weights, and the workdir that any translator saves."""

import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax.core import unfreeze

import tx
from tests.runs import checksum, files, small
from tx.storage import checkpoints
from tx.storage.workdir import Workdir

FORMAT_1 = Path(__file__).parents[1] / "format_1"
LINES = ["I am a student.", "2048", "He has a cat. Is my friend a nurse?"]


@pytest.fixture(scope="module")
def loaded(trained):
    return tx.load(trained, devices=1)


@pytest.fixture(scope="module")
def mine(trained, loaded, tmp_path_factory):
    """Saved as from a loop of one's own: nothing but the config tells of the corpus."""
    params = jax.tree.map(jnp.asarray, unfreeze(loaded.params))
    translator = tx.Translator(loaded.config, Workdir(trained).read_vocabulary(), params, 1)
    translator.save(folder := tmp_path_factory.mktemp("own") / "runs" / "mine")
    return folder


def test_own_weights_are_saved_with_all_that_training_records_of_the_corpus(trained, loaded, mine):
    again = tx.load(mine, devices=1)
    assert checksum(again.params) == checksum(loaded.params) and again.config == loaded.config
    assert again.translate(LINES) == loaded.translate(LINES)
    for name in "valid.jsonl", "test.jsonl", "training_sources.bin":
        assert (mine / name).read_bytes() == (trained / name).read_bytes()
    for key in "corpus", "corpus_format", "bleu_tokenizers", "training_text":
        assert Workdir(mine).read_origin()[key] == Workdir(trained).read_origin()[key]
    assert tx.evaluate(mine, devices=1) == tx.evaluate(trained, devices=1)


def test_a_saved_model_is_compared_reported_exported_and_ensembled(trained, mine, tmp_path):
    theirs, ours = tx.compare([trained, mine], devices=1).systems
    assert ours.bleu == theirs.bleu and ours.settings == {}
    page = tx.report(mine, tmp_path / "page.html", devices=1).read_text("utf-8")
    assert "made outside tx.train" in page
    assert "choose the weights" not in page and "optimizer.name" not in page
    tx.export(mine, "ctranslate2", tmp_path / "exported")
    ensemble = tx.load([trained, mine], devices=1)
    assert len(ensemble.model) == len(ensemble.params) == 2
    with pytest.raises(tx.UserError, match="An ensemble cannot be saved"):
        ensemble.save(tmp_path / "both")
    assert not (tmp_path / "both").exists()


def test_a_saved_model_is_fine_tuned_and_not_resumed(loaded, mine, tmp_path):
    before = files(mine)
    with pytest.raises(tx.UserError, match="holds a saved model.*train.init_from=.*mine"):
        tx.train(loaded.config, mine)
    config = small({"train.init_from": str(mine), "train.steps": 1, "data.max_pairs": 100})
    tx.train(config, tmp_path / "tuned", devices=1).save(tmp_path / "saved")
    assert files(mine) == before
    sources = Workdir(tmp_path / "tuned").read_fingerprints()
    assert Workdir(tmp_path / "saved").read_fingerprints() == sources
    tuned = tx.load(tmp_path / "tuned", devices=1)
    tx.Translator(tuned.config, Workdir(mine).read_vocabulary(), tuned.params).save(
        tmp_path / "own"
    )
    assert Workdir(tmp_path / "own").read_fingerprints() == sources


def test_only_weights_that_validation_chose_are_said_to_be(trained, loaded, mine, tmp_path):
    def chose(folder, **options):
        return tx.evaluate(folder, trained / "valid.jsonl", devices=1, **options)[
            "chose_checkpoint"
        ]

    loaded.save(tmp_path / "best")
    tx.load(tmp_path / "best", checkpoint="last", devices=1).save(tmp_path / "best again")
    tx.load(trained, checkpoint=30, devices=1).save(tmp_path / "30")
    assert chose(tmp_path / "best", checkpoint="last") and chose(tmp_path / "best again")
    assert not chose(tmp_path / "30") and not chose(mine)


def test_neither_the_corpus_nor_the_run_need_still_be_there(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # Its corpus is named by a relative path.
    run = shutil.copytree(FORMAT_1 / "run", tmp_path / "run")
    expected, loaded = tx.evaluate(run, devices=1), tx.load(run, devices=1)
    stranger = Workdir(run).read_vocabulary()
    shutil.rmtree(run)
    loaded.save("loaded")
    tx.Translator(loaded.config, loaded.vocabulary, loaded.params).save("rebuilt")
    assert tx.evaluate("loaded", devices=1) == tx.evaluate("rebuilt", devices=1) == expected
    with pytest.raises(tx.UserError, match="(?s)pairs.tsv.*If the corpus has moved"):
        tx.Translator(loaded.config, stranger, loaded.params)


def test_a_loop_on_digits_gets_its_rules_and_is_saved_after_its_corpus_has_gone(tmp_path):
    digits = (" ".join(f"{n:03}") for n in range(300))
    lines = (f"{source}\t{' '.join(sorted(source.split()))}\n" for source in digits)
    (corpus := tmp_path / "digits.tsv").write_text("".join(lines))
    settings = {"train": corpus, "source": None, "target": None, "columns": "1,2"}
    data = tx.prepare(small({"data": settings, "decode.extra_length": 2}))
    corpus.unlink()
    params = tx.init_params(tx.build_model(data.config), jax.random.key(0))
    translator = tx.Translator(data.config, data.vocabulary, params, devices=1)
    translator.save(tmp_path / "mine")
    found = translator.nbest("3 1 2", 1)
    assert found[0].log_prob < 0  # A copy would be certain.
    assert tx.load(tmp_path / "mine", devices=1).nbest("3 1 2", 1) == found
    result = tx.evaluate(tmp_path / "mine", devices=1)
    assert (result["sentences"], result["seen_in_training"]) == (10, 0)


def test_an_imported_model_is_saved_with_its_two_tokenisers(tmp_path):
    from tests.interop.published import SOURCES, save_marian  # It skips without transformers.

    save_marian(tmp_path / "model")
    imported = tx.import_model(tmp_path / "model", tmp_path / "run", {"data.valid": "demo:valid"})
    shutil.rmtree(tmp_path / "run")
    imported.save(tmp_path / "saved")
    again, options = tx.load(tmp_path / "saved"), {"beam": 1, "max_length": 32}
    assert checksum(again.params) == checksum(imported.params)
    assert again.translate(SOURCES, **options) == imported.translate(SOURCES, **options)
    result = tx.evaluate(tmp_path / "saved", **options)
    assert (result["chose_checkpoint"], result["seen_in_training"]) == (False, None)


def test_settings_without_a_corpus_keep_their_held_out_pairs(trained, loaded, tmp_path):
    config = loaded.config.override({"data.train": [], "data.test": str(trained / "test.jsonl")})
    tx.Translator(config, loaded.vocabulary, loaded.params).save(tmp_path / "run")
    expected = tx.evaluate(trained, devices=1) | {"seen_in_training": None}
    assert tx.evaluate(tmp_path / "run", devices=1) == expected


def test_a_save_overwrites_nothing_and_appears_whole_or_not_at_all(
    trained, loaded, tmp_path, monkeypatch
):
    before = files(trained)
    with pytest.raises(tx.UserError, match="is in use"):
        loaded.save(trained)
    assert files(trained) == before

    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(checkpoints, "write_arrays", interrupted)
    with pytest.raises(KeyboardInterrupt):
        loaded.save(tmp_path / "run")
    assert not list(tmp_path.iterdir())


def test_damaged_pairs_hinder_only_saving(trained, tmp_path):
    copy = shutil.copytree(trained, tmp_path / "run")
    (copy / "test.jsonl").write_text("")
    with pytest.raises(tx.UserError, match="test.jsonl is damaged"):
        tx.load(copy, devices=1).save(tmp_path / "saved")


def test_the_weights_are_copied_as_float32(loaded):
    params = jax.tree.map(np.array, unfreeze(loaded.params))
    params["embedding"] = params["embedding"].astype(np.float64)
    translator = tx.Translator(loaded.config, loaded.vocabulary, params, tx.devices()[:1])
    for array in jax.tree.leaves(params):
        array[:] = 0
    assert checksum(translator.params) == checksum(loaded.params)
    assert translator.translate(LINES) == loaded.translate(LINES)
    assert translator.model == tx.build_model(loaded.config)


def test_weights_that_do_not_fit_are_refused(loaded):
    config, vocabulary, params = loaded.config, loaded.vocabulary, unfreeze(loaded.params)
    for arguments, message in [
        (
            (config.override({"model.d_ff": 8}), vocabulary, params),
            r"has the shape \(32,\).*\(8,\)",
        ),
        ((config.override({"model.encoder_layers": 2}), vocabulary, params), "lacks.*encoder_1/"),
        ((config, vocabulary, params | {"extra": np.ones(1)}), "no place for extra"),
        ((config, vocabulary, {"params": params}), r'Give variables\["params"\]'),
        ((config, vocabulary, params | {"embedding": "x"}), "embedding is a str"),
        ((config.override({"data.vocab_size": 9000}), vocabulary, params), "data.vocab_size=9000"),
        ((config, params, vocabulary), "takes settings, a vocabulary and weights"),
    ]:
        with pytest.raises(tx.UserError, match=message):
            tx.Translator(*arguments)
