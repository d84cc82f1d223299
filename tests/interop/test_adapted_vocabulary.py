"""A vocabulary that has grown or shrunk, in each family: in tx, in transformers, and back again."""

import random
import unicodedata

import numpy as np
import pytest

import tx
from tests.interop.published import (
    SOURCES,
    TARGETS,
    assert_same_ids_and_logits,
    loaded,
    save_many_to_many,
    save_marian,
    save_mt5,
    save_t5,
)
from tx.config.language_codes import code_for, new_code, related_codes
from tx.training.inherited_rows import ancestors

FAMILIES = {
    "t5": (save_t5, "Is he zh: "),
    "nllb": (lambda folder: save_many_to_many(folder, "nllb"), ""),
    "m2m": (lambda folder: save_many_to_many(folder, "m2m"), ""),
    "mt5": (save_mt5, ""),
    "marian": (save_marian, ""),
    "own": (None, ""),
}
ZH = {"data.source": "en", "data.target": "zh", "decode.max_length": 24}
SYLLABLES = ["ọ", "mọ", "ilé", "ẹ", "kọ", "ṣe", "wà", "ní", "bà", "gbé", "ke", "č", "řa", "kʰa²"]


def foreign_pairs(count, seed):
    draw = random.Random(0)
    words = ["".join(draw.choices(SYLLABLES, k=3)) for _ in range(40)]
    draw = random.Random(seed)
    return [(draw.choice(SOURCES[:6]), " ".join(draw.choices(words, k=4))) for _ in range(count)]


@pytest.fixture(scope="module")
def parent_of(tmp_path_factory, trained):
    folder = tmp_path_factory.mktemp("parents")
    for name, count, seed in ("train", 200, 1), ("valid", 5, 2):
        rows = (f"{source}\t{target}\n" for source, target in foreign_pairs(count, seed))
        (folder / f"{name}.tsv").write_text("".join(rows), "utf-8")

    def adapt(family, **data):
        parent = trained if family == "own" else folder / f"{family}-run"
        if not parent.exists():
            FAMILIES[family][0](folder / family)
            tx.import_model(str(folder / family), parent, ZH)
        files = {name: str(folder / f"{name}.tsv") for name in ("train", "valid")}
        data = files | {"source": "en", "target": "Bribri"} | data
        prepared = tx.prepare(tx.preset().override({"train.init_from": parent, "data": data}))
        parts = prepared.config, prepared.vocabulary, prepared.pretrained_params()
        return tx.load(parent, devices=1), tx.Translator(*parts, tx.devices()[:1])

    return adapt


def rows_of(translator, pieces):
    return translator.params["embedding"][[translator.vocabulary.pieces.index(x) for x in pieces]]


@pytest.mark.parametrize("family", FAMILIES)
def test_new_characters_can_be_written_and_other_text_keeps_its_ids(family, parent_of):
    old, new = parent_of(family, grow="characters")
    before, after = old.vocabulary, new.vocabulary
    targets = [target for _, target in foreign_pairs(30, 3)]
    assert after.decode(after.encode(targets, "target"), "target") == targets
    assert set("ọṣčř") <= set(after.pieces_beyond(before))
    assert after.pieces[: before.size] == before.pieces
    np.testing.assert_array_equal(new.params["embedding"][: before.size], old.params["embedding"])
    marks = int(before.is_many_to_many)
    for side, texts in ("source", SOURCES[6:-1]), ("target", TARGETS[:-1]):
        known = [x for x in texts if not set(x) & set(after.pieces_beyond(before))]
        rows = ([row[marks:] for row in each.encode(known, side)] for each in (before, after))
        assert known and next(rows) == next(rows)


@pytest.mark.parametrize("family", FAMILIES)
def test_subwords_shorten_a_badly_spelt_language(family, parent_of):
    targets = [target for _, target in foreign_pairs(30, 3)]
    spelt, grown = (parent_of(family, grow=way)[1].vocabulary for way in ("characters", "auto"))
    assert grown.decode(grown.encode(targets, "target"), "target") == targets
    few, many = (sum(map(len, each.encode(targets, "target"))) for each in (grown, spelt))
    assert few < 0.4 * many


@pytest.mark.parametrize("family", ["nllb", "own"])
def test_a_corpus_that_is_spelt_well_changes_nothing(family, parent_of):
    old, new = parent_of(family, train="demo:valid", valid="demo:test", target="zh")
    assert not [piece for piece in new.vocabulary.pieces_beyond(old.vocabulary) if len(piece) > 1]


