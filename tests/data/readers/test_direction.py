"""Names decide the direction, then scripts, then order, unless identification objects."""

import pytest

import tx
from tests.sentences import CHINESE, ENGLISH, GERMAN, PINYIN, RUSSIAN
from tx.errors import UserError


def pairs(sources, targets):
    return list(zip(sources, targets, strict=True))


@pytest.mark.parametrize(
    ("german", "english"),
    [
        ("train.de-en.de", "train.de-en.en"),
        ("train.tok.de.bpe", "train.tok.en.bpe"),
        ("de_train.txt", "en_train.txt"),
        ("dev-German.raw", "dev-English.raw"),
        ("news-deen-src.de.txt", "news-deen-ref.en.txt"),
        ("deu_Latn.dev", "eng_Latn.dev"),
        ("my.de_DE", "my.en_XX"),
        ("en-de_de", "en-de_en"),
        ("de/val.txt", "en/val.txt"),
        ("TRAIN.DE", "TRAIN.EN"),
        ("train.src", "train.en"),
    ],
)
def test_a_language_decides_wherever_it_stands_in_a_name(read_files, german, english):
    for files in {german: GERMAN, english: ENGLISH}, {english: ENGLISH, german: GERMAN}:
        assert read_files(files, "English", "de") == pairs(ENGLISH, GERMAN)


@pytest.mark.parametrize(
    "names",
    [
        "newstest.en-de.src,reference.txt",
        "en-de.src,tgt.txt",
        "src.txt,ref.de-en.txt",
        "en-de/src.txt,refs/src.txt",
        "data_en_de/src.txt,refs/ref.txt",
    ],
)
def test_a_pair_in_one_name_tells_nothing_of_its_side(read_files, names):
    for sides in (ENGLISH, GERMAN), (["dog"], ["Hund"]):
        files = dict(zip(names.split(","), sides, strict=True))
        assert read_files(files, "en", "de") == pairs(*sides)


def test_a_language_in_only_one_name_is_checked_and_told(read_files, capsys, tmp_path):
    files = {"to_de.txt": ENGLISH, "reference.txt": GERMAN}
    assert read_files(files, "en", "de") == pairs(ENGLISH, GERMAN)
    files = {f"{tmp_path}/Corpus.de-en.de": ["Hund"], f"{tmp_path}/reference.txt": ["dog"]}
    assert read_files(files, "en", "de") == [("dog", "Hund")]
    assert capsys.readouterr().err.count("the other way round") == 1


def test_bars_in_aligned_files_are_text_unless_both_are_tables(read_files):
    def joined(left, right):
        return [" ||| ".join(pair) for pair in pairs(left, right)]

    sources, targets = joined(ENGLISH[::-1], ENGLISH), joined(GERMAN[::-1], GERMAN)
    assert read_files({"a.src": sources, "a.tgt": targets}) == pairs(sources, targets)
    for other in GERMAN, CHINESE:
        with pytest.raises(UserError, match="as tables do"):
            read_files({"a.1": joined(ENGLISH, other), "a.2": joined(ENGLISH, other)})


WORDS = pairs(
    ["dog", "cat", "house", "tree", "water", "bread", "book", "street", "apple", "milk", "chair"],
    [
        "Hund",
        "Katze",
        "Haus",
        "Baum",
        "Wasser",
        "Brot",
        "Buch",
        "Straße",
        "Apfel",
        "Milch",
        "Stuhl",
    ],
)


@pytest.mark.parametrize(
    "name", ["de-en.tsv", "deu-eng.txt", "german_english_vocab.txt", "deu.txt"]
)
def test_short_rows_are_identified_together(read_files, name):
    for rows in WORDS, WORDS * 100 + pairs(ENGLISH, GERMAN):
        assert read_files({name: rows}, "en", "de") == rows
        with pytest.raises(UserError, match="other way round.*data.columns=2,1"):
            read_files({name: rows}, "de", "en")


def test_a_name_decides_where_the_text_cannot_and_that_is_said(read_files, capsys, tmp_path):
    assert read_files({f"{tmp_path}/de-en.tsv": [("Hund", "dog")]}, "en", "de") == [("dog", "Hund")]
    assert "named for de, then en" in capsys.readouterr().err


def test_regions_tell_two_files_of_one_language_apart(read_files):
    files = {"a.pt_pt": ["o comboio"], "a.pt_br": ["o trem"]}
    assert read_files(files, "pt-BR", "pt-PT") == [("o trem", "o comboio")]


