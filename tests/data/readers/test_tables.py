"""Each kind of fault, in every format of table where it can occur."""

import csv
import datetime
import gzip
import io
import json
from collections import Counter

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tx.config.sections import DataConfig
from tx.data.corpus import read_pairs
from tx.data.text import clean
from tx.errors import UserError

PAIRS = [("I am a student.", "我是学生。"), ('"Yes," he said; go.', "是的，请进。"), ("NA", "007")]
HEADER = ("en", "zh")
GRIDS = ["tsv", "csv", "xlsx"]
FORMATS = [*GRIDS, "jsonl", "parquet"]
every_format = pytest.mark.parametrize("kind", FORMATS)
every_grid = pytest.mark.parametrize("kind", GRIDS)


def as_text(kind, rows, separator=","):
    if kind == "tsv":
        return "".join("\t".join(cell or "" for cell in row) + "\n" for row in rows)
    if kind == "csv":
        csv.writer(out := io.StringIO(), delimiter=separator).writerows(rows)
        return out.getvalue()
    records = (dict(zip(rows[0], row, strict=True)) for row in rows[1:])
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def as_workbook(**sheets):
    workbook = openpyxl.Workbook()  # Its first sheet stays empty.
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(out := io.BytesIO())
    return out.getvalue()


def as_parquet(records):
    pq.write_table(pa.Table.from_pylist(records), out := io.BytesIO())
    return out.getvalue()


def as_bytes(kind, rows):
    if kind == "xlsx":
        return as_workbook(pairs=rows)
    if kind == "parquet":
        return as_parquet([dict(zip(rows[0], row, strict=True)) for row in rows[1:]])
    return as_text(kind, rows).encode()


@pytest.fixture
def read(tmp_path):
    """Reads rows, text or bytes as a file of some kind. Its `counts` has what was dropped."""

    def read(kind, content, **settings):
        content = as_bytes(kind, content) if isinstance(content, list) else content
        path = tmp_path / f"a.{kind}"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        data = DataConfig(**{"source": "en", "target": "zh"} | settings)
        read.counts = Counter()
        return list(read_pairs([str(path)], data, read.counts))

    return read


@every_format
@pytest.mark.parametrize(
    "header",
    [
        HEADER,
        (" EN ", "Zh"),
        ("English", "Chinese (Simplified)"),
        ("en-US", "zh_CN"),
        ("text_en", "zh_text"),
        ("英文", "中文"),
        ("Source", "target text"),
    ],
    ids="/".join,
)
def test_columns_are_found_in_any_order_beside_an_index(read, kind, header):
    rows = [("", *header[::-1], "note")] + [(str(n), b, a, "x") for n, (a, b) in enumerate(PAIRS)]
    assert read(kind, rows) == PAIRS


@every_format
@pytest.mark.parametrize("columns", ["PHRASE, meaning", "3,2"])
def test_columns_by_name_or_number(read, kind, columns):
    rows = [("id", "Meaning", "Phrase")] + [("1", b, a) for a, b in PAIRS]
    assert read(kind, rows, columns=columns) == PAIRS


@every_format
@pytest.mark.parametrize(
    "given",
    [{"target": "fr"}, {"source": "fr", "target": None}, {"columns": "en,fr"}, {"columns": "1,3"}],
    ids=str,
)
def test_a_missing_column_lists_the_columns_found(read, kind, given):
    with pytest.raises(UserError, match=rf"a\.{kind}.*'en', 'zh'") as refusal:
        read(kind, [HEADER, *PAIRS], **given)
    assert "data.columns" in str(refusal.value)


@every_format
def test_two_columns_in_one_language_are_ambiguous_unless_one_is_exact(read, kind):
    rows = [("en", "zh-TW", "zh-CN")] + [(a, "別的", b) for a, b in PAIRS]
    assert read(kind, rows, target="zh-cn") == PAIRS
    with pytest.raises(UserError, match="more than one column.*data.columns=1,3"):
        read(kind, rows)


