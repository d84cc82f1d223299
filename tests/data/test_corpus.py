"""SPECs, aligned files, and the files in inputs/, which are as users bring them."""

import gzip
import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tx.config.sections import DataConfig
from tx.data.corpus import is_tokenised, languages, read_pairs, stated_languages
from tx.errors import UserError

INPUTS = Path(__file__).parent / "inputs"
CASES = json.loads((INPUTS / "cases.json").read_text("utf-8"))
PUBLISHED = INPUTS.with_name("published_inputs")
PUBLISHED_CASES = json.loads((PUBLISHED / "cases.json").read_text("utf-8"))
CLEAN = [tuple(pair) for pair in CASES[0]["pairs"]]


@pytest.fixture(autouse=True)
def in_inputs(monkeypatch):
    monkeypatch.chdir(INPUTS)


def read(*specs, **settings):
    return list(read_pairs(specs, DataConfig(**settings)))


@pytest.mark.parametrize("case", CASES + PUBLISHED_CASES, ids=lambda case: case["name"])
def test_case(case, monkeypatch):
    monkeypatch.chdir(INPUTS if case in CASES else PUBLISHED)
    settings = dict(flag.removeprefix("--data.").split("=") for flag in case["flags"])
    spec = settings.pop("train")
    if "pairs" in case:
        assert read(spec, **settings) == [tuple(pair) for pair in case["pairs"]]
    else:
        with pytest.raises(UserError) as refusal:
            read(spec, **settings)
        assert all(name.removeprefix("--") in str(refusal.value) for name in case["error_names"])
        assert str(refusal.value).count("\n") <= 1


def test_corpora_are_joined_in_order_and_drops_counted():
    counts = Counter()
    specs = ["one-side-blank.en,one-side-blank.zh", "credit.txt", "demo:test"]
    pairs = list(read_pairs(specs, DataConfig(), counts))
    assert pairs[:6] == CLEAN * 2
    assert len(pairs) == 206
    assert counts == {"blank side": 2}


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("absent.tsv", r"no file absent.tsv\.$"),
        ("clean.en,absent.zh", "no file absent.zh"),
        ("x" * 5000, "no file xxx"),
        ("multi30K:test", "Did you mean the built-in corpus multi30k:test"),
        ("multi30k_tok", "Did you mean the built-in corpus multi30k-tok"),
        ("demo:dev", "no split dev"),
        ("demo,credit.txt", "its own data.train"),
        (".", "is a folder"),
        ("clean.en", "give both aligned files: clean.en,OTHER"),
        ("clean.en,", "neither one table nor two"),
        ("clean.en,clean.zh,joined.en", "neither one table nor two"),
        ("header.tsv,quotes.tsv", "its own data.train"),
        ("tfds:", "tfds:NAME/CONFIG:SPLIT"),
    ],
    ids=lambda value: value[:30],
)
def test_every_spec_is_checked_before_the_first_pair(spec, message):
    with pytest.raises(UserError, match=message):
        read_pairs(["credit.txt", spec], DataConfig())


def test_an_empty_corpus_is_refused_among_others():
    with pytest.raises(UserError, match="empty.tsv has no pair"):
        read("credit.txt", "empty.tsv")


def test_two_tables_are_not_taken_for_aligned_files():
    with pytest.raises(UserError, match="its own data.train"):
        read("credit.txt,credit.txt")


def test_the_names_of_aligned_files_settle_the_direction():
    backwards = [pair[::-1] for pair in CLEAN]
    assert read("clean.zh,clean.en") == backwards
    assert read("clean.zh,clean.en", source="en", target="zh") == CLEAN
    assert read("clean.en,clean.zh", target="en") == backwards
    assert read("clean.en,clean.zh", source="fr", target="de") == CLEAN


def test_gzip_a_home_folder_and_blank_last_lines(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "a.gz").write_bytes(gzip.compress(Path("clean.en").read_bytes() + b"\r\n\n"))
    assert read("~/a.gz, clean.zh") == CLEAN


def test_a_blank_line_in_one_file_alone_does_not_shift_the_rest(tmp_path):
    (tmp_path / "gap").write_bytes(b"\n" + Path("clean.zh").read_bytes())
    with pytest.raises(UserError, match="clean.en has 3 lines, but .*gap has 4"):
        read(f"clean.en,{tmp_path}/gap")


def test_a_comma_in_the_name_of_a_table(tmp_path):
    (tmp_path / "en,zh.TSV").write_bytes(Path("credit.txt").read_bytes())
    assert read(f"{tmp_path}/en,zh.TSV") == CLEAN


def test_built_in_corpora_have_two_directions_and_no_other_language():
    assert read("demo") == read("demo:train", source="EN", target="zh")
    assert read("demo:test", source="zh")[0] == ("我是学生。", "I am a student.")
    assert read("demo:test", target="en") == read("demo:test", source="zh")
    for wrong in ({"target": "de"}, {"source": "en", "target": "en"}):
        with pytest.raises(UserError, match="between en and zh.*data.target"):
            read("demo", **wrong)


