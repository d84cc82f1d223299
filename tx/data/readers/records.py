"""Records with named fields → pairs: JSON and Parquet, flat or in Hugging Face's layout."""

import contextlib
import dataclasses
import json
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from tx.config.sections import DataConfig
from tx.data.readers import columns, contents
from tx.data.readers.columns import Layout, Table
from tx.data.readers.direction import HEAD_ROWS, Reading, peek
from tx.data.readers.labels import named
from tx.data.text import (
    MAX_LINE,
    NAME_THE_ENCODING,
    File,
    Pair,
    clean,
    read_chunks,
    read_lines,
    read_whole,
)
from tx.errors import UserError

Records = Iterable[tuple[int, Any]]  # Each with its line or number.
NESTED = "translation"  # {"id": 7, "translation": {"en": "…", "de": "…"}}
# Numbers stay as they are written, and a raw tab or CR in a string is white space.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, strict=False)


def record_pairs(records: Records, data: DataConfig, where: str) -> Iterator[Pair]:
    """The pairs of numbered records. `where` and a number make an address: "a.jsonl, line" 3."""
    yield from _reading(records, data, where).pairs


def _reading(records: Records, data: DataConfig, where: str) -> Reading:
    name = where.rpartition(",")[0] or where
    head, records = peek((n, flat(record, where, n)) for n, record in records)
    whole = [(n, record) for n, record in head if record.get(NESTED, "") is not None]
    if not (whole := whole or head):
        return Reading(iter(()))
    shapes = Counter(tuple(record) for _, record in (whole[:1] if data.columns else whole))
    labels = list(shapes.most_common(1)[0][0])
    rows = [[_sample(record.get(label)) for label in labels] for _, record in whole]
    table = Table(labels, contents.columns_of(rows), f"{where} {whole[0][0]}", name)
    layout = columns.choose(table, data)
    return layout.reading(_picked(records, labels, layout, data, where), data, name)


def flat(record: Any, where: str, number: int) -> dict[str, Any]:
    if not isinstance(record, dict):
        raise UserError(f'{where} {number}: not an object such as {{"en": "…", "de": "…"}}.')
    if isinstance(nested := record.get(NESTED), dict):
        return {key: value for key, value in record.items() if key != NESTED} | nested
    return record


def _sample(value: object) -> str:
    """The value as far as it tells what its field holds."""
    if isinstance(value, bytes):
        return value[:1000].decode(errors="ignore")
    is_text = isinstance(value, str | int) and not isinstance(value, bool)
    return str(value)[:1000].encode(errors="ignore").decode() if is_text else ""


def _picked(
    records: Records, labels: Sequence[str], layout: Layout, data: DataConfig, where: str
) -> Iterator[tuple[str, ...]]:
    keys = [labels[place] for place in layout.wanted]
    for number, record in records:
        try:
            values = [record[key] for key in keys]
        except KeyError:
            if record.get(NESTED, "") is None:  # A null in place of both sides.
                yield ()
                continue
            others = _other_keys(list(record), keys, layout, data, f"{where} {number}")
            values = [record[key] for key in others]
        yield tuple([field_text(value, where, number) for value in values])


def _other_keys(
    labels: list[str], keys: Sequence[str], layout: Layout, data: DataConfig, where: str
) -> list[str]:
    """The same fields in a record that names them otherwise than the first did."""
    if all(places := [named(labels, key) for key in keys]):
        return [labels[found[0]] for found in places]
    source, target = data.source or layout.languages[0], data.target or layout.languages[1]
    data = dataclasses.replace(data, source=source, target=target)
    found = columns.candidates(labels, data)
    if not found or layout.tags or columns.numbered_places(data):
        raise columns.missing(labels, data, where)
    return [labels[place] for place in columns.only(found, labels, where)]


def field_text(value: object, where: str, number: int) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):  # NaN is pandas's null.
        return ""
    if isinstance(value, bool) or not isinstance(value, str | bytes | int):
        raise UserError(
            f"{where} {number}: {columns.listing([str(value)])} is a {type(value).__name__}, "
            "not text. Store it as a string, or choose other fields with `data.columns`."
        )
    try:  # JSON can spell half of a surrogate pair, which no encoding can write.
        return (value if isinstance(value, bytes) else str(value).encode()).decode()
    except UnicodeError:
        raise UserError(f"{where} {number}: broken Unicode. Mend or delete the record.") from None


def jsonl_pairs(path: File, data: DataConfig, counts: Counter[str]) -> Reading:
    """The pairs of a file with one JSON object, or one array [source, target], a line."""
    return _reading(json_lines(path, data), data, f"{path}, line")


def json_lines(path: File, data: DataConfig) -> Records:
    for number, line in enumerate(read_lines(path, data.encoding), 1):
        line = line.lstrip("\ufeff").strip()
        try:
            if line:
                yield number, _as_record(_DECODER.decode(line), data)
        except (json.JSONDecodeError, RecursionError) as error:
            cause = getattr(error, "msg", "nested too deeply")
            raise UserError(
                f"{path}, line {number}: not JSON ({cause}). Give one whole record a line."
            ) from None


