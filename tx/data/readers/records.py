"""Records with named fields → pairs: JSON Lines and Parquet, flat or in Hugging Face's layout."""

import json
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from tx.data.readers import columns
from tx.data.text import Pair, clean, read_lines
from tx.errors import UserError
from tx.sections import DataConfig

_NESTED = "translation"  # {"id": 7, "translation": {"en": "…", "de": "…"}}


def record_pairs(
    records: Iterable[tuple[int, Any]], data: DataConfig, where: str
) -> Iterator[Pair]:
    """The pairs of numbered records. `where` and a number make an address: "a.jsonl, line" 3."""
    keys: list[str] = []
    for number, record in records:
        if not isinstance(record, dict):
            raise UserError(f'{where} {number}: not an object such as {{"en": "…", "de": "…"}}.')
        nested = record.get(_NESTED, "")
        if isinstance(nested, dict):
            record = {key: value for key, value in record.items() if key != _NESTED} | nested
        elif nested is None and not record.keys() & keys:
            yield "", ""  # A null in place of both sides.
            continue
        if not keys or not all(key in record for key in keys):
            labels = list(record)
            if keys and columns.numbered_places(data):  # The first record fixed their meaning.
                raise columns.missing(labels, data, f"{where} {number}")
            keys = [labels[place] for place in columns.choose(labels, data, f"{where} {number}")]
        yield _text(record[keys[0]], where, number), _text(record[keys[1]], where, number)


def _text(value: object, where: str, number: int) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):  # NaN is pandas's null.
        return ""
    if isinstance(value, bool) or not isinstance(value, str | bytes | int):
        raise UserError(
            f"{where} {number}: {columns.listing([str(value)])} is a {type(value).__name__}, "
            "not text. Store it as a string, or choose other fields with --data.columns."
        )
    try:  # JSON can spell half of a surrogate pair, which no encoding can write.
        return (value if isinstance(value, bytes) else str(value).encode()).decode()
    except UnicodeError:
        raise UserError(f"{where} {number}: broken Unicode. Mend or delete the record.") from None


def jsonl_pairs(path: Path, data: DataConfig, counts: Counter[str]) -> Iterator[Pair]:
    """The pairs of a file with one JSON object, or one array [source, target], a line."""
    # Numbers stay as they are written, and a raw tab or CR in a string is white space.
    decoder = json.JSONDecoder(parse_int=str, parse_float=str, strict=False)

    def records() -> Iterator[tuple[int, Any]]:
        for number, line in enumerate(read_lines(path, data.encoding), 1):
            line = line.lstrip("\ufeff").strip()
            try:
                if line:
                    yield number, _as_record(decoder.decode(line), data)
            except (json.JSONDecodeError, RecursionError) as error:
                cause = getattr(error, "msg", "nested too deeply")
                raise UserError(
                    f"{path}, line {number}: not JSON ({cause}). Give one whole record a line."
                ) from None

    return record_pairs(records(), data, f"{path}, line")


def _as_record(value: Any, data: DataConfig) -> Any:
    """An array, as `tx corpus` prints it, gains names for its fields."""
    if not isinstance(value, list):
        return value
    is_plain_pair = len(value) == 2 and not data.columns
    names = ("source", "target") if is_plain_pair else map(str, range(1, len(value) + 1))
    return dict(zip(names, value, strict=True))


def parquet_pairs(path: Path, data: DataConfig, counts: Counter[str]) -> Iterator[Pair]:
    """The pairs of a Parquet file. Only their two columns are read."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path) as file:
            names = file.schema_arrow.empty_table().flatten().column_names
            labels = [name.removeprefix(f"{_NESTED}.") for name in names]
            wanted = [names[place] for place in columns.choose(labels, data, str(path))]
            where, done = f"{path}, row", 0
            for batch in file.iter_batches(4096, columns=wanted):
                table = pa.Table.from_batches([batch]).flatten()
                rows = zip(*(table[name].to_pylist() for name in wanted), strict=True)
                for number, (source, target) in enumerate(rows, done + 1):
                    yield _text(source, where, number), _text(target, where, number)
                done += len(table)
    except (pa.ArrowException, OSError, UnicodeError, KeyError) as error:
        raise UserError(
            f"{path} cannot be read as Parquet ({clean(str(error))}). Download or write it again."
        ) from None