@every_format
def test_another_region_does_not_stand_in_for_the_one_asked_for(read, kind):
    for label in "zh", "zh_text", "zh_TW":
        assert read(kind, [("en", label), *PAIRS], target="zh-TW") == PAIRS
    with pytest.raises(UserError, match="data.columns"):
        read(kind, [("en", "zh-CN"), *PAIRS], target="zh-TW")


@pytest.mark.parametrize("columns", ["en", "en,en", "0,1", "1,2,3", "en,"])
def test_malformed_columns(read, columns):
    with pytest.raises(UserError, match=f"data.columns={columns}"):
        read("tsv", [HEADER, *PAIRS], columns=columns)


@every_format
def test_a_blank_or_null_side_drops_its_pair(read, kind):
    rows = [HEADER, ("alone", None), PAIRS[0], ("\xa0", "单"), *PAIRS[1:]]
    assert read(kind, rows) == PAIRS
    assert read.counts == {"blank side": 2}


@every_format
def test_white_space_and_accents_are_cleaned(read, kind):
    assert read(kind, [HEADER, (" a\rb\u2028cafe\u0301 ", "\ufeff好")]) == [("a b café", "好")]


@pytest.mark.parametrize("kind", FORMATS[1:])
def test_a_cell_of_several_lines(read, kind):
    assert read(kind, [HEADER, ("a\n\nb", "c\r\nd"), *PAIRS]) == [("a b", "c d"), *PAIRS]


@every_grid
def test_a_title_and_empty_rows(read, kind):
    rows = [("Phrases; for travel",), (), ("Saved", "today"), HEADER, ("", ""), *PAIRS, (" ",)]
    assert read(kind, rows) == PAIRS
    # A line of only a tab is a blank pair, which keeps its place in `tx score`.
    assert read.counts == {"above the header": 1} | ({"blank side": 1} if kind == "tsv" else {})


@every_grid
def test_a_repeated_header_is_no_pair_and_may_turn_the_columns(read, kind):
    assert read(kind, [HEADER, PAIRS[0], ("\ufeffZH", "en"), PAIRS[1][::-1]]) == PAIRS[:2]


@every_grid
@pytest.mark.parametrize("header", [("de", "fr"), ("en", "tlh"), ("English", "Mine")])
def test_a_header_of_other_languages_is_never_a_pair(read, kind, header):
    with pytest.raises(UserError, match=r"(line|row) 1: .*data.columns"):
        read(kind, [header, *PAIRS])


@every_grid
@pytest.mark.parametrize("columns", ["1,2", None])
@pytest.mark.parametrize("header", [("Word", "Meaning"), ("0", "1")])
def test_a_likely_header_is_counted(read, kind, header, columns):
    assert read(kind, [header, *PAIRS], columns=columns) == PAIRS
    assert read.counts == {"taken for a header": 1}


@pytest.mark.parametrize("first", [("German", "Deutsch"), ("No.", "Nein."), ("Word", "Wort")])
def test_a_first_pair_is_not_taken_for_a_header(read, first):
    assert read("tsv", [first, *PAIRS], source=None, target=None) == [first, *PAIRS]


@pytest.mark.parametrize("kind", ["csv", "xlsx"])
def test_a_spreadsheet_without_a_header_needs_numbers_unless_it_starts_with_sentences(read, kind):
    rows = [("学生", "student"), *(pair[::-1] for pair in PAIRS)]
    with pytest.raises(UserError, match="whether this is a header.*data.columns=2,1"):
        read(kind, rows)
    assert read(kind, rows, columns="2,1") == [("student", "学生"), *PAIRS]
    assert read(kind, PAIRS) == PAIRS


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("header", [[HEADER], []])
def test_csv_separators(read, separator, header):
    assert read("csv", as_text("csv", header + PAIRS, separator), columns="1,2") == PAIRS


