"""A corpus is parsed once, and what the cache remembers of it never hides a change."""

import dataclasses
import errno
import json
import os
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pytest

import tx
from tx.config.sections import DataConfig
from tx.data import batches, memo, prepared, tokenised, training_text
from tx.data.corpus import read_pairs
from tx.data.prepared import read_corpus
from tx.data.readers import direction
from tx.runtime.cache import checksum
from tx.runtime.messages import silenced
from tx.storage.workdir import Workdir
from tx.training.preparation import prepare_run

PAIRS = [(f"Dog {i} runs{' far' * (i % 7)}.", f"Hündin {i} läuft.") for i in range(300)]
PUBLISHED = Path(__file__).parent / "published_inputs"


@pytest.fixture(autouse=True)
def parses(tmp_path, monkeypatch):
    """Counts how often a SPEC is parsed, in a folder with two tables and an empty cache."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TX_CACHE", str(tmp_path / "cache"))
    Path("a.tsv").write_text("".join(f"{s}\t{t}\n" for s, t in [*PAIRS, ("alone", "")]), "utf-8")
    Path("b.tsv").write_text("A cat runs.\tEine Katze läuft.\n", "utf-8")
    monkeypatch.setattr(prepared, "read_pairs", counted := mock.Mock(wraps=read_pairs))
    return counted


def findings(corpus):
    fields = (field.name for field in dataclasses.fields(corpus) if field.name != "text")
    values = (getattr(corpus, name) for name in fields)
    return repr([(x.dtype, x.tolist()) if isinstance(x, np.ndarray) else x for x in values])


def read(spec="a.tsv", corpus_format=2, **settings):
    return read_corpus(DataConfig(train=(spec,), **settings), corpus_format)


def settings(**more):
    return tx.preset("tiny").override({"data.train": "a.tsv", "data.vocab_size": 400} | more)


def test_the_first_launch_parses_and_packs_once_and_the_second_not_at_all(parses, monkeypatch):
    monkeypatch.setattr(batches, "_SLOW_TO_PACK", 0)
    monkeypatch.setattr(training_text, "_SLOW_TO_JUDGE", 0)
    monkeypatch.setattr(batches, "plan_rows", packs := mock.Mock(wraps=batches.plan_rows))
    config = settings(**{"data.test_size": 5, "train.batch_tokens": 200})
    first, second = (prepare_run(config, Workdir("none")) for _ in range(2))
    assert parses.call_count == packs.call_count == len([*Path().glob("cache/samples/*/")]) == 1
    assert findings(first.corpus) == findings(second.corpus)
    assert (first.origin, first.fingerprints) == (second.origin, second.fingerprints)
    for step in 1, 2, 50:
        jax.tree.map(np.testing.assert_array_equal, first.batches.at(step), second.batches.at(step))
    for change in {"train.batch_tokens": 400}, {"data.max_length": 12}, {"data.vocab_size": 300}:
        packs.reset_mock()
        prepare_run(config.override(change), Workdir("none"))
        assert packs.called, change


@pytest.mark.parametrize(
    "spec", ["demo", "de-en.txt.zip", "memory.tmx", "packed.en.xz,packed.de.xz", "array.json"]
)
def test_each_kind_of_spec_is_remembered(spec, parses):
    shutil.copytree(PUBLISHED, ".", dirs_exist_ok=True)
    languages = {"source": "en"} if spec == "demo" else {"source": "en", "target": "de"}
    assert findings(read(spec, **languages)) == findings(read(spec, **languages))
    assert parses.call_count == 1


@pytest.mark.parametrize(("name", "split"), [("a.tsv", "train"), ("b.tsv", "valid")])
def test_a_change_that_keeps_the_size_and_the_times_is_seen(name, split):
    before, status = read(valid="b.tsv"), Path(name).stat()
    Path(name).write_bytes(Path(name).read_bytes().replace(b"runs", b"naps", 1))
    os.utime(name, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert read(valid="b.tsv").contents[split] != before.contents[split]


def test_a_file_that_changes_while_it_is_parsed_is_not_remembered(parses):
    original = Path("a.tsv").read_bytes()

    def change_afterwards(*arguments):
        yield from read_pairs(*arguments)
        Path("a.tsv").write_bytes(original.replace(b"Dog 0 ", b"Cat 0 "))

    parses.side_effect = change_afterwards
    assert read().first_pair == PAIRS[0]
    parses.side_effect = None
    assert read().first_pair[0] == "Cat 0 runs."


@pytest.mark.parametrize(
    "change",
    [
        {"corpus_format": 1},
        {"spec": "./a.tsv"},
        {"valid": "b.tsv"},
        {"test": "b.tsv"},
        {"columns": "2,1"},
        {"encoding": "latin-1"},
        {"source": "x1"},
        {"target": "x2"},
        {"max_pairs": 9},
        {"valid_size": 9},
        {"test_size": 9},
        {"seed": 9},
    ],
    ids=json.dumps,
)
def test_other_settings_read_anew(change, parses):
    read()
    parses.reset_mock()
    read(vocab_size=9, max_length=9)
    assert not parses.called
    read(**change)
    assert parses.called


def test_other_code_or_libraries_read_anew(parses, monkeypatch):
    assert checksum(Path(direction.__file__)) in memo._CODE
    read()
    monkeypatch.setattr(memo, "_CODE", [*memo._CODE[1:], "mended"])
    read()
    monkeypatch.setitem(memo._versions(), "regex", "newer")
    read()
    assert parses.call_count == 3


def test_a_later_launch_says_what_a_silent_first_one_found(parses, monkeypatch, capsys):
    Path("c.tsv").write_text("id\tde\ten\n" + "".join(f"1\t{t}\t{s}\n" for s, t in PAIRS), "utf-8")
    monkeypatch.setattr(direction, "_told", set())
    against = {"source": "en", "target": "de", "columns": "de,en"}
    with silenced():
        read("c.tsv"), read("c.tsv", **against)
    assert not capsys.readouterr().err
    read("c.tsv")
    assert "Reading" in capsys.readouterr().err
    with pytest.warns(tx.TxWarning, match="against the languages given"):
        read("c.tsv", **against)
    assert parses.call_count == 2


@pytest.mark.parametrize("name", ["values.json", "trained_on.npy"])
def test_a_damaged_memo_is_made_again(name, parses):
    whole = findings(read())
    (path,) = Path("cache/readings").glob(f"*/{name}")
    path.write_bytes(path.read_bytes()[:-1] + b"7")
    with pytest.warns(tx.TxWarning, match="is damaged, and is made again"):
        assert findings(read()) == whole
    assert findings(read()) == whole and parses.call_count == 2


@pytest.mark.parametrize("fault", ["unwritable", "full"])
def test_a_cache_that_takes_nothing_only_costs_time(fault, monkeypatch):
    whole = read()
    shutil.rmtree("cache")
    if fault == "unwritable":
        Path("cache").touch()
    else:
        file = mock.Mock(**{"write.side_effect": [None, OSError(errno.ENOSPC, "No space")]})
        monkeypatch.setattr(tempfile, "TemporaryFile", lambda dir: file)
    corpus = read()
    assert findings(corpus) == findings(whole)
    assert list(corpus.training_pairs()) == [pair for pair in PAIRS if pair not in whole.valid]


def test_the_shapes_are_guessed_only_before_long_tokenising(monkeypatch):
    config, guesses = settings(**{"train.batch_tokens": 100}), []
    prepare_run(config, Workdir("none"), on_shapes=lambda *guess: guesses.append(guess))
    assert not guesses
    shutil.rmtree("cache")
    monkeypatch.setattr(tokenised, "_PREVIEW_PAIRS", 55)
    for _ in range(2):
        run = prepare_run(config, Workdir("none"), on_shapes=lambda *guess: guesses.append(guess))
    ((guessed, vocabulary, (batch,)),) = guesses
    assert guessed.data == run.config.data and vocabulary == run.vocabulary
    assert jax.tree.map(jax.typeof, batch) == jax.tree.map(jax.typeof, run.batches.at(1))
