"""Tables in Excel workbooks."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from tx.data.readers.columns import candidates
from tx.data.readers.table import HEAD, Row, filled, table_pairs
from tx.data.text import Pair
from tx.errors import UserError
from tx.sections import DataConfig


class _Date(str):
    """The address of a cell that Excel turned into a date or time; what was typed is lost."""


def xlsx_pairs(path: Path, data: DataConfig, counts: Counter[str]) -> Iterator[Pair]:
    """The pairs of a workbook's only sheet, or of every sheet that has the columns."""
    sheets = _sheets(path)
    wanted = [
        name
        for name, rows in sheets.items()
        if len(sheets) == 1 or any(candidates(cells, data) for _, cells in rows[:HEAD])
    ]
    if sheets and not wanted:
        raise UserError(
            f"{path}: none of the sheets {', '.join(sheets)} has a header with the two languages. "
            "Name the columns with --data.columns=SOURCE,TARGET, or keep only one sheet."
        )
    for name, rows in sheets.items():
        if name not in wanted:
            counts["on a sheet without the columns"] += len(rows)
            continue
        for pair in table_pairs(rows, data, counts, f"{path}, sheet {name}, row"):
            for cell in pair:
                if isinstance(cell, _Date):
                    raise UserError(
                        f"{path}, sheet {name}, {cell} is stored as a date or time. "
                        "Format the column as Text, and type the cell again."
                    )
            yield pair


def _sheets(path: Path) -> dict[str, list[Row]]:
    """The rows of each sheet that has any."""
    from python_calamine import CalamineError, CalamineWorkbook

    sheets = {}
    try:
        with CalamineWorkbook.from_path(path) as workbook:
            for name in workbook.sheet_names:
                grid = workbook.get_sheet_by_name(name).to_python(skip_empty_area=False)
                rows = ((n, [_text(value, n) for value in row]) for n, row in enumerate(grid, 1))
                sheets[name] = list(filled(rows))
    except (CalamineError, OSError) as error:
        raise UserError(f"{path} cannot be read as a workbook ({error}). Save it again.") from None
    return {name: rows for name, rows in sheets.items() if rows}


def _text(value: object, row: int) -> str:
    """A cell as Excel's General format shows it."""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return f"{value:.15g}"
    return value if isinstance(value, str) else _Date(f"row {row}: {value}")