@pytest.mark.parametrize("text", ['a\tb\r\nc\t"""d"" e"\r\n', '"a"\t"b"\n"c"\t"""d"" e"\n'])
def test_a_tab_separated_file_with_the_quotes_of_csv_is_unquoted(read, text):
    assert read("tsv", text) == [("a", "b"), ("c", '"d" e')]
    assert read("csv", text, columns="1,2") == [("a", "b"), ("c", '"d" e')]
    assert read("tsv", text, columns="1,2")[1][1] == '"""d"" e"'


def test_quoting_that_starts_far_down_is_undone_unless_quotes_were_kept_above(read):
    plain, late = "a\tb\n" * 1500, 'c\t"""d"" e"\n'
    assert read("tsv", plain + late)[-1] == ("c", '"d" e')
    with pytest.raises(UserError, match=r"line 1502: .*\.csv.*data.columns=1,2"):
        read("tsv", '"Go."\tb\n' + plain + late)


def test_a_bare_quote_shows_that_doubled_quotes_are_text(read):
    pairs = [('Say "hi".', "说你好。"), ('"Hi." "Bye."', '"你好。""再见。"')]
    assert read("tsv", pairs) == pairs


@pytest.mark.parametrize("kind", ["tsv", "csv", "jsonl"])
def test_encodings_marks_and_gzip(read, kind):
    text = as_text(kind, [HEADER, *PAIRS]).replace("\r", "").replace("\n", "\r\n")
    assert read(kind, ("\ufeff" + text) * 2) == PAIRS * 2
    assert read(f"{kind}.gz", gzip.compress(text.encode())) == PAIRS
    for encoding in ("gb18030", "utf-16"):
        assert read(kind, text.encode(encoding), encoding=encoding) == PAIRS
        with pytest.raises(UserError, match=r"line \d: .*data.encoding"):
            read(kind, text.encode(encoding))


@pytest.mark.parametrize(
    ("kind", "text", "message"),
    [
        ("tsv", "a\tb\nc\td\te\n", "line 2: 3 columns, but line 1 has 2.*data.columns=1,2"),
        ("tsv", "a\tb\tcredit\nc  d\tcredit\n", "line 2: 2 columns, but line 1 has 3"),
        ("tsv", "a  b\nc\td\n", "line 1: no column 2"),
        ("txt", "one\ntwo\n", "line 1: no tab.*a.txt,OTHER"),
        ("csv", 'en,zh\n"a\nb",c\nYes, come,请进\n', "line 4: 3 columns"),
        ("csv", "en,zh,note\na,b,\nYes, come,请进,\n", "line 3: 4 columns"),
        ("csv", "en,zh\na,b\nc d\n", "line 3: no column 2"),
        ("csv", 'en,zh\n"Wait,等\na,b\n', "line 2: a quoted cell"),
        ("csv", 'en,zh\n"Wait,等\n"Go",走\n', "line 2: a quoted cell"),
        ("csv", "a,b;c\nd;e,f\n", "both ',' and ';'"),
        ("jsonl", '{"en": "a", "zh": "b"}\n{"en": "a", "z', "line 2: not JSON"),
        ("jsonl", '{"en": "a", "zh": "b"}\n\n{"en": "a"}\n', "line 3: no columns.*are 'en'"),
        ("jsonl", '{"en": ["a"], "zh": "b"}\n', "line 1: .* is a list, not text"),
        ("jsonl", '{"en": "\\ud83d", "zh": "b"}\n', "line 1: broken Unicode"),
        ("jsonl", '"a"\n', "line 1: not an object"),
        ("jsonl", '[{"en": "a", "zh": "b"}, {"en": "c", "zh": "d"}]', "line 1: .* is a dict"),
        ("jsonl", '["a", "b", "c"]\n', "line 1: .*data.columns"),
    ],
)
def test_a_broken_row_is_refused_by_its_line(read, kind, text, message):
    with pytest.raises(UserError, match=message):
        read(kind, text)


