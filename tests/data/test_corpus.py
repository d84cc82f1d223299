"""SPECs, aligned files, and the files in inputs/, which are as users bring them."""

import gzip
import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tx.data.corpus import is_tokenised, languages, read_pairs
from tx.errors import UserError
from tx.sections import DataConfig

INPUTS = Path(__file__).parent / "inputs"
CASES = json.loads((INPUTS / "cases.json").read_text("utf-8"))
CLEAN = [tuple(pair) for pair in CASES[0]["pairs"]]


@pytest.fixture(autouse=True)
def in_inputs(monkeypatch):
    monkeypatch.chdir(INPUTS)


def read(*specs, **settings):
    return list(read_pairs(specs, DataConfig(**settings)))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_case(case):
    settings = dict(flag.removeprefix("--data.").split("=") for flag in case["flags"])
    spec = settings.pop("train")
    if "pairs" in case:
        assert read(spec, **settings) == [tuple(pair) for pair in case["pairs"]]
    else:
        with pytest.raises(UserError) as refusal:
            read(spec, **settings)
        assert all(name in str(refusal.value) for name in case["error_names"])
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
        ("demo,credit.txt", "repeat --data.train"),
        (".", "is a folder"),
        ("clean.en", "give both aligned files: clean.en,OTHER"),
        ("clean.en,", "neither one table nor two"),
        ("clean.en,clean.zh,joined.en", "neither one table nor two"),
        ("header.tsv,quotes.tsv", "repeat --data.train"),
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
    with pytest.raises(UserError, match="repeat --data.train"):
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
        with pytest.raises(UserError, match="between en and zh.*--data.target"):
            read("demo", **wrong)


def test_what_is_known_of_a_spec_without_reading_it():
    specs = ["demo:valid", "multi30k", "multi30k-tok:test", "multi30k-tok.tsv"]
    assert list(map(languages, specs)) == [("en", "zh"), ("en", "de"), ("en", "de"), None]
    assert list(map(is_tokenised, specs)) == [False, False, True, False]


def test_heavy_libraries_load_only_on_use():
    heavy = {"jax", "pyarrow", "python_calamine", "tensorflow_datasets"}
    code = f"import sys, tx.data.corpus; assert not {heavy} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=INPUTS.parents[2])


def test_tatoeba(shared_data):
    pairs = read(str(shared_data / "tatoeba/cmn.txt"), source="en", target="zh")
    assert (len(pairs), pairs[0]) == (26_388, ("Hi.", "嗨。"))


def test_an_index_column_is_not_taken_for_a_language(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("id,english,translation\n1,One dog.,Satu anjing.\n")
    with pytest.raises(UserError, match="column id holds numbers"):
        list(read_pairs([str(path)], DataConfig(source="en", target="id")))
    path.write_text("en_id,source,de_id,target\n1,One dog.,2,Ein Hund.\n")
    pairs = read_pairs([str(path)], DataConfig(source="en", target="de"))
    assert list(pairs) == [("One dog.", "Ein Hund.")]
