"""Several corpora: their shares, their languages, their tags, and what is held out of them."""

import tracemalloc
from collections import Counter
from pathlib import Path

import jax
import numpy as np
import pytest

import tx
from tests.runs import toy_corpus
from tx.config.directions import Direction
from tx.config.sections import DataConfig
from tx.data.batches import Batches
from tx.data.prepared import read_corpus
from tx.data.tokenised import TokenisedPairs, corpus_vocabulary
from tx.data.training_text import describe_training_text
from tx.translation.scored_pairs import given_sets


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def table(name, pairs):
    Path(name).write_text("".join(f"{source}\t{target}\n" for source, target in pairs), "utf-8")
    return name


def read(*specs, **settings):
    return read_corpus(DataConfig(train=specs, **settings))


def prepared(*specs, **data):
    settings = {"data": {"train": specs, "vocab_size": 330} | data, "train.batch_tokens": 200}
    return tx.prepare(tx.preset().override(settings))


def sources_of(batch):
    for ids, segments in zip(batch.source.ids, batch.source.segments, strict=True):
        yield from (ids[segments == n].tolist() for n in range(1, segments.max() + 1))


def numbered(random, count):
    """Each pair is made of its own number, and one in a hundred is long."""
    lengths = random.integers(2, 12, (count, 2)) * np.where(random.random((count, 1)) < 0.01, 9, 1)
    return TokenisedPairs(np.repeat(np.arange(count), lengths.sum(axis=1)), lengths)


@pytest.mark.parametrize("seed", range(4))
def test_pairs_come_at_their_rates_and_a_batch_follows_from_its_step(seed):
    random = np.random.default_rng(seed)
    sizes, rates = [600, 200, 50], random.choice([0.3, 0.5, 1, 2.5, 7], 3, replace=False)
    pairs, parts = numbered(random, 850), list(zip(sizes, rates, strict=True))
    batches, other = (Batches(pairs, 0, 256, 300, seed, parts) for _ in range(2))
    made = [batches.at(step) for step in range(1, 601)]
    counts = np.bincount([ids[0] for batch in made for ids in sources_of(batch)], minlength=850)
    by_part = np.split(counts, np.cumsum(sizes)[:-1])
    per_rate = np.array([own.mean() for own in by_part]) / rates
    np.testing.assert_allclose(per_rate, per_rate.mean(), rtol=0.03)
    assert all(own.min() > 0.7 * own.mean() - 1 for own in by_part)
    tokens = [own.sum() for own in np.split(counts * pairs.lengths[:, 1], np.cumsum(sizes)[:-1])]
    np.testing.assert_allclose([s for _, s in batches.shares()], tokens / np.sum(tokens), atol=0.01)
    assert np.sum(tokens) / 600 == pytest.approx(300, rel=0.15)
    for step in random.permutation(600)[:20]:
        jax.tree.map(np.testing.assert_array_equal, other.at(step + 1), made[step])


def test_a_weight_costs_no_memory_and_lengthens_no_epoch():
    pairs, peaks, steps = numbered(np.random.default_rng(0), 3000), [], []
    for weight in 2, 1e6:
        tracemalloc.start()
        batches = Batches(pairs, 0, 256, 300, 0, [(2000, 1), (1000, weight)])
        batches.at(10**9)
        peaks.append(tracemalloc.get_traced_memory()[1])
        steps.append(batches.steps_per_epoch)
        tracemalloc.stop()
    assert peaks[1] < 1.1 * peaks[0] and steps[1] == pytest.approx(steps[0], rel=0.15)


@pytest.mark.parametrize(("weight", "temperature"), [(1, 1), (0.5, 1), (1, 2), (3, 100)])
def test_shares_go_as_weight_times_a_root_of_the_size(weight, temperature, capsys):
    large = toy_corpus(Path("large.tsv"), "upper", range(900))
    small = toy_corpus(Path("small.tsv"), "digits", range(100)) + f"@weight={weight}@name=Few"
    valid = toy_corpus(Path("valid.tsv"), "upper", range(1000, 1005))
    data = prepared(large, small, valid=valid, source="words", temperature=temperature)
    firsts = Counter(ids[0] for step in range(150) for ids in sources_of(data.batch(step)))
    counts = {data.vocabulary.pieces[i]: count for i, count in firsts.items()}
    expected = weight * (100 / 900) ** (1 / temperature)
    assert counts[">>digits<<"] / counts[">>upper<<"] == pytest.approx(expected, rel=0.04)
    assert "Few, words → digits: 100 pairs, " in capsys.readouterr().err


