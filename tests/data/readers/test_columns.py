"""Columns are chosen by what their rows hold, and by languages wherever a header names them."""

import json
import random
import re

import pytest

from tests.sentences import CHINESE, ENGLISH, GERMAN, RUSSIAN
from tx.errors import UserError

PAIRS = list(zip(ENGLISH, GERMAN, strict=True))
OTHER_CELLS = {
    "id": lambda n: str(1277 + 3 * n),
    "prefixed id": lambda n: f"en-{n}",
    "score": lambda n: f"{(n - 5) / 7:.3f}" if n != 3 else "nan",
    "address": lambda n: f"https://example.org/de/page?id={n}",
    "mail": lambda n: f"user{n}@example.org",
    "hash": lambda n: f"ab{n * 7919:06x}-ffee",
    "key": lambda n: f"menu.{'abcdefghijkl'[n]}_label",
    "time": lambda n: f"2021-07-{n + 10} 12:30:00",
    "language": lambda n: "deu_Latn",
    "domain": lambda n: "news",
    "links": lambda n: f"0-0 1-{n} 2-1",
    "empty": lambda n: "",
}


def with_column(rows, place, cell):
    return [[*row[:place], cell(n), *row[place:]] for n, row in enumerate(rows)]


@pytest.mark.parametrize("kind", OTHER_CELLS)
def test_what_is_no_sentence_is_passed_over_wherever_it_stands(read_files, kind):
    for place in range(3):
        rows = with_column(PAIRS, place, OTHER_CELLS[kind])
        assert read_files({"a.tsv": rows}, "en", "de") == PAIRS
        assert not read_files.counts


def test_any_mixture_of_such_columns(read_files):
    chance = random.Random(0)
    for _ in range(30):
        rows = PAIRS
        for kind in chance.sample(sorted(OTHER_CELLS), 4):
            rows = with_column(rows, chance.randint(0, len(rows[0])), OTHER_CELLS[kind])
        assert read_files({"a.tsv": rows}, "en", "de") == PAIRS


def test_a_first_row_does_not_decide(read_files):
    pairs = [("1984", "1984"), *PAIRS]
    assert read_files({"a.tsv": with_column(pairs, 0, str)}) == pairs


def test_credits_and_a_header_of_unusual_names(read_files):
    rows = with_column(PAIRS, 2, lambda n: f"CC-BY 2.0 (France) Attribution: #{n}")
    assert read_files({"a.tsv": with_column(rows, 0, str)}) == PAIRS
    assert read_files({"a.tsv": [("nr", "ours", "theirs"), *with_column(PAIRS, 0, str)]}) == PAIRS
    assert read_files.counts == {"taken for a header": 1}


@pytest.mark.parametrize(
    "header",
    [
        ("Sentence (German)", "Sentence (English)"),
        ("source_de", "target_en"),
        ("Reviewed German", "Final English version"),
        ("deu_Latn", "eng_Latn"),
        ("Deutsch", "Englisch"),
        ("GermanText", "EnglishText"),
        ("德语句子", "英文翻译"),
        ("text.de", "text.en"),
        ("German", "Translation"),
    ],
    ids="/".join,
)
def test_a_language_decides_wherever_it_stands_in_a_label(read_files, header):
    rows = [pair[::-1] for pair in PAIRS]
    assert read_files({"a.tsv": [header, *rows]}, "en", "de") == PAIRS
    assert read_files({"a.tsv": [header, *rows]}) == rows
    records = [json.dumps(dict(zip(header, row, strict=True))) for row in rows]
    assert read_files({"a.jsonl": records}, target="German") == PAIRS


def test_rare_languages_in_a_header(read_files):
    assert read_files({"a.tsv": [("English", "Bribri"), *PAIRS]}) == PAIRS
    for header in ("en", "bzd"), ("English", "Bribri"):
        assert read_files({"a.tsv": [header, *PAIRS]}, target="bzd") == PAIRS
        assert read_files({"a.tsv": [header, *PAIRS]}, "bzd", "en")[0] == PAIRS[0][::-1]


@pytest.mark.parametrize("first", ["Yes Ja", "one en", "sun sol", "not ne", "but de", "for por"])
def test_a_first_pair_of_words_that_are_also_codes_is_kept(read_files, first):
    rows = [tuple(first.split()), *PAIRS]
    assert read_files({"a.tsv": rows}) == read_files({"a.tsv": rows}, columns="1,2") == rows
    if first == "Yes Ja":
        assert read_files({"a.tsv": rows}, "en", "de") == rows


