import itertools
import os
import subprocess
import sys

import numpy as np
import pytest

from tx.config.sections import DataConfig
from tx.data.fingerprints import Sources
from tx.data.prepared import read_corpus
from tx.data.text import clean
from tx.data.tokenised import corpus_vocabulary, tokenise
from tx.errors import UserError

PAIRS = [(f"{'Ss'[i % 2]}ource {i % 150}", f"target {i}") for i in range(400)]


@pytest.fixture
def table(tmp_path):
    path = tmp_path / "pairs.tsv"
    path.write_text("".join(f"{source}\t{target}\n" for source, target in PAIRS))
    return path


def corpus_of(table, **settings):
    return read_corpus(DataConfig(train=(str(table),), **settings))


@pytest.mark.parametrize("seed", range(3))
def test_no_source_is_in_two_splits_and_no_pair_is_lost(table, seed):
    corpus = corpus_of(table, valid_size=30, test_size=20, seed=seed)
    splits = list(corpus.training_pairs()), corpus.valid, corpus.test
    assert sorted(sum(splits, [])) == sorted(PAIRS)
    assert sum(len({source.lower() for source, _ in split}) for split in splits) == 150
    assert len(corpus.valid) in (29, 30) and len(corpus.test) in (19, 20)
    assert corpus.overlaps == {"valid": 0, "test": 0}


def write(path, pairs):
    path.write_text("".join(f"{source}\t{target}\n" for source, target in pairs))
    return path


def test_held_out_pairs_are_distinct_and_no_spelling_of_their_sources_is_trained_on(tmp_path):
    spellings = "Say it {} times.", "say it {} times", "Say it  {} times !", "“Say it, {} times”"
    pairs = [(form.format(i), f"Sag es {i}") for i in range(200) for form in spellings]
    corpus = corpus_of(write(tmp_path / "a.tsv", pairs * 3), test_size=20)
    splits = list(corpus.training_pairs()), corpus.valid, corpus.test
    assert [len(split) for split in splits] == [3 * 740, 40, 20]
    assert len({*corpus.valid, *corpus.test}) == 60
    assert sum(len({target for _, target in split}) for split in splits) == 200
    assert corpus.dropped["train"] == {"repeat of a held-out pair": 120}


@pytest.mark.parametrize("alphabet", ["12 ", "()[]", "x+-()"])
def test_spaces_and_punctuation_count_where_the_sources_are_no_language(alphabet, tmp_path):
    sources = {clean("".join(each)) for each in itertools.product(alphabet, repeat=5)} - {""}
    table = write(tmp_path / "a.tsv", [(source, source[::-1]) for source in sorted(sources)])
    corpus = corpus_of(table, valid_size=20, columns="1,2")
    assert len(corpus.valid) == 20 and corpus.overlaps["valid"] == 0
    assert len(set(corpus.fingerprints)) == len(sources) - 20


@pytest.mark.parametrize(
    ("known", "other"),
    [
        ("sort 3 -5 7", "sort 3 5 -7"),
        ("sort 1 23", "sort 12 3"),
        ("12x+34", "12x-34"),
        ("not p3 & q7", "not p3 | q7"),
        ("What is 12 + 3?", "What is 12 - 3?"),
    ],
)
def test_formulas_with_words_in_them_differ_by_their_signs(known, other):
    seen = Sources([known, other]).among(Sources([known]).fingerprints)
    assert seen.tolist() == [True, False]


def test_a_corpus_without_repeats_is_split_as_in_format_1(table):
    data = DataConfig(train=(str(table),), test_size=10)
    assert read_corpus(data).contents == read_corpus(data, 1).contents


def test_subsets_are_nested_and_share_their_held_out_pairs(table):
    few, more = (corpus_of(table, max_pairs=n, test_size=n // 10) for n in (50, 120))
    assert len(set(few.training_pairs())) == 50 and few.valid == more.valid
    few, more = (corpus_of(table, max_pairs=n) for n in (50, 120))
    assert set(few.training_pairs()) < set(more.training_pairs())


def test_given_held_out_sources_that_are_trained_on_are_counted(table, tmp_path):
    (valid := tmp_path / "valid.tsv").write_text("source 7\tother words\nnew words\tother words\n")
    assert corpus_of(table, valid=str(valid)).overlaps["valid"] == 1


def test_holding_out_everything_is_refused(table):
    with pytest.raises(UserError, match="data.valid_size"):
        corpus_of(table, valid_size=400)


def test_a_corpus_is_tokenised_once_wherever_it_lies(table, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("TX_CACHE", str(tmp_path / "cache"))
    corpus = corpus_of(table)
    vocabulary = corpus_vocabulary(corpus, corpus.data.vocab_size)
    pairs = tokenise(corpus, vocabulary)
    rows = np.split(pairs.ids, np.cumsum(pairs.lengths)[:-1])
    texts = [vocabulary.decode_target(row.tolist()) for row in rows]
    assert list(zip(texts[::2], texts[1::2], strict=True)) == list(corpus.training_pairs())
    assert "Tokenising" in capsys.readouterr().err

    moved = corpus_of(table.rename(tmp_path / "moved.txt"))
    assert isinstance(
        tokenise(moved, corpus_vocabulary(moved, moved.data.vocab_size)).ids, np.memmap
    )
    assert capsys.readouterr().err == ""


def test_a_cache_that_was_cut_short_is_made_again(table, tmp_path, monkeypatch):
    monkeypatch.setenv("TX_CACHE", str(tmp_path / "cache"))
    corpus = corpus_of(table)
    whole = tokenise(corpus, corpus_vocabulary(corpus, corpus.data.vocab_size)).lengths
    (path,) = tmp_path.glob("cache/corpora/*/lengths")
    os.truncate(path, 80)
    np.testing.assert_array_equal(
        tokenise(corpus, corpus_vocabulary(corpus, corpus.data.vocab_size)).lengths, whole
    )


def test_a_file_that_changes_between_the_passes_is_refused(table):
    parsed, corpus = corpus_of(table), corpus_of(table)
    table.write_text(table.read_text().replace("target 7", "target x"))
    assert sorted([*parsed.training_pairs(), *parsed.valid]) == sorted(PAIRS)  # It has a copy.
    with pytest.raises(UserError, match="changed while it was read"):
        list(corpus.training_pairs())


def test_processes_that_start_together_share_one_preparation(table, tmp_path):
    program = f"""
import sys
from tx.config.sections import DataConfig
from tx.data.prepared import *
from tx.data.tokenised import *
corpus = read_corpus(DataConfig(train=({str(table)!r},)))
print(flush=True), sys.stdin.read()
print(tokenise(corpus, corpus_vocabulary(corpus, corpus.data.vocab_size)).ids.sum())
"""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    env = os.environ | {"TX_CACHE": str(tmp_path / "cache")}
    racers = [subprocess.Popen([sys.executable, "-c", program], env=env, **pipes) for _ in range(3)]
    for racer in racers:
        racer.stdout.readline()
    for racer in racers:
        racer.stdin.close()
    assert len({int(racer.stdout.read()) for racer in racers}) == 1
    messages = b"".join(racer.stderr.read() for racer in racers)
    assert messages.count(b"Tokenising") == messages.count(b"Learning") == 1
