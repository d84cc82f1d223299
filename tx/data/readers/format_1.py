"""How runs of format 1 read their corpus, misreadings included, so that they resume on it.

These rules are frozen. They refuse nothing that they can read: the run's checksum of its pairs
says whether the files are still the same.
"""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from tx.config.sections import DataConfig
from tx.data.readers import records
from tx.data.readers.columns import numbered_places
from tx.data.readers.spreadsheet import sheets_of
from tx.data.text import Pair, compression, read_lines
from tx.errors import UserError

Rows = Iterable[Sequence[str]]

_LANGUAGES = """
en eng english englisch anglais inglés 英文 英语 英語; de deu ger german deutsch allemand 德语 德文;
zh zho cmn cn chinese mandarin chinesisch 中文 汉语 漢語; fr fra french français französisch 法语;
es spa spanish español; pt por portuguese português; it ita italian italiano; nl nld dutch;
ru rus russian русский; uk ukr ukrainian; pl pol polish polski; cs ces czech; ro ron romanian;
sv swe swedish; da dan danish; no nor norwegian; fi fin finnish; hu hun hungarian; el ell greek;
tr tur turkish; ar ara arabic; he heb hebrew; fa fas persian; hi hin hindi; bn ben bengali;
ur urd urdu; ta tam tamil; ja jpn jp japanese 日本語 日语; ko kor korean 한국어; th tha thai;
vi vie vietnamese; id ind indonesian; sw swa swahili
"""
_CODES = {name: names.split()[0] for names in _LANGUAGES.split(";") for name in names.split()}
_TEXT = "(?:text|sentence|phrase|segment)s?"
_NOT_TEXT = "(?:ids?|idx|key|no|nr|num|url|len|size|pos)$"  # en_id is no region of English.
_LANGUAGE_LABEL = re.compile(  # english, text_en, en-GB, Chinese (Simplified), German sentence
    rf"(?:{_TEXT}[ _.-])?(?P<name>[^\W\d_]+)"
    rf"(?:[-_](?!{_NOT_TEXT}|{_TEXT}$)(?P<region>[a-z]{{2,4}})| ?\(.+\))?(?:[ _.-]{_TEXT})?"
)
_ROLES = (
    re.compile(rf"(source|src)([ _.-]{_TEXT})?"),
    re.compile(rf"(target|tgt|trg)([ _.-]{_TEXT})?"),
)
_HEADER_WORD = re.compile(
    rf"{_TEXT}|source|src|target|tgt|trg|original|translat(ion|ed)|reference|input|output|word|term"
    r"|meaning|front|back|question|answer|lang(uage)?|col(umn)?|index|notes?|comments?|原文|译文"
)


def clean(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text.replace("\ufeff", "")).split())


def file_pairs(paths: Sequence[Path], data: DataConfig) -> Iterator[Pair] | None:
    """The pairs of one table or two aligned files, or None for a format that was not known."""
    if any(compression(path) not in ("", ".gz") for path in paths):
        return None
    if len(paths) == 2:
        return _aligned(paths, data)
    readers = {".tsv": _tsv, ".txt": _tsv, ".csv": _csv, ".jsonl": _jsonl}
    readers |= {".parquet": _parquet, ".xlsx": _xlsx}
    reader = readers.get(Path(paths[0].name.lower().removesuffix(".gz")).suffix)
    return _or_refusal(reader(paths[0], data), paths[0]) if reader else None


def _or_refusal(pairs: Iterator[Pair], where: object) -> Iterator[Pair]:
    try:
        yield from pairs
    except (LookupError, csv.Error):
        raise UserError(
            f"{where} lacks the columns that this run read. Give the files that it began with."
        ) from None


def _fold(label: str) -> str:
    return clean(label).casefold()


def _language(label: str) -> tuple[str | None, str | None]:
    """The language and the region of a label."""
    match = _LANGUAGE_LABEL.fullmatch(_fold(label))
    return (_CODES.get(match["name"], match["name"]), match["region"]) if match else (None, None)


def _named(labels: Sequence[str], name: str) -> list[int]:
    return [place for place, label in enumerate(labels) if _fold(label) == _fold(name)]


def _in_language(labels: Sequence[str], code: str | None) -> list[int]:
    if code is None:
        return []
    language, region = _language(code)
    wanted = language if language in _CODES else _fold(code)
    return _named(labels, code) or [
        place
        for place, (own, own_region) in enumerate(map(_language, labels))
        if own == wanted and len({own_region, region} - {None}) < 2
    ]


def _candidates(labels: Sequence[str], data: DataConfig) -> list[int]:
    if data.columns and not numbered_places(data):
        ways = [[_named(labels, name) for name in data.columns.split(",")]]
    else:
        ways = [
            [_in_language(labels, code) for code in (data.source, data.target)],
            [
                [i for i, label in enumerate(labels) if role.fullmatch(_fold(label))]
                for role in _ROLES
            ],
        ]
    return next(([a[0], b[0]] for a, b in ways if a and b and len({*a, *b}) > 1), [])