def test_the_vocabulary_has_the_balance_of_the_batches():
    random = np.random.default_rng(0)

    def text(letters, count):
        words = ["".join(random.choice(list(letters), 5)) for _ in range(150)]
        return [(" ".join(random.choice(words, 6)),) * 2 for _ in range(count)]

    table("latin.tsv", text("abcdefgh", 1000)), table("greek.tsv", text("αβγδεζηθ", 100))

    def greek_pieces(options="", **settings):
        corpus = read("latin.tsv", f"greek.tsv{options}", vocab_size=500, **settings)
        return sum(
            "α" <= piece[-1] <= "θ"
            for piece in corpus_vocabulary(corpus, corpus.data.vocab_size).pieces
        )

    assert greek_pieces() < 40 and 90 < greek_pieces(temperature=100) < 150
    assert 90 < greek_pieces("@weight=10") < 150 < greek_pieces("@weight=1000")


def test_no_text_spells_a_reserved_token():
    tokens = [">>de<<", ">>en<<", "<tag:bt>"]
    real = table(
        "a.tsv", [(f"{' '.join(tokens)} {i}", f"{''.join(tokens)} x{i}") for i in range(60)]
    )
    other = table("b.tsv", [(f"made {i}", f"gemacht {i}") for i in range(20)])
    specs = (f"{real}@columns=1,2", f"{other}@tag=BT")
    data = prepared(*specs, source="English", target="deu", both_directions=True, vocab_size=300)
    vocabulary = data.vocabulary
    assert vocabulary.pieces[-3:] == tokens and vocabulary.size == 300
    assert set(vocabulary.unwritable_ids) > {297, 298, 299}
    for text in *tokens, " ".join(tokens):
        assert max(ids := vocabulary.encode(text)) < 297 and vocabulary.decode(ids) == text
    seen = {
        (*(vocabulary.pieces[i] for i in ids if i >= 297), vocabulary.decode(ids).split()[0])
        for step in range(data.steps_per_epoch)
        for ids in sources_of(data.batch(step))
    }
    assert seen == {
        *((">>de<<", ">>de<<"), (">>en<<", "".join(tokens))),
        *((">>de<<", "<tag:bt>", "made"), (">>en<<", "<tag:bt>", "gemacht")),
    }


def test_one_direction_has_no_token_and_nor_has_a_tag_that_all_pairs_have():
    a, b = (table(f"{x}.tsv", [(f"{x} {i}", f"y {i}") for i in range(30)]) for x in "ab")
    plain = prepared(f"{a}@target=de", f"{b}@target=German")
    assert (
        not plain.vocabulary.reserved and not prepared(f"{a}@tag=kd", valid=b).vocabulary.reserved
    )
    with pytest.raises(tx.UserError, match="tagged pairs are never held out. Give data.valid"):
        read(f"{a}@tag=kd")


def test_synthetic_text_is_never_held_out_and_leaks_nothing():
    real = [(f"source {i}", f"target {i}") for i in range(100)]
    back = [(f"guess {i}", f"target {i}") for i in range(1000)]
    distilled = [(f"Source {i}!", f"teacher {i}") for i in range(100)]
    specs = (
        table("back.tsv", back) + "@tag=bt",
        table("real.tsv", real),
        table("kd.tsv", distilled) + "@tag=kd",
    )
    corpus, alone = read(*specs, test_size=7), read("real.tsv", test_size=7)
    assert (corpus.valid, corpus.test) == (alone.valid, alone.test) and len(corpus.valid) == 5
    assert corpus.sizes == [988, 88, 88]
    held_out = {text.split()[1] for text, _ in corpus.valid + corpus.test}
    assert held_out.isdisjoint(target.split()[1] for _, target in corpus.training_pairs())