@pytest.mark.parametrize("name", ["news.de-en.tsv", "deu_to_eng.txt", "German-English.tsv"])
def test_the_name_of_a_table_decides(read_files, name):
    assert read_files({name: pairs(GERMAN, ENGLISH)}, "en", "de") == pairs(ENGLISH, GERMAN)


def test_the_text_of_a_table_overrules_its_name(read_files):
    assert read_files({"zh-en.tsv": pairs(ENGLISH, CHINESE)}, "en", "zh") == pairs(ENGLISH, CHINESE)
    assert read_files({"de-en.tsv": pairs(ENGLISH, GERMAN)}, "en", "de") == pairs(ENGLISH, GERMAN)
    with pytest.raises(UserError, match="data.columns=2,1"):
        read_files({"de-en.tsv": pairs(ENGLISH, GERMAN)}, "de", "en")


@pytest.mark.parametrize(
    ("source", "target", "sources", "targets"),
    [
        ("zh", "en", CHINESE, ENGLISH),
        ("en", "ru", ENGLISH, RUSSIAN),
        ("Russian", "cmn", RUSSIAN, CHINESE),
        (None, "en", CHINESE, ENGLISH),
        ("zh", None, CHINESE, ENGLISH),
        ("zh", "en", CHINESE[:1], ENGLISH[:1]),
        ("vi", "zh", ["Tôi là sinh viên."], ["我是学生。"]),
        ("mn", "zh", ["ᠰᠠᠶᠢᠨ ᠤᠤ"], ["你好"]),
        ("zh", "zh-Latn", CHINESE, PINYIN),
    ],
)
@pytest.mark.filterwarnings("error::tx.TxWarning")
def test_scripts_turn_a_corpus_round_and_that_is_said_once(
    read_files, capsys, tmp_path, source, target, sources, targets
):
    right, backwards = pairs(sources, targets), pairs(targets, sources)
    assert read_files({f"{tmp_path}/a.tsv": right}, source, target) == right
    assert not capsys.readouterr().err
    for files in (
        {f"{tmp_path}/a.tsv": backwards},
        {f"{tmp_path}/b.tsv": [("source", "target"), *backwards]},
        {f"{tmp_path}/a.src": targets, f"{tmp_path}/a.tgt": sources},
    ):
        assert read_files(files, source, target) == read_files(files, source, target) == right
        assert capsys.readouterr().err.count("the other way round") == 1


def test_given_columns_are_obeyed_with_a_warning(read_files, tmp_path):
    rows = pairs(ENGLISH, CHINESE)
    with pytest.warns(tx.TxWarning, match="data.columns=2,1"):
        assert read_files({f"{tmp_path}/a.tsv": rows}, "zh", "en", columns="1,2") == rows


def test_identification_alone_only_refuses(read_files):
    with pytest.raises(UserError, match="other way round.*give a.2,a.1"):
        read_files({"a.1": GERMAN, "a.2": ENGLISH}, "en", "de")
    with pytest.raises(UserError, match="other way round.*data.columns=2,1"):
        read_files({"a.tsv": pairs(GERMAN, ENGLISH)}, "en", "ay")
    with pytest.raises(UserError, match="target side is not in fr; it reads as de"):
        read_files({"a.tsv": pairs(ENGLISH, GERMAN)}, "en", "fr")
    named = {"a.en": ENGLISH, "a.fr": GERMAN}
    assert read_files(named, "en", "fr") == pairs(ENGLISH, GERMAN)


QUIET = {
    "unknown to the identifier": ("en", "ay", ENGLISH, GERMAN),
    "short": ("en", "de", GERMAN[:2], ENGLISH[:2]),
    "both directions": ("en", "de", GERMAN + ENGLISH, ENGLISH + GERMAN),
    "both directions, two scripts": ("en", "zh", CHINESE + ENGLISH, ENGLISH + CHINESE),
    "romanised": ("zh", "en", PINYIN, ENGLISH),
    "from romanised": ("zh", None, PINYIN, CHINESE),
    "into romanised": ("zh", "zh", CHINESE, PINYIN),
    "one language": ("en", "en", ENGLISH, ENGLISH[::-1]),
}


@pytest.mark.parametrize("case", QUIET)
@pytest.mark.filterwarnings("error::tx.TxWarning")
def test_order_decides_where_the_text_cannot_tell(read_files, capsys, case):
    source, target, sources, targets = QUIET[case]
    assert read_files({"a.tsv": pairs(sources, targets)}, source, target) == pairs(sources, targets)
    assert not capsys.readouterr().err