def _places(labels: Sequence[str], data: DataConfig) -> Sequence[int]:
    return numbered_places(data) or _candidates(labels, data)


def _meaning(cell: str) -> str | None:
    words = re.findall(r"[^\W\d_]+", _fold(cell))
    if (language := _language(cell)[0]) in _CODES:
        return language
    is_label = all(word in _CODES or _HEADER_WORD.fullmatch(word) for word in words)
    return _fold(cell) if words and is_label and not re.search("[.!?。]$", cell) else None


def _reads_as_header(cells: Sequence[str]) -> bool:
    filled = [_fold(cell) for cell in cells if _fold(cell)]
    return filled[:2] == ["0", "1"] or len(set(map(_meaning, filled)) - {None}) > 1


def _header(head: Sequence[Sequence[str]], data: DataConfig) -> int | None:
    for place, cells in enumerate(head):
        if _candidates(cells, data):
            return place
    place = next((i for i, cells in enumerate(head) if sum(map(bool, map(_fold, cells))) > 1), 0)
    first, second = map(_reads_as_header, [*head[place:], [], []][:2])
    return place if first and not second else None


def _filled(rows: Rows) -> Iterator[Sequence[str]]:
    return (cells for cells in rows if "".join(cells).replace("\ufeff", "").strip())


def _table(rows: Rows, data: DataConfig) -> Iterator[Pair]:
    rows = _filled(rows)
    head = list(islice(rows, 20))
    places: Sequence[int] = numbered_places(data) or (0, 1)
    labels = set()
    if (start := _header(head, data)) is not None:
        places, labels = _places(head[start], data), set(map(_fold, head[start]))
        head = head[start + 1 :]
    for cells in chain(head, rows):
        if labels and _fold(cells[0]) in labels and set(map(_fold, cells)) == labels:
            places = _places(cells, data)
        else:
            yield cells[places[0]], cells[places[1]]


def _aligned(paths: Sequence[Path], data: DataConfig) -> Iterator[Pair]:
    stems = (re.sub(r"(\.txt)?(\.gz)?$", "", path.name.lower()) for path in paths)
    labels = [re.split(r"[._]", stem)[-1] for stem in stems]
    found = _in_language(labels, data.source), _in_language(labels, data.target)
    first, second = paths[::-1] if found in (([1], [0]), ([1], []), ([], [0])) else paths
    return zip(read_lines(first, data.encoding), read_lines(second, data.encoding), strict=False)


def _tsv(path: Path, data: DataConfig) -> Iterator[Pair]:
    return _table((line.split("\t") for line in read_lines(path, data.encoding)), data)


def _csv(path: Path, data: DataConfig) -> Iterator[Pair]:
    lines = (
        line.lstrip("\ufeff").replace("\r", " ").rstrip(" ") + "\n"
        for line in read_lines(path, data.encoding)
    )
    sample = list(islice(lines, 100))

    def fit(separator: str) -> tuple[bool, int]:
        rows = list(_filled(csv.reader(sample, delimiter=separator, skipinitialspace=True)))
        widths = Counter(len(cells) for cells in rows if len(cells) > 1)
        return _header(rows[:20], data) is not None, max(widths.values(), default=0)

    separator = max(",;\t|", key=fit)
    yield from _table(
        csv.reader(chain(sample, lines), delimiter=separator, skipinitialspace=True), data
    )


def _xlsx(path: Path, data: DataConfig) -> Iterator[Pair]:
    sheets = [[cells for _, cells in sheet.rows] for sheet in sheets_of(path)]
    for rows in sheets:
        if len(sheets) == 1 or any(_candidates(cells, data) for cells in rows[:20]):
            yield from _table(rows, data)


def _jsonl(path: Path, data: DataConfig) -> Iterator[Pair]:
    return record_pairs(records.json_lines(path, data), data, f"{path}, line")


def record_pairs(
    numbered: Iterable[tuple[int, Any]], data: DataConfig, where: str
) -> Iterator[Pair]:
    keys: list[str] = []
    for number, record in numbered:
        record = records.flat(record, where, number)
        if record.get(records.NESTED, "") is None and not record.keys() & keys:
            yield "", ""
            continue
        if not keys or not all(key in record for key in keys):
            keys = [list(record)[place] for place in _places(list(record), data)]
        source, target = (records.field_text(record[keys[side]], where, number) for side in (0, 1))
        yield source, target


def _parquet(path: Path, data: DataConfig) -> Iterator[Pair]:
    names = records.parquet_columns(path)
    places = _places([name.removeprefix(f"{records.NESTED}.") for name in names], data)
    rows = records.parquet_rows(path, [names[places[0]], names[places[1]]])
    for number, row in enumerate(rows, 1):
        source, target = (records.field_text(value, f"{path}, row", number) for value in row)
        yield source, target