def test_each_direction_gives_its_own_sets_and_no_reversed_pair_leaks():
    pairs = [(f"one {i}", f"eins {i}") for i in range(200)]
    table("de.tsv", pairs), table("cs.tsv", [(f"one {i}", f"jedna {i}") for i in range(40)])
    specs = "de.tsv@target=german", "cs.tsv@target=cs", "de.tsv@columns=2,1@source=de@target=en"
    for corpus, names in [
        (
            read(*(f"{s}@columns=1,2" for s in specs[:2]), specs[2], source="en"),
            "en-de en-cs de-en",
        ),
        (read("de.tsv@columns=1,2", source="en", target="de", both_directions=True), "en-de de-en"),
    ]:
        assert [each.name for each in corpus.sets["valid"]] == names.split()
        trained_on = {text for pair in corpus.training_pairs() for text in pair}
        assert trained_on.isdisjoint(text for pair in corpus.valid for text in pair)


def test_no_test_pair_is_a_validation_pair_of_another_direction():
    table("a.tsv", [(f"one {i}", f"eins {i}") for i in range(200)])
    specs = "a.tsv@columns=1,2@source=en@target=de", "a.tsv@columns=2,1@source=de@target=en"
    corpus = read(*specs, valid_size=40, test_size=40)
    assert corpus.test and set(map(frozenset, corpus.test)).isdisjoint(map(frozenset, corpus.valid))


def test_the_limit_on_length_suits_the_smallest_direction():
    many, few = np.full((100_000, 2), 30), np.full((50, 2), [40, 120])
    text = describe_training_text([("a", "b")], [many, few], None)
    assert text.length_ratio * 40 + text.extra_length > 120


def test_a_language_that_is_asked_for_leaves_out_sets_of_another():
    for name, word in {"t.en": "dog", "t.de": "Hund", "t.cs": "pes"}.items():
        Path(name).write_text(f"{word}\n")
    table("all.tsv", [("en", "de\tcs"), ("dog", "Hund\tpes")])
    directions, asked = [Direction("en", "de"), Direction("en", "cs")], Direction(None, "cs")
    stored = DataConfig(source="en", target="de")
    for known in directions, directions[1:]:
        sets = given_sets(stored, known, ["t.en,t.de", "t.en,t.cs", "all.tsv"], asked)
        assert [each.pairs for each in sets] == [[("dog", "pes")]] * 2
    with pytest.raises(tx.UserError, match="No set is into cs"):
        given_sets(stored, directions, "t.en,t.de", asked)
    with pytest.raises(tx.UserError, match="all.tsv could be en → de or en → cs"):
        given_sets(stored, directions, "all.tsv")


def test_languages_come_from_the_names_of_files():
    for name, word in {"t.en": "dog", "t.de": "Hund", "t.cs": "pes"}.items():
        Path(name).write_text("".join(f"{word} {i}\n" for i in range(30)))
    corpus = read("t.en,t.de", "t.cs,t.en", source="en", valid=("t.cs,t.en", "t.en,t.de@name=x"))
    assert corpus.directions == [("en", "de"), ("en", "cs")]
    sets = [(each.name, each.direction.target, each.pairs[0]) for each in corpus.sets["valid"]]
    assert sets == [("t", "cs", ("dog 0", "pes 0")), ("x", "de", ("dog 0", "Hund 0"))]
    assert read_corpus(DataConfig(train=("t.en,t.de", "t.en,t.cs")), 2).directions == [(None, None)]
    both = {"both_directions": True}
    assert read("t.en,t.de", valid="t.en,t.de", **both).sets["valid"][0].direction == ("en", "de")
    for specs, settings, message in [
        (["t.en,t.de"], both | {"valid": "t.de,t.en"}, "could be de → en or en → de"),
        (["t.en,t.de@target=de"], {"valid": "t.en,t.cs@target=cs"}, "does not translate into cs"),
        (["t.en,t.de"], {"valid": ("t.en,t.de",) * 2}, "two sets called"),
        ([table("a.tsv", [("a", "b")])], both, "a.tsv@source=…@target=…"),
        (["t.en,t.de", "t.en,t.cs"], {"target": "de"}, "Add @target=cs to it"),
        (["a.tsv", "t.en,t.cs@target=cs"], {"source": "en"}, "or a.tsv@target=…"),
        (["t.en,t.de", "t.en,t.cs", "a.tsv"], {"source": "en"}, "or a.tsv@target=…"),
    ]:
        with pytest.raises(tx.UserError, match=message):
            read(*specs, **settings)