@pytest.mark.parametrize(
    "others",
    [("en_annotator", "de_annotator"), ("English notes", "German notes"), ("en_title", "de_title")],
)
def test_source_and_target_come_before_labels_that_only_mention_a_language(read_files, others):
    header = (*others, "source", "target")
    rows = [("Anna Smith", "Jan Meier", *pair) for pair in PAIRS]
    assert read_files({"a.tsv": [header, *rows]}, "en", "de") == PAIRS
    records = [json.dumps(dict(zip(header, row, strict=True))) for row in rows]
    assert read_files({"a.jsonl": records}, "en", "de") == PAIRS
    with pytest.raises(UserError, match="several columns could be the pairs"):
        read_files({"a.tsv": [(*others, "input", "output"), *rows]}, "en", "de")


@pytest.mark.filterwarnings("error::tx.TxWarning")
def test_columns_that_are_not_the_first_two_or_plainly_named_are_told(read_files, capsys, tmp_path):
    rows = with_column(PAIRS, 0, str)
    for name, header, told in (
        ("a.tsv", [], "from column 2 to column 3"),
        ("b.tsv", [("id", "en_final", "de_final")], "from 'en_final' to 'de_final'"),
    ):
        for _ in range(2):
            assert read_files({f"{tmp_path}/{name}": header + rows}, "en", "de") == PAIRS
        assert capsys.readouterr().err.count(told) == 1
    assert read_files({f"{tmp_path}/c.tsv": [("id", "en", "de"), *rows]}, "en", "de") == PAIRS
    assert not capsys.readouterr().err


WORDS = sorted({word for line in ENGLISH for word in re.findall("[a-z]{3,}", line)})
BESIDE_A_NOTE = {
    "names in code": [(f"get_{word}", f"get{word.title()}", "python") for word in WORDS],
    "many translations": [
        (source, f"{target} {n}", f"by {WORDS[n]}{source[:9].replace(' ', '')}")
        for source, target in PAIRS
        for n in range(12)
    ],
}
DOUBTFUL = {
    "sums": [(f"What is {n} plus 0?", str(n), f"a sum with {w}") for n, w in enumerate(WORDS)],
    "tones": [(line, f"ni{n}hao1", ENGLISH[n]) for n, line in enumerate(CHINESE)],
    "dates": [(f"{n} May 1700", f"1700-05-{n:02}", "short form") for n in range(1, 30)],
    "numbers": [(str(n), word, "cardinal") for n, word in enumerate(WORDS)],
    "forms": [(w, w + end, f"V;{end.upper()}") for w in WORDS[:3] for end in WORDS],
    "names in code": [(f"get_{w}", f"get{w.title()}", f"gets the {w}") for w in WORDS],
}


@pytest.mark.parametrize("task", BESIDE_A_NOTE)
def test_a_note_does_not_take_the_place_of_a_side(read_files, task):
    rows = BESIDE_A_NOTE[task]
    assert read_files({"a.tsv": rows}) == [row[:2] for row in rows]


@pytest.mark.parametrize("task", DOUBTFUL)
def test_a_column_that_may_be_a_side_is_not_skipped(read_files, task):
    rows = DOUBTFUL[task]
    with pytest.raises(UserError, match="data.columns=1,2"):
        read_files({"a.tsv": rows})
    assert read_files({"a.tsv": rows}, columns="1,2") == [row[:2] for row in rows]


@pytest.mark.parametrize("names", [("input", "output"), ("question", "answer")])
def test_a_pair_of_usual_names_comes_before_the_contents(read_files, names):
    pairs = [(f"{n}+3", str(n + 3)) for n in range(12)]
    records = [
        json.dumps({"rationale": a, "topic": b, **dict(zip(names, pair, strict=True))})
        for pair, (a, b) in zip(pairs, PAIRS, strict=True)
    ]
    assert read_files({"a.jsonl": records}) == pairs


def test_labels_of_ids_and_addresses_name_no_side(read_files):
    rows = [(str(n), f"http://a.org/{n}", *pair) for n, pair in enumerate(PAIRS)]
    for header in ("id", "de_link", "en", "de_final"), ("no", "source", "src", "tgt"):
        assert read_files({"a.tsv": [header, *rows]}, "en", "de") == PAIRS
        assert read_files({"a.tsv": [header, *rows]}) == PAIRS