def test_new_rows_start_from_the_rows_that_spelt_them(parent_of):
    old, new = parent_of("own")
    for piece in [x for x in new.vocabulary.pieces_beyond(old.vocabulary) if x[0] == "▁"][:20]:
        spelt = old.vocabulary.to_pieces(piece[1:], "target")[:-1]
        np.testing.assert_allclose(rows_of(new, [piece])[0], rows_of(old, spelt).mean(0), atol=1e-6)
    old, new = parent_of("t5")
    for letter in "čṣř":  # T5 has no bytes, and could not spell them at all.
        plain = unicodedata.normalize("NFD", letter)[0]
        np.testing.assert_array_equal(rows_of(new, [letter]), rows_of(old, [plain]))


def test_a_new_language_gets_a_token_that_starts_from_its_kin(parent_of):
    old, new = parent_of("nllb", train="demo:valid", valid="demo:test", target="zh")
    grown = old.vocabulary.with_language(new_code("sr-Latn", tuple(old.vocabulary.languages)))
    assert ancestors(grown, old.vocabulary) == {
        grown.pieces.index("srp_Latn"): [grown.pieces.index("srp_Cyrl")]
    }
    assert new.vocabulary.languages == old.vocabulary.languages
    assert parent_of("nllb")[1].vocabulary.to_pieces("", "target")[0] == "bzd_Latn"
    assert parent_of("m2m")[1].vocabulary.to_pieces("", "target")[0] == "__bzd__"
    for wrong in {"grow": "nothing"}, {"target": "Germn"}:
        with pytest.raises(tx.UserError, match="has no language"):
            parent_of("nllb", **wrong)


@pytest.mark.parametrize("family", FAMILIES)
def test_shrinking_keeps_the_corpus_its_rows_and_every_character(family, parent_of):
    (_, whole), (_, shrunk) = parent_of(family), parent_of(family, shrink=True)
    before, after = whole.vocabulary, shrunk.vocabulary
    assert after.size < before.size
    np.testing.assert_array_equal(shrunk.params["embedding"], rows_of(whole, after.pieces))
    sides = zip(*foreign_pairs(200, 1), strict=True)
    for side, texts, others in zip(("source", "target"), sides, (SOURCES, TARGETS), strict=True):
        assert after.to_pieces(texts, side) == before.to_pieces(texts, side)
        read = [each.decode(each.encode(others, side), side) for each in (before, after)]
        assert all(b == x for a, b, x in zip(*read, others, strict=True) if a == x)
    assert len(after.languages) == 2 * after.is_many_to_many


@pytest.mark.parametrize(
    ("family", "shrink"),
    [
        pytest.param(*case, marks=() if case == ("nllb", True) else pytest.mark.slow)
        for case in [(family, False) for family in FAMILIES] + [("nllb", True), ("t5", True)]
    ],
)
def test_transformers_takes_it_and_gives_it_back(family, shrink, parent_of, tmp_path):
    _, translator = parent_of(family, shrink=shrink)
    translator.save(tmp_path / "run")
    tx.export(tmp_path / "run", "transformers", tmp_path / "export")
    pairs = tuple(map(list, zip(*foreign_pairs(8, 3), strict=True)))
    (model, tokeniser), prefix = loaded(tmp_path / "export"), FAMILIES[family][1]
    assert_same_ids_and_logits(translator, model, tokeniser, prefix, pairs, within=1e-3)
    direction = ZH | {"data.target": translator.config.data.target}
    tx.import_model(str(tmp_path / "export"), tmp_path / "again", direction)
    again = tx.load(tmp_path / "again", devices=1)
    assert_same_ids_and_logits(again, model, tokeniser, prefix, pairs, within=1e-3)


def test_a_run_can_be_repeated_from_its_own_settings(parent_of):
    old, new = parent_of("t5", shrink=True)
    again = tx.prepare(new.config)
    assert (again.config, again.vocabulary) == (new.config, new.vocabulary)
    assert new.vocabulary.to_pieces("") == old.vocabulary.to_pieces("")


def test_subwords_leave_the_tasks_pieces_as_they_are(parent_of):
    _, new = parent_of("t5", grow="subwords")
    assert new.vocabulary.to_pieces("Is he zh:", "target") == new.vocabulary.to_pieces("")


def test_languages_that_would_be_mistaken_are_refused(parent_of, tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.tsv").write_text("".join(f"{name} {i}\tdom {i}\n" for i in range(9)))
    a, b = (str(tmp_path / f"{name}.tsv") for name in "ab")
    mistakes = {
        "cannot tell": {"train": [f"{a}@target=pt-BR", f"{b}@target=pt-PT"], "target": "pt-BR"},
        "another script": {"train": a, "target": "sr"},
    }
    codes = tuple(parent_of("nllb")[0].vocabulary.languages)
    for words, data in mistakes.items():
        with pytest.raises(tx.UserError, match=words):
            parent_of("nllb", valid=a, **data)
    assert new_code("Pashto", codes) is None and "pbt_Arab" in related_codes("ps", codes)
    for name in "rm-sursilv", "ca-valencia", "Bribri":
        assert code_for(name, (*codes, code := new_code(name, codes)), "data.target") == code
