"""The decoder's tools on a real model, through the API and the commands."""

import json
import shutil

import jax
import numpy as np
import pytest
from sacrebleu.metrics import CHRF

import tx
from tests.runs import small
from tx.data.batches import one_per_row, teacher_forcing
from tx.data.joint_vocabulary import learn_vocabulary
from tx.storage.workdir import Workdir


def rewrite(path, **changes):
    """Changes a run as tx would, so that its checksums hold."""
    run = Workdir(path)
    parts = {split: run.read_pairs(split) for split in ("valid", "test")}
    parts |= {"config": run.read_config(), "origin": run.read_origin()}
    parts |= {"vocabulary": run.read_vocabulary(), "fingerprints": run.read_fingerprints()}
    run.write_run(**parts | changes)


@pytest.fixture(scope="module")
def translator(trained):
    return tx.load(trained, devices=1)


@pytest.fixture(scope="module")
def pairs(trained):
    return Workdir(trained).read_pairs("test")


@pytest.fixture(scope="module")
def sources(pairs):
    return [source for source, _ in pairs]


def test_a_list_is_ranked_begins_with_the_translation_and_agrees_with_score(translator, sources):
    *lists, blank = translator.nbest([*sources, " "], 4)
    assert blank == [] and [found[0].text for found in lists] == translator.translate(
        sources, beam=4
    )
    checked = 0
    for source, found in zip(sources, lists, strict=True):
        scores = [hypothesis.score for hypothesis in found]
        assert len({tuple(each.ids) for each in found}) == 4 and scores == sorted(scores)[::-1]
        log_probs = translator.score([source] * 4, [each.text for each in found])
        for each, log_prob in zip(found, log_probs, strict=True):
            assert each.score == pytest.approx(each.log_prob / ((6 + len(each.ids)) / 6) ** 0.6)
            if translator.vocabulary.encode_target([each.text])[0][:-1] == each.ids:
                assert log_prob == pytest.approx(each.log_prob, abs=1e-4)
                checked += 1
    assert checked >= len(sources)


def test_translate_writes_lists_as_json_lines(translator, trained, cli, tmp_path):
    (tmp_path / "in").write_text("I am a student.\n\n")
    flags = f"--workdir={trained}", f"--input={tmp_path / 'in'}", "--devices=1"
    first, blank = map(json.loads, cli("translate", *flags, "--decode.nbest=2")[1].splitlines())
    expected = [hypothesis._asdict() for hypothesis in translator.nbest("I am a student.")]
    assert [row | {"ids": x["ids"]} for row, x in zip(first, expected, strict=True)] == expected
    assert blank == []


@pytest.mark.parametrize("layout", ["aligned", "table"])
def test_score_keeps_blank_lines_and_agrees_with_the_loss(layout, trained, pairs, cli, tmp_path):
    rows = [("", "是"), *pairs[:3], ("", " "), *pairs[3:], ("No.", ""), ("", "")]
    for side, name in enumerate(["a.en", "a.zh"]):
        (tmp_path / name).write_text("".join(f"{row[side]}\n" for row in rows))
    table = [("My pairs", "2026"), ("", ""), ("en", "zh"), *rows]
    (tmp_path / "a.tsv").write_text("".join(f"{a}\t{b}\n" for a, b in table))
    spec = f"{tmp_path}/a.en,{tmp_path}/a.zh" if layout == "aligned" else tmp_path / "a.tsv"
    lines = cli("score", f"--workdir={trained}", f"--data.test={spec}", "--devices=1")[
        1
    ].splitlines()
    assert len(lines) == 14 and [i for i, line in enumerate(lines) if not line] == [0, 4, 12, 13]
    targets = Workdir(trained).read_vocabulary().encode_target([target for _, target in pairs])
    loss = -sum(map(float, filter(None, lines))) / sum(map(len, targets))
    assert loss == pytest.approx(tx.evaluate(trained, devices=1)["loss"], abs=1e-5)


def test_a_sample_follows_from_its_seed_and_sentence_alone(translator, trained, sources):
    samples = translator.translate(sources, sample=True)
    assert translator.translate(sources[3], sample=True) == samples[3]
    others = tx.load(trained, devices=2).translate(sources[::-1], sample=True, batch_size=2)
    assert others[::-1] == samples
    lists = translator.nbest(sources, 3, sample=True)
    assert [found[0].text for found in lists] == samples != [found[1].text for found in lists]
    assert translator.translate(sources, sample=True, top_k=1) == translator.translate(
        sources, beam=1
    )


def test_translations_begin_with_their_prefixes(translator, trained, sources, cli, tmp_path):
    prefixes = ["傘 x", "", "老师" * 40]
    found = translator.translate(sources[:3], prefixes)
    assert all(map(str.startswith, found, prefixes)) and found[1] == translator.translate(
        sources[1]
    )
    assert translator.translate(sources[:1], "傘 x") == found[:1]
    (tmp_path / "in").write_text("\n".join(sources[:3]))
    (tmp_path / "starts").write_text("\n".join(prefixes))
    flags = "translate", f"--workdir={trained}", f"--input={tmp_path / 'in'}", "--devices=1"
    assert cli(*flags, f"--prefixes={tmp_path / 'starts'}")[1].splitlines() == found
    (tmp_path / "starts").write_text("a\n")
    assert "has 1 lines, and --input has 3" in cli(*flags, f"--prefixes={tmp_path / 'starts'}")[2]