def test_each_row_may_name_its_languages(read_files):
    rows = [
        ("eng", a, "deu", b) if n % 3 else ("deu", b, "eng", a) for n, (a, b) in enumerate(PAIRS)
    ]
    assert read_files({"a.tsv": rows}, "en", "de") == PAIRS
    names = "src_lang", "src", "tgt_lang", "tgt"
    records = [json.dumps(dict(zip(names, row, strict=True))) for row in rows]
    assert read_files({"a.jsonl": records}, "en", "de") == PAIRS
    with pytest.raises(UserError, match="no pairs of en and fr: it holds deu, eng"):
        read_files({"a.tsv": rows}, "en", "fr")


def test_fields_with_usual_names_are_put_in_their_usual_order(read_files):
    records = [json.dumps({"completion": b, "id": 1, "prompt": a}) for a, b in PAIRS]
    assert read_files({"a.jsonl": records}) == PAIRS


@pytest.mark.parametrize(
    "rows",
    [
        list(zip(map(str, range(12)), RUSSIAN, GERMAN, ENGLISH, strict=True)),
        list(zip(ENGLISH, CHINESE, GERMAN, strict=True)),
        list(zip(map(str, range(12)), GERMAN, ENGLISH, strict=True)),
        [*PAIRS[:-1], (*PAIRS[-1], "note")],
    ],
)
def test_suggested_columns_are_right(read_files, rows):
    with pytest.raises(UserError) as refusal:
        read_files({"a.tsv": rows}, "en", "de")
    (columns,) = re.findall(r"data.columns=(\d,\d)", str(refusal.value))
    assert read_files({"a.tsv": rows}, "en", "de", columns=columns) == PAIRS


def test_no_columns_are_suggested_where_that_would_be_a_guess(read_files):
    with pytest.raises(UserError, match="3 columns hold sentences.*SOURCE,TARGET"):
        read_files({"a.tsv": list(zip(map(str, range(12)), RUSSIAN, GERMAN, ENGLISH, strict=True))})
    with pytest.raises(UserError, match="only one column holds sentences"):
        read_files({"a.tsv": [(str(n), "eng", line) for n, line in enumerate(ENGLISH)]})
    with pytest.raises(UserError, match="only one column holds sentences"):
        read_files({"a.tsv": [("deu", "eng", line) for line in ENGLISH]}, "en", "de")
    with pytest.raises(UserError, match="column 1 holds numbers"):
        read_files({"a.tsv": [(str(n), line) for n, line in enumerate(ENGLISH)]})


def test_a_side_of_numbers_or_classes_beside_notes(read_files):
    rows = [(line, str(len(line)), note) for line, note in PAIRS]
    assert read_files({"a.tsv": [("source", "target", "note"), *rows]}) == [r[:2] for r in rows]
    rows = [(f"{line} {n}", "yes", f"{note} {n}") for line, note in PAIRS for n in range(3)]
    assert read_files({"a.tsv": rows}) == [row[:2] for row in rows]


def _tasks():
    chance = random.Random(0)
    digits = [chance.choices("0123456789", k=6) for _ in range(50)]
    words = ["ab", "to", "cat", "her", "run", "may", "is", "it", "sun", "per", "war", "no"]
    return {
        "sorting": [(" ".join(row), " ".join(sorted(row))) for row in digits],
        "sorting without spaces": [("".join(row), "".join(sorted(row))) for row in digits],
        "sums": [(f"{a}+{b}", str(int(a) + int(b))) for a, b, *_ in digits],
        "dates": [(f"{n} March 2020", f"2020-03-{n:02}") for n in range(1, 29)],
        "numerals": list(zip("123456", ["I", "II", "III", "IV", "V", "VI"], strict=True)),
        "reversing": [(word, word[::-1]) for word in words],
        "spelling to sound": [(word, " ".join(f"{c.upper()}H" for c in word)) for word in words],
        "spelling to IPA": [(line, "ðə ˈ" + line.replace("i", "ɪ")) for line in ENGLISH],
        "classifying": [(line, "yes") for line in ENGLISH * 3],
        "names in code": [(f"get_{word}", f"get{word.title()}") for word in words],
    }


@pytest.mark.parametrize("task", _tasks())
@pytest.mark.parametrize("given", [(), ("en", "en"), ("en",), ("in", "out")], ids=str)
@pytest.mark.filterwarnings("error::tx.TxWarning")
def test_tasks_that_are_not_language_are_read_as_they_are(read_files, capsys, task, given):
    pairs = _tasks()[task]
    sources, targets = map(list, zip(*pairs, strict=True))
    assert read_files({"task.tsv": pairs}, *given) == pairs
    assert not read_files.counts
    assert read_files({"task.from": sources, "task.to": targets}, *given) == pairs
    assert not capsys.readouterr().err