def _as_record(value: Any, data: DataConfig) -> Any:
    """An array, as `tx corpus` prints it, gains names for its fields."""
    if not isinstance(value, list):
        return value
    is_plain_pair = len(value) == 2 and not data.columns
    names = ("source", "target") if is_plain_pair else map(str, range(1, len(value) + 1))
    return dict(zip(names, value, strict=True))


def json_pairs(path: File, data: DataConfig, counts: Counter[str]) -> Reading:
    """The pairs of one JSON document, or of JSON Lines under that name."""
    if _has_several_values(path, data.encoding):
        return jsonl_pairs(path, data, counts)
    content = read_whole(path, "Write it as JSON Lines, one record a line, which is streamed.")
    try:
        document = _DECODER.decode(content.decode(data.encoding).lstrip("\ufeff") or "[]")
    except UnicodeError:
        raise UserError(f"{path} is not {data.encoding} text. {NAME_THE_ENCODING}") from None
    except (json.JSONDecodeError, RecursionError) as error:
        raise UserError(
            f"{path} is not whole JSON ({error}). Check its `data.encoding`, or write it again."
        ) from None
    records = (_as_record(value, data) for value in _records_in(document, path))
    return _reading(enumerate(records, 1), data, f"{path}, record")


def _has_several_values(path: File, encoding: str) -> bool:
    start = bytearray()
    for chunk in read_chunks(path):
        start += chunk
        if len(start) > 4 * MAX_LINE:
            break
    text = start.decode(encoding, "replace").lstrip("\ufeff").lstrip()
    try:
        return bool(text[_DECODER.raw_decode(text)[1] :].strip())
    except (json.JSONDecodeError, RecursionError):
        return False


def _records_in(document: Any, path: File) -> Iterable[Any]:
    """An array of records, also under a key; records by their ids; or an array for each field."""
    if isinstance(document, list):
        return document
    if not isinstance(document, dict) or NESTED in document and isinstance(document[NESTED], dict):
        return [document]
    if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
        rows = (row for row in document["data"] if isinstance(row, list))  # pandas's "split".
        return (dict(zip(map(str, document["columns"]), row, strict=False)) for row in rows)
    arrays = {key: value for key, value in document.items() if isinstance(value, list) and value}
    nested = [key for key, value in arrays.items() if isinstance(value[0], dict | list)]
    if len(nested) == 1:
        return arrays[nested[0]]
    if nested or len(set(map(len, arrays.values()))) > 1:
        raise UserError(
            f"{path} has several arrays, {columns.listing(list(arrays))}, which do not make one "
            "table. Save the records that you want as one array."
        )
    if arrays:
        return (dict(zip(arrays, row, strict=True)) for row in zip(*arrays.values(), strict=True))
    if not document or not all(isinstance(value, dict) for value in document.values()):
        return [document]
    index = dict.fromkeys(key for value in document.values() for key in value)
    if all(key.isdecimal() for key in index):  # pandas's default: {"en": {"0": "…"}, "de": …}
        return ({field: cells.get(row) for field, cells in document.items()} for row in index)
    return document.values()


def parquet_pairs(path: Path, data: DataConfig, counts: Counter[str]) -> Reading:
    """The pairs of a Parquet file. Beyond its head, only their columns are read."""
    names = parquet_columns(path)
    labels = [name.removeprefix(f"{NESTED}.") for name in names]
    head, _ = peek(islice(parquet_rows(path, names, batch_size=64), HEAD_ROWS))
    sample = contents.columns_of([list(map(_sample, row)) for row in head])
    layout = columns.choose(Table(labels, sample, str(path), str(path)), data)
    rows = enumerate(parquet_rows(path, [names[place] for place in layout.wanted]), 1)
    where = f"{path}, row"
    picked = (tuple([field_text(value, where, n) for value in row]) for n, row in rows)
    return layout.reading(picked, data, str(path))


def parquet_columns(path: Path) -> list[str]:
    with _parquet_file(path) as file:
        return file.schema_arrow.empty_table().flatten().column_names


def parquet_rows(path: Path, names: list[str], batch_size: int = 4096) -> Iterator[tuple[Any, ...]]:
    import pyarrow as pa

    with _parquet_file(path) as file:
        for batch in file.iter_batches(batch_size, columns=names):
            table = pa.Table.from_batches([batch]).flatten()
            yield from zip(*(table[name].to_pylist() for name in names), strict=True)


@contextlib.contextmanager
def _parquet_file(path: Path) -> Iterator[Any]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path) as file:
            yield file
    except (pa.ArrowException, OSError, UnicodeError, KeyError) as error:
        raise UserError(
            f"{path} cannot be read as Parquet ({clean(str(error))}). Download or write it again."
        ) from None