def test_what_is_known_of_a_spec_without_reading_it():
    specs = ["demo:valid", "multi30k", "multi30k-tok:test", "multi30k-tok.tsv"]
    assert list(map(languages, specs)) == [("en", "zh"), ("en", "de"), ("en", "de"), None]
    assert list(map(is_tokenised, specs)) == [False, False, True, False]


def test_heavy_libraries_load_only_on_use():
    heavy = {
        "jax",
        "langcodes",
        "translate",
        "pyarrow",
        "python_calamine",
        "tensorflow_datasets",
        "lxml",
        "py3langid",
    }
    code = f"import sys, tx.data.corpus; assert not {heavy} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=INPUTS.parents[2])


def test_tatoeba(shared_data):
    pairs = read(str(shared_data / "tatoeba/cmn.txt"), source="en", target="zh")
    assert (len(pairs), pairs[0]) == (26_388, ("Hi.", "嗨。"))
    for languages_given in {"source": "zh", "target": "en"}, {"source": "zh"}, {"target": "en"}:
        turned = read_pairs([str(shared_data / "tatoeba/cmn.txt")], DataConfig(**languages_given))
        assert next(turned) == ("嗨。", "Hi.")


@pytest.mark.filterwarnings("error::tx.TxWarning")
def test_guarani_without_names_is_read_quietly(shared_data, tmp_path, capsys):
    for split in "train", "dev":
        for name, code in ("a", "es"), ("b", "gn"):
            (tmp_path / f"{split}.{name}").symlink_to(shared_data / f"guarani/{split}.{code}")
        a, b = tmp_path / f"{split}.a", tmp_path / f"{split}.b"
        forward = next(read_pairs([f"{a},{b}"], DataConfig(source="es", target="gn")))
        assert next(read_pairs([f"{b},{a}"], DataConfig(source="gn", target="es"))) == forward[::-1]
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("demo:test", ("en", "zh")),
        ("eng_Latn.devtest,deu_Latn.devtest", ("en", "de")),
        ("train.de.tok,train.en.tok", ("de", "en")),
        ("toy-src.en.sgm,toy-ref.de.sgm", ("en", "de")),
        ("tags.txt", ("de", "en")),
        ("codes.tsv", ("en", "zu")),
        ("named.tsv", ("zh", "en")),
        ("lines.json", ("en", "de")),
        ("aligner.en-de", ("en", "de")),
        ("de-en.txt.zip", ("de", "en")),
        ("memory.tmx", ("en", "de")),
        ("strings.xlf", ("en", "de")),
        ("toy.xml", ("en", "de")),
        ("ids.tsv", None),
        ("de.po", None),
        ("absent.tsv", None),
    ],
)
def test_the_languages_that_files_state(spec, expected, monkeypatch):
    monkeypatch.chdir(PUBLISHED)
    for given in {}, {"source": "fr", "target": "ha"}, {"source": "de", "target": "en"}:
        assert stated_languages(spec, DataConfig(**given)) == expected
    if expected:
        assert read(spec) == read(spec, source=expected[0], target=expected[1])


def test_only_targets_keep_their_no_break_spaces(tmp_path):
    (tmp_path / "a.fr").write_text("10\u202f000\xa0€\n", "utf-8")
    (tmp_path / "a.de").write_text("10\xa0000\xa0Euro\n", "utf-8")
    spec = f"{tmp_path}/a.fr,{tmp_path}/a.de"
    assert read(spec, source="de") == [("10 000 Euro", "10\u202f000\xa0€")]
    assert read(spec, source="fr") == [("10 000 €", "10\xa0000\xa0Euro")]


def test_an_index_column_is_not_taken_for_a_language(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("id,english,translation\n1,One dog.,Satu anjing.\n")
    assert read(str(path), source="en", target="id") == [("One dog.", "Satu anjing.")]
    path.write_text("en_id,source,de_id,target\n1,One dog.,2,Ein Hund.\n")
    pairs = read_pairs([str(path)], DataConfig(source="en", target="de"))
    assert list(pairs) == [("One dog.", "Ein Hund.")]


@pytest.mark.parametrize(("suffix", "advice"), [("srt", "subtitles"), ("html", "a document")])
def test_lines_of_markup_are_not_aligned_sentences(suffix, advice, tmp_path):
    paths = [tmp_path / f"{name}.{suffix}" for name in "ab"]
    for path in paths:
        path.write_text("1\n00:00:01,000 --> 00:00:02,000\nHello.\n")
    with pytest.raises(UserError, match=advice):
        list(read_pairs([",".join(map(str, paths))], DataConfig()))
