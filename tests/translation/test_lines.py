"""All of each line is translated, and nothing that is not language is harmed by that."""

import itertools
import json
import random

import jax
import pytest

import tx
from tests.runs import small
from tx.storage.workdir import Workdir
from tx.translation.provenance import Provenance

SENTENCES = ["I am a student.", "Is my friend a nurse?", "He has two cats and three books."]
PARAGRAPH = " ".join(SENTENCES)


@pytest.fixture(scope="module")
def translator(trained):
    return tx.load(trained, devices=1)


def as_if_trained_on(translator, **text):
    provenance = Provenance({"training_text": text}, [], [], b"")
    parts = translator.config, translator.vocabulary, translator.params
    return tx.Translator(*parts, devices=1, provenance=provenance)


def test_a_paragraph_is_its_sentences_joined_as_chinese(translator):
    expected = "".join(translator.translate(SENTENCES))
    assert translator.translate([PARAGRAPH, "", PARAGRAPH]) == [expected, "", expected]
    whole = translator.translate(PARAGRAPH, split=False)
    assert whole == translator.attention(PARAGRAPH).translation != expected
    for sentences, by_default in (2, expected), (3, whole), (None, whole):
        other = as_if_trained_on(translator, sentences=sentences)
        assert other.translate(PARAGRAPH) == by_default
        assert other.translate(PARAGRAPH, split=True) == expected


def test_a_paragraphs_list_has_the_best_combinations(translator):
    ways = itertools.product(*translator.nbest(SENTENCES, 3))
    best = sorted(ways, key=lambda way: -sum(part.score for part in way))[:3]
    for found, way in zip(translator.nbest(PARAGRAPH, 3), best, strict=True):
        assert found.text == "".join(part.text for part in way)
        assert found.log_prob == pytest.approx(sum(part.log_prob for part in way))
        assert found.score == pytest.approx(sum(part.score for part in way) / 3)


def test_a_prefix_begins_a_paragraph_once(translator):
    first, second, third = SENTENCES
    assert translator.translate(PARAGRAPH, "猫") == "".join(
        translator.translate(SENTENCES, ["猫", "", ""])
    )
    assert translator.translate(PARAGRAPH, "猫。书") == "".join(
        translator.translate([first, second, third], ["猫。", "书", ""])
    )


@pytest.mark.parametrize("split", ["auto", "false"])
def test_a_long_sentence_is_translated_in_parts(translator, split):
    clauses = ["He has two cats and three books,"] * 2
    most = len(translator.vocabulary.encode_source(clauses)[0]) + 1
    parts = translator.translate(clauses, max_length=most)
    with pytest.warns(tx.TxWarning, match="Line 1: too long for decode.max_length"):
        whole = translator.translate(" ".join(clauses), max_length=most, split=split)
    assert whole == "".join(parts)


def test_a_long_pair_is_scored_whole_or_not_at_all(translator, trained, tmp_path):
    pair = PARAGRAPH, "我是学生。" * 3
    whole = translator.score(*pair)
    assert translator.score(*pair, max_length=4) == whole
    (test := tmp_path / "test.tsv").write_text("\t".join(pair) + "\n", encoding="utf-8")
    tokens = len(translator.vocabulary.encode_target([pair[1]])[0])
    loss = tx.evaluate(trained, test, max_length=24, devices=1)["loss"]
    assert loss == pytest.approx(-whole / tokens)
    with pytest.warns(tx.TxWarning, match="Line 2: no log-probability"):
        assert translator.score([pair[0], "a " * 5000], [pair[1]] * 2) == [whole, None]


def test_lines_without_words_are_copied_and_invisible_ones_are_blank(translator):
    copied = ["2048", "https://example.org/a?y=~2", "ann@example.org", "* * *", "10\u202f000 €"]
    assert translator.translate([*copied, "\u200b", "\u200f "]) == [*copied, "", ""]
    assert [(each.text, each.log_prob) for each in translator.nbest("2048", 3)] == [("2048", 0)]
    assert translator.translate(f"{SENTENCES[0]} {copied[1]}").endswith(copied[1])


@pytest.mark.filterwarnings("error::tx.TxWarning")
def test_translations_that_reach_the_limit_are_counted(translator):
    translator.translate(SENTENCES)
    told = r"2 translations reached the length limit, and may be cut short \(lines 1, 3\)"
    with pytest.warns(tx.TxWarning, match=told):
        translator.translate(["I", "", "He", "2048"], extra_length=0)


def test_the_weights_cannot_be_edited(translator):
    with pytest.raises(ValueError, match="read-only"):
        translator.params["embedding"][:] = 0
    with pytest.raises(ValueError, match="immutable"):
        translator.params["encoder_0"]["feed_forward"] = None
    with pytest.raises(AttributeError):
        translator.params = {}
    assert not any(leaf.flags.writeable for leaf in jax.tree.leaves(translator.params))


def test_digits_are_learnt_with_targets_far_longer_than_their_sources(tmp_path):
    """No line has a letter, and each target has over 60 subwords, with a no-break space."""
    draw, tail = random.Random(0), "".join(map(chr, range(0x4E00, 0x4E40))) + "\u00a0€"
    sources = [" ".join(draw.choices("0123456789", k=3)) for _ in range(300)]
    lines = (json.dumps([source, f"{min(source.split())} {tail}"]) + "\n" for source in sources)
    (corpus := tmp_path / "digits.jsonl").write_text("".join(lines))
    data = {"train": corpus, "source": None, "target": None, "vocab_size": 1, "test_size": 0}
    train = {"steps": 150, "eval_every": 150, "checkpoint_every": 150, "batch_tokens": 512}
    changes = {"data": data, "train": train, "model.dropout": 0, "decode.beam": 1}
    translator = tx.train(small(changes), tmp_path / "run", devices=1)
    valid = [source for source, _ in Workdir(tmp_path / "run").read_pairs("valid")]
    assert all(line.endswith(tail) for line in translator.translate(valid))
    assert tx.evaluate(tmp_path / "run", devices=1)["seen_in_training"] == 0
    vocabulary = Workdir(tmp_path / "run").read_vocabulary()  # Nothing is known of this one.
    own = tx.Translator(translator.config, vocabulary, translator.params, devices=1)
    assert own.translate(valid) == translator.translate(valid)
