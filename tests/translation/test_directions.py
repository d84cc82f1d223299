"""One model for several directions."""

import jax
import numpy as np
import pytest
import sentencepiece

import tx
from tests.runs import LANGUAGES, in_two_directions, outcome, small, toy_corpus

SOURCES = ["one two three four", "five five zero one"]


def is_in(language, lines):
    letters = set("".join(lines)) - {" "}
    return bool(letters) and all(
        c.isdigit() if language == "digits" else c.isupper() for c in letters
    )


def test_every_call_takes_the_direction_and_none_guesses(multilingual):
    translator = tx.load(multilingual, devices=1)
    assert translator.directions == [("words", "upper"), ("words", "digits")]
    for target, other in zip(LANGUAGES, reversed(LANGUAGES), strict=True):
        lines = translator.translate(SOURCES, source="Words", target=target.title())
        directed = translator.with_direction(target=target)
        assert is_in(target, lines) and directed.translate(SOURCES, source="words") == lines
        assert translator.nbest(SOURCES[0], 2, target=target)[0].text == lines[0]
        right, wrong = (translator.score(SOURCES, lines, target=x) for x in (target, other))
        assert np.greater(right, wrong).all() and directed.score(SOURCES, lines) == right
        assert directed.attention(SOURCES[0]).source[0] == f">>{target}<<"
        assert directed.vocabulary.to_pieces(SOURCES[0])[0] == f">>{target}<<"
        assert is_in(target, translator.translate([f">>{other}<< {SOURCES[0]}"], target=target))
    for call in (
        translator.translate,
        translator.nbest,
        translator.hidden_states,
        translator.attention,
    ):
        with pytest.raises(tx.UserError, match="direction"):
            call(SOURCES[0])


def test_the_commands_too(multilingual, trained, tmp_path, cli):
    (tmp_path / "in").write_text(SOURCES[0])
    (tmp_path / "pairs.tsv").write_text(f"{SOURCES[0]}\t1 2 3 4\n")
    for name, *flags in [
        ("translate", f"--input={tmp_path}/in"),
        ("score", f"--data.test={tmp_path}/pairs.tsv"),
        ("evaluate", f"--data.test={tmp_path}/pairs.tsv"),
        ("attention", f"--text={SOURCES[0]}", f"--output={tmp_path}/heads.html"),
    ]:
        command = name, f"--workdir={multilingual}", "--devices=1", *flags
        status, output, messages = cli(*command)
        assert (status, output) == (1, "") and "words → digits" in messages, name
        status, output, _ = cli(*command, "--data.target=digits")
        assert status == 0 and (name in ("score", "evaluate") or is_in("digits", output.split()))
    status, _, messages = cli(
        "translate", f"--workdir={trained}", f"--input={tmp_path}/in", "--data.target=de"
    )
    assert status == 1 and "does not translate into de. It has en → zh" in messages


def test_an_export_has_its_direction_built_in(multilingual, tmp_path, cli):
    ctranslate2 = pytest.importorskip("ctranslate2")
    for target in LANGUAGES:
        command = (
            "export",
            f"--workdir={multilingual}",
            "--format=ctranslate2",
            f"--output={tmp_path / target}",
        )
        assert "several directions" in cli(*command)[2] and not (tmp_path / target).exists()
        assert cli(*command, f"--data.target={target}")[0] == 0
        pieces = sentencepiece.SentencePieceProcessor(f"{tmp_path}/{target}/sentencepiece.model")
        engine = ctranslate2.Translator(str(tmp_path / target), compute_type="float32")
        ours = tx.load(multilingual, devices=1).nbest(SOURCES, 1, beam=1, target=target)
        found = engine.translate_batch(pieces.encode(SOURCES, out_type=str), beam_size=1)
        assert [pieces.decode(x.hypotheses[0]) for x in found] == [x[0].text for x in ours]


