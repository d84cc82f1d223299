"""Tables in text files: tab-separated, where a quote is text, and CSV, where it is not."""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

from tx.data.readers.columns import numbered_places
from tx.data.readers.table import HEAD, Row, filled, find_header, table_pairs
from tx.data.text import Pair, read_lines
from tx.errors import UserError
from tx.sections import DataConfig

_SEPARATORS = ",;\t|"
_SAMPLE = 100  # Lines from which the separator is chosen.
_QUOTED = re.compile(r'"(?:[^"]|"")*"')  # A cell as CSV writers quote it.


def tsv_pairs(path: Path, data: DataConfig, counts: Counter[str]) -> Iterator[Pair]:
    """The pairs of a tab-separated file."""
    blanks: deque[int] = deque()

    def numbered() -> Iterator[Row]:
        for number, line in enumerate(read_lines(path, data.encoding), 1):
            if "\t" in line and not line.strip():  # As `paste` joins two blank lines.
                blanks.append(number)
            yield number, line.split("\t")

    rows = filled(numbered())
    head = list(islice(rows, HEAD))
    if head and all(len(cells) == 1 for _, cells in head):
        raise UserError(
            f"{path}, line {head[0][0]}: no tab between a source and a target. For one language "
            f"a file, give both: {path},OTHER. For commas or semicolons, name the file .csv."
        )
    rows = chain(head, rows)
    if not numbered_places(data):
        rows = _unquoted(rows, head, path)
    yield from table_pairs(rows, data, counts, f"{path}, line", tabs=True, blanks=blanks)


def _unquoted(rows: Iterable[Row], head: Sequence[Row], path: Path) -> Iterator[Row]:
    """The rows, unless their quotes are plainly a CSV writer's, as from pandas or Excel."""
    all_quoted = len(head) > 1 and all(
        _QUOTED.fullmatch(cell.strip("\ufeff\r")) for _, cells in head for cell in cells
    )
    rows = iter(rows)
    for number, cells in rows:
        quoting = [cell.strip("\ufeff\r") for cell in cells if '"' in cell]
        if not all(map(_QUOTED.fullmatch, quoting)):  # No CSV writer leaves a bare quote.
            yield from chain([(number, cells)], rows)
            return
        if all_quoted or any('"' in cell[1:-1] for cell in quoting):
            raise UserError(
                f"{path}, line {number}: cells are quoted as in CSV. To undo the quoting, name "
                "the file .csv; to keep quotes as text, number the columns: --data.columns=1,2."
            )
        yield number, cells


def csv_pairs(path: Path, data: DataConfig, counts: Counter[str]) -> Iterator[Pair]:
    """The pairs of a CSV file, whichever separator it has."""
    # The csv module would end a row at a CR, and miss a quote behind a byte-order mark.
    lines = (
        line.lstrip("\ufeff").replace("\r", " ").rstrip(" ") + "\n"
        for line in read_lines(path, data.encoding)
    )
    sample = list(islice(lines, _SAMPLE))
    rows = _rows(chain(sample, lines), _separator(sample, data, path), path, strict=True)
    yield from table_pairs(rows, data, counts, f"{path}, line")


def _rows(lines: Iterable[str], separator: str, path: Path, *, strict: bool) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    start = 1
    try:
        for cells in reader:
            yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{path}, line {start}: a quoted cell is not closed where it should be ({error}). "
            'Quote the whole cell and double the quotes in it: """Hi,"" he said."'
        ) from None


def _separator(sample: Sequence[str], data: DataConfig, path: Path) -> str:
    """The separator that reveals a header or, failing that, splits the most rows alike."""

    def fit(separator: str) -> tuple[bool, int]:
        rows = list(filled(_rows(sample, separator, path, strict=False)))
        widths = Counter(len(cells) for _, cells in rows if len(cells) > 1)
        return find_header(rows[:HEAD], data) is not None, max(widths.values(), default=0)

    fits = {separator: fit(separator) for separator in _SEPARATORS}
    best, second, *_ = sorted(fits, key=fits.__getitem__, reverse=True)
    if fits[best] == fits[second] and any(fits[best]):
        raise UserError(
            f"{path}, line 1: both {best!r} and {second!r} could separate the columns. "
            "Add a header that names the languages."
        )
    return best
