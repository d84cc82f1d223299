"""Tables in Excel workbooks."""

import dataclasses
import zipfile
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from tx.config.sections import DataConfig
from tx.data.readers.columns import candidates
from tx.data.readers.direction import Reading
from tx.data.readers.labels import given_languages, language_of
from tx.data.readers.table import HEAD, Row, filled, find_header, table_pairs
from tx.data.text import Pair
from tx.errors import UserError

MAX_WORKBOOK = 1_000_000_000  # Bytes, unpacked.


class Sheet(NamedTuple):
    name: str
    rows: list[Row]  # Those that are not empty.
    is_visible: bool


class _Date(str):
    """The address of a cell that Excel turned into a date or time; what was typed is lost."""


def xlsx_pairs(path: Path, data: DataConfig, counts: Counter[str]) -> Reading:
    """The pairs of a workbook's only visible sheet, or of every one that has the columns."""
    sheets = {}
    for sheet in sheets_of(path):
        if sheet.is_visible:
            sheets[sheet.name] = sheet.rows
        else:
            counts["on a hidden sheet"] += len(sheet.rows)
    wanted = [name for name, rows in sheets.items() if len(sheets) == 1 or _has_columns(rows, data)]
    if sheets and not wanted:
        raise UserError(
            f"{path}: none of the sheets {', '.join(sheets)} has a header with the two languages. "
            "Name the columns with `data.columns`=SOURCE,TARGET, or keep only one sheet."
        )
    readings: list[Reading] = []
    for name, rows in sheets.items():
        if name not in wanted or (readings and not _has_columns(rows, data)):
            counts["on a sheet without the columns"] += len(rows)
            continue
        where = f"{path}, sheet {name}"
        pairs, (source, target) = table_pairs(rows, data, counts, str(path), f"{where}, row")
        readings.append(Reading(_without_dates(pairs, where), (source, target)))
        if source and target:  # The other sheets follow the first, in whatever order they lie.
            data = dataclasses.replace(
                data, source=data.source or source, target=data.target or target
            )
    pairs = chain.from_iterable(reading.pairs for reading in readings)
    return Reading(pairs, readings[0].languages) if readings else Reading(pairs)


def _has_columns(rows: list[Row], data: DataConfig) -> bool:
    if any(candidates(cells, data) for _, cells in rows[:HEAD]):
        return True
    if (start := find_header(rows[:100], data)) is None:
        return False
    header, given = rows[start][1], given_languages(data)
    if data.columns or len(given) == 2:
        return bool(candidates(header, data, loosely=True))
    return sum(bool(language_of(label, given, loosely=True)) for label in header) > 1


def _without_dates(pairs: Iterator[Pair], where: str) -> Iterator[Pair]:
    for pair in pairs:
        for cell in pair:
            if isinstance(cell, _Date):
                raise UserError(
                    f"{where}, {cell} is stored as a date or time. "
                    "Format the column as Text, and type the cell again."
                )
        yield pair


def sheets_of(path: Path) -> list[Sheet]:
    """Each sheet that has rows."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    sheets = []
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size > MAX_WORKBOOK:
            raise UserError(f"{path} holds over {MAX_WORKBOOK:,} bytes. Save it as CSV.")
        with CalamineWorkbook.from_path(path) as workbook:
            for sheet in workbook.sheets_metadata:
                grid = workbook.get_sheet_by_name(sheet.name).to_python(skip_empty_area=False)
                rows = ((n, [_text(value, n) for value in row]) for n, row in enumerate(grid, 1))
                is_visible = sheet.visible == SheetVisibleEnum.Visible
                sheets.append(Sheet(sheet.name, list(filled(rows)), is_visible))
    except (CalamineError, OSError, zipfile.BadZipFile) as error:
        raise UserError(f"{path} cannot be read as a workbook ({error}). Save it again.") from None
    return [sheet for sheet in sheets if sheet.rows]


def _text(value: object, row: int) -> str:
    """A cell as Excel's General format shows it."""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return f"{value:.15g}"
    return value if isinstance(value, str) else _Date(f"row {row}: {value}")