@pytest.mark.parametrize(
    ("kind", "text", "columns"),
    [
        ("tsv", "a\tb\t\t\nc\td\n", None),
        ("tsv", "a\tb\nc\td\tnote\n", "1,2"),
        ("csv", "en,zh,note\na,b,\nc,d\n", None),
        ("csv", "en,zh,note\na,b,,\nc,d,,\n", None),
        ("csv", 'sep=;\n"en"; "zh"\n"a"; "b" \nc;d;\n', None),
        ("jsonl", '["a", "b"]\n["c", "d"]\n', None),
        ("jsonl", '[1, "a", "b"]\n[2, "c", "d"]\n', "2,3"),
        ("jsonl", '{"x": "a", "y": "b"}\n{"y": "d", "x": "c"}\n', "1,2"),
        ("jsonl", '{"en": "a", "zh": "b"}\n{"en": NaN, "zh": "x"}\n{"ZH": "d", "EN": "c"}', None),
    ],
)
def test_harmless_irregularities(read, kind, text, columns):
    assert read(kind, text, columns=columns) == [("a", "b"), ("c", "d")]


@every_format
def test_a_cut_or_empty_file_is_named(read, kind):
    content = as_bytes(kind, [HEADER, *PAIRS[:2]])
    for broken in (content[:-6], b""):
        with pytest.raises(UserError, match=rf"a\.{kind}"):
            read(kind, broken)


@pytest.mark.parametrize("kind", ["jsonl", "parquet"])
def test_the_hugging_face_layout(read, kind):
    records = [{"translation": {"zh": b, "en": a, "fr": "non"}} for a, b in PAIRS]
    records = [{"id": 1} | record for record in [{"translation": None}, *records]]
    content = as_parquet(records) if kind == "parquet" else "\n".join(map(json.dumps, records))
    assert read(kind, content) == PAIRS
    assert read.counts == {"blank side": 1}


def test_numbers_stay_as_written(read):
    assert read("jsonl", '{"en": 1.50, "zh": 1e3}') == [("1.50", "1e3")]
    assert read("xlsx", [HEADER, (42, 3.5), (True, "是")]) == [("42", "3.5"), ("TRUE", "是")]
    assert read("parquet", [HEADER, (42, "四十二".encode())]) == [("42", "四十二")]


@pytest.mark.parametrize("kind", ["xlsx", "parquet"])
def test_a_date_is_refused_only_as_a_sentence(read, kind):
    rows = [(*HEADER, "added"), (*PAIRS[0], datetime.date(2024, 3, 1))]
    assert read(kind, rows) == PAIRS[:1]
    with pytest.raises(UserError, match=r"row \d: .*2024-03-01.*date"):
        read(kind, rows, columns="added,zh")


def test_sheets_follow_the_first_in_direction(read):
    workbook = as_workbook(one=[HEADER, PAIRS[0]], two=[HEADER[::-1], PAIRS[1][::-1]])
    assert read("xlsx", workbook, source=None, target=None) == PAIRS[:2]


def test_every_sheet_with_the_columns_is_read(read):
    workbook = as_workbook(about=[("By", "me")], one=[HEADER, PAIRS[0]], two=[HEADER, *PAIRS[1:]])
    assert read("xlsx", workbook) == PAIRS
    assert read.counts == {"on a sheet without the columns": 1}
    with pytest.raises(UserError, match="none of the sheets about, one, two"):
        read("xlsx", workbook, target="fr")


cells = st.text('ab ,;"|\\\r\n学', max_size=8).filter(clean)


@settings(
    max_examples=60,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.lists(st.tuples(cells, cells), min_size=1, max_size=4), st.sampled_from(",;\t"))
def test_whatever_a_csv_writer_writes_is_read_back(read, pairs, separator):
    text = as_text("csv", [HEADER, *pairs], separator)
    assert read("csv", text) == [(clean(a), clean(b)) for a, b in pairs]