@pytest.mark.parametrize("sample", [False, True])
def test_minimum_bayes_risk_takes_the_candidate_nearest_to_all(sample, translator, sources):
    chosen = translator.translate(sources, mbr=4, sample=sample)
    for text, found in zip(chosen, translator.nbest(sources, 4, sample=sample), strict=True):
        texts = [each.text for each in found]
        sums = {a: sum(CHRF().sentence_score(a, [b]).score for b in texts) for a in texts}
        assert sums[text] == pytest.approx(max(sums.values()))


def test_an_ensemble_takes_the_mean_of_its_members_probabilities(trained, pairs, cli, tmp_path):
    lstm = tx.train(small({"model.arch": "lstm", "train.steps": 15}), tmp_path / "lstm", devices=1)
    both = tx.load([trained, tmp_path / "lstm"], devices=1)
    vocabulary, source = Workdir(trained).read_vocabulary(), pairs[0][0]
    best = both.nbest(source)[0]
    sides = vocabulary.encode_source([source]), [[*best.ids, vocabulary.end_id]]
    batch = teacher_forcing(*(one_per_row(ids, (1, len(ids[0]))) for ids in sides), 2)
    probabilities = []
    for member in tx.load(trained, devices=1), lstm:
        x, matrix = jax.jit(tx.build_model(member.config).apply)(
            {"params": member.params}, *batch[:2]
        )
        probabilities.append(
            np.take_along_axis(jax.nn.softmax(x @ matrix.T), batch[2][..., None], 2)
        )
    assert best.log_prob == pytest.approx(np.log(np.mean(probabilities, axis=0)).sum(), abs=1e-4)
    flags = f"--workdir={trained}", f"--workdir={tmp_path / 'lstm'}", "--devices=1", "--json"
    tokens = sum(map(len, vocabulary.encode_target([target for _, target in pairs])))
    loss = -sum(both.score(*zip(*pairs, strict=True))) / tokens
    assert json.loads(cli("evaluate", *flags)[1])["loss"] == pytest.approx(loss)


def test_members_must_have_held_out_the_pairs_that_they_are_scored_on(trained, tmp_path):
    other = shutil.copytree(trained, tmp_path / "other")
    origin = Workdir(other).read_origin()
    origin["corpus"]["test"] = origin["corpus"]["valid"]
    rewrite(other, origin=origin)
    with pytest.raises(tx.UserError, match="other holds out other pairs"):
        tx.evaluate([trained, other])


def test_a_stored_length_of_list_does_not_widen_the_beam(translator, trained, sources, tmp_path):
    other = shutil.copytree(trained, tmp_path / "other")
    rewrite(other, config=Workdir(other).read_config().override({"decode.nbest": 4}))
    greedy = translator.translate(sources, beam=1)
    assert tx.load(other, devices=1).translate(sources, beam=1) == greedy
    assert greedy != translator.translate(sources, beam=4)
    assert tx.evaluate(other, beam=1, devices=1) == tx.evaluate(trained, beam=1, devices=1)


def test_a_prefix_that_is_too_long_spares_the_output(trained, cli, tmp_path):
    for name in "input", "output":
        (tmp_path / name).write_text("I am.\n")
    files = (f"--{name}={tmp_path / name}" for name in ("input", "output"))
    too_long = "--decode.max_length=4", "--prefix=傘傘"
    assert "leaves no room" in cli("translate", f"--workdir={trained}", *files, *too_long)[2]
    assert (tmp_path / "output").read_text() == "I am.\n"


def test_members_must_share_their_vocabulary(trained, tmp_path):
    other = shutil.copytree(trained, tmp_path / "other")
    rewrite(other, vocabulary=learn_vocabulary(["a b"], 300))
    with pytest.raises(tx.UserError, match="different vocabularies"):
        tx.load([trained, other])


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda t: t.translate(["a", "b"], ["x"]), "Prefix 2 is missing"),
        (lambda t: t.translate(["a"], "x " * 300), "leaves no room"),
        (lambda t: t.score(["a"], ["x", "y"]), "Sentence 2 is missing"),
        (lambda t: t.translate(["a"], 5), "Give one prefix for each sentence"),
        (lambda t: t.score(["a"], "x"), "two lists"),
        (lambda t: t.nbest(["a"], 9, mbr=4), "more than the decode.mbr=4"),
        (lambda t: t.translate(["a"], sample=True, top_p=90), "at most 1"),
    ],
)
def test_mistakes_are_named(call, words, translator):
    with pytest.raises(tx.UserError, match=words):
        call(translator)


def test_a_setting_for_sampling_warns_where_there_is_none(translator):
    with pytest.warns(tx.TxWarning, match="decode.top_p has no effect without decode.sample"):
        translator.translate([], top_p=0.9)
    with pytest.warns(tx.TxWarning, match="decode.beam has no effect with decode.sample"):
        translator.translate([], beam=3, sample=True)
