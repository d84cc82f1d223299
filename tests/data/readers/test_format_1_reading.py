"""Format 1's pairs, misreadings included. Each expectation is what release 0.1.0 read."""

from pathlib import Path

import pytest

from tx.config.sections import DataConfig
from tx.data.corpus import read_pairs
from tx.errors import UserError

PUBLISHED = Path(__file__).parents[1] / "published_inputs"
KETTLE = "The kettle is hot.", "Der Kessel ist heiß."


def read(spec, source=None, target=None, **settings):
    data = DataConfig(source=source, target=target, **settings)
    return list(read_pairs([str(spec)], data, corpus_format=1))


@pytest.mark.parametrize(
    ("spec", "languages", "count", "first"),
    [
        ("ids.tsv", ("en", "de"), 3, ("41", KETTLE[0])),
        ("crawl.tsv", ("en", "de"), 3, ("https://example.org/en/0", "https://example.org/de/0")),
        ("reversed.txt", ("zh", "en"), 3, (KETTLE[0], "水壶很烫。")),
        ("eng_Latn.devtest,deu_Latn.devtest", ("de", "en"), 3, KETTLE),
        ("train.de.tok,train.en.tok", ("en", "de"), 3, KETTLE[::-1]),
        ("codes.tsv", (), 3, ("en", "zul")),
        ("invisible.tsv", ("en", "de"), 4, KETTLE),
        (
            "toy-src.en.sgm,toy-ref.de.sgm",
            (),
            10,
            tuple(f'<{kind}set setid="toy" srclang="any">' for kind in ("src", "ref")),
        ),
        ("hidden.xlsx", ("en", "de"), 4, KETTLE),
        ("../inputs/title.csv", ("zh", "en"), 3, ("我是学生。", "I am a student.")),
        ("../inputs/hub.jsonl", ("zh", "en"), 3, ("我是学生。", "I am a student.")),
        ("../inputs/clean.en,../inputs/clean.zh", ("zh",), 3, ("我是学生。", "I am a student.")),
    ],
)
def test_the_released_reading(spec, languages, count, first, monkeypatch):
    monkeypatch.chdir(PUBLISHED)
    pairs = read(spec, *languages)
    assert (len(pairs), pairs[0]) == (count, first)


def test_no_break_spaces_become_plain_also_in_formats_that_came_later(tmp_path):
    for name, content in ("a.tsv", "a\t1\xa0€\n"), ("a.json", '[["a", "1\xa0€"]]'):
        (tmp_path / name).write_text(content, "utf-8")
        assert read(tmp_path / name) == [("a", "1 €")]


def test_a_file_that_has_lost_its_columns_is_refused():
    with pytest.raises(UserError, match="files that it began with"):
        read(PUBLISHED / "codes.tsv", columns="1,3")