def test_it_is_saved_and_joins_an_ensemble(multilingual, tmp_path):
    translator = tx.load(multilingual, devices=1)
    tx.Translator(translator.config, translator.vocabulary, translator.params, 1).save(
        tmp_path / "copy"
    )
    ensemble = tx.load([multilingual, tmp_path / "copy"], devices=1)
    assert ensemble.directions == translator.directions
    ours, theirs = (x.score(SOURCES[0], "1 2 3 4", target="digits") for x in (ensemble, translator))
    assert ours == pytest.approx(theirs, abs=1e-4)


def test_fine_tuning_keeps_the_tokens_and_adds_those_that_it_lacks(multilingual, tmp_path):
    real = toy_corpus(tmp_path / "real.tsv", "digits", range(100))
    settings = {"train": {"init_from": multilingual, "steps": 1}, "optimizer.learning_rate": 0}
    base = tx.preset().override(settings | {"data.valid_size": 4, "train.precision": "float32"})
    with pytest.raises(tx.UserError, match="several languages .digits, upper, words"):
        tx.train(base.override({"data.train": str(tmp_path / "real.tsv")}), tmp_path / "run")
    tagged = toy_corpus(tmp_path / "made.tsv", "digits", range(100, 200)) + "@tag=bt"
    child = tx.train(base.override({"data.train": [real, tagged]}), tmp_path / "run", devices=1)
    parent = tx.load(multilingual, devices=1)
    assert child.vocabulary.pieces == [*parent.vocabulary.pieces, "<tag:bt>"]
    assert child.directions == [("words", "digits")]
    assert child.translate(SOURCES, beam=2) == parent.translate(SOURCES, target="digits")
    jax.tree.map(
        lambda a, b: np.testing.assert_array_equal(a[: len(b)], b), child.params, parent.params
    )


@pytest.mark.slow
def test_a_model_of_one_direction_is_fine_tuned_for_both(trained, tmp_path):
    settings = {"train.init_from": trained, "data.both_directions": True, "train.steps": 60}
    child = tx.train(
        small(settings | {"data.vocab_size": tx.load(trained).vocabulary.size}), tmp_path, devices=1
    )
    assert child.vocabulary.pieces[-2:] == [">>en<<", ">>zh<<"]
    assert child.translate("我是学生。", target="en").isascii()
    assert not child.translate("I am a student.", target="zh").isascii()
    assert list(tx.evaluate(tmp_path, devices=1)["sets"]) == ["en-zh", "zh-en"]


@pytest.mark.slow
def test_a_weighted_mixture_resumes_exactly_and_only_with_its_options(tmp_path):
    config = in_two_directions(tmp_path, {"train.steps": 30, "train.eval_every": 12})
    first, second = config.data.train
    config = config.override({"data.train": [first, f"{second}@weight=0.4"]})
    tx.train(config, tmp_path / "whole", devices=1)
    stop = [lambda event: event.stop() if event.step == 12 else None]
    tx.train(config, tmp_path / "broken", devices=1, callbacks=stop)
    with pytest.raises(tx.UserError, match="weight 0.4.*now give .*weight 3.0"):
        other = config.override({"data.train": [first, f"{second}@weight=3"]})
        tx.train(other, tmp_path / "broken", devices=1)
    tx.train(config, tmp_path / "broken", devices=1)
    assert outcome(tmp_path / "broken") == outcome(tmp_path / "whole")


@pytest.mark.slow
def test_a_sweep_ranks_by_the_mean_of_the_metric_that_training_goes_by(tmp_path):
    vary = {"optimizer.learning_rate": [1e-4, 0.02]}
    result = tx.sweep(in_two_directions(tmp_path), tmp_path / "sweep", vary, devices=1, prune=True)
    best, worst = result.points
    assert result.objective == "ter" and best.name == "002" and best.mean < worst.mean
    valid = result.config.data.valid
    scores = tx.evaluate(tmp_path / "sweep/trials/002-seed0", valid, metrics=["ter"], devices=1)
    assert best.mean == pytest.approx(scores["ter"])
    assert result.command.count("--data.valid=") == 2
    assert tx.report(tmp_path / "sweep", tmp_path / "c.pdf").read_bytes().startswith(b"%PDF")
