"""Tables in text files: with tabs or bars, where a quote is text, and CSV, where it is not."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from tx.config.sections import DataConfig
from tx.data.readers.columns import numbered_places
from tx.data.readers.direction import Reading, peek
from tx.data.readers.table import END, Gaps, Row, filled, find_header, is_filled, table_pairs
from tx.data.text import MAX_LINE, File, read_lines
from tx.errors import UserError

BARS = "|||"  # Between the sides of a pair, for word aligners.
_SEPARATORS = ",;\t|"
_SAMPLE = 100  # Lines from which the separator is chosen.
_QUOTED = re.compile(r'"(?:[^"]|"")*+"')  # A cell as CSV writers quote it.
# Such cells and ones with no quote, up to one that the end of a sample may have cut.
_AS_CSV = re.compile(rf'(?:(?:{_QUOTED.pattern}|[^"\t\n]*+)[\t\n])*+(?:"(?:[^"]|"")*+)?')


def plain_separator(lines: Sequence[str]) -> str | None:
    """Tabs or bars: whichever more of the lines have."""
    tabs, bars = (sum(separator in line for line in lines) for separator in ("\t", BARS))
    return BARS if bars > tabs else "\t" if tabs else None


def tsv_pairs(path: File, data: DataConfig, counts: Counter[str]) -> Reading:
    """The pairs of a file with tabs or three bars between its columns."""
    head, lines = peek(read_lines(path, data.encoding))
    separator = plain_separator(head)
    first = next((number for number, line in enumerate(head, 1) if is_filled([line])), None)
    if first and not separator:
        raise UserError(
            f"{path}, line {first}: no tab between a source and a target. For one language "
            f"a file, give both: {path},OTHER. For commas or semicolons, name the file .csv."
        )
    rows: Iterator[Row] = ((n, line.split(separator or "\t")) for n, line in enumerate(lines, 1))
    if separator == "\t" and numbered_places(data) != (0, 1):
        if _is_quoted_as_csv(head):
            rows = _csv_rows(map(_for_csv, lines), "\t", path, strict=True)
        else:
            rows = _with_late_quoting(rows, path)
    gaps: Gaps = {}
    return table_pairs(_without_blanks(rows, gaps), data, counts, str(path), f"{path}, line", gaps)


def _without_blanks(rows: Iterable[Row], gaps: Gaps) -> Iterator[Row]:
    """The rows that are not empty. `gaps` gains those that `paste` makes of two blank lines."""
    blanks = 0
    for row in rows:
        if is_filled(row[1]):
            if blanks:
                gaps[row[0]], blanks = blanks, 0
            yield row
        elif len(row[1]) > 1:
            blanks += 1
    gaps[END] = blanks


def _is_quoted_as_csv(head: Sequence[str]) -> bool:
    """Whether the quotes are plainly a CSV writer's, as from pandas or Excel."""
    text = "".join(_for_csv(line) for line in head if line.strip())
    if '"' not in text or not _AS_CSV.fullmatch(text):
        return False
    quoted = _QUOTED.findall(text)
    all_quoted = len(quoted) > 2 and not _QUOTED.sub("", text).strip()
    return all_quoted or any('"' in cell[1:-1] for cell in quoted)


def _with_late_quoting(rows: Iterator[Row], path: File) -> Iterator[Row]:
    """The rows of a file whose head leaves it open. Its first quotes of either kind settle it."""
    is_csv = has_kept_quotes = False
    for number, cells in rows:
        quoting = [cell.strip("\ufeff\r") for cell in cells if '"' in cell]
        if quoting:
            is_bare = not all(map(_QUOTED.fullmatch, quoting))  # No CSV writer leaves one so.
            if is_bare and not is_csv:
                yield number, cells
                yield from rows
                return
            is_csv = is_csv or any('"' in cell[1:-1] for cell in quoting)
            if is_csv and (is_bare or has_kept_quotes):
                raise UserError(
                    f"{path}, line {number}: some cells are quoted as in CSV. To undo all quoting, "
                    "name the file .csv; to keep quotes as text, put the source and the target "
                    "first and give `data.columns`=1,2."
                )
            if is_csv:
                cells = next(csv.reader([_for_csv("\t".join(cells))], delimiter="\t"))
            has_kept_quotes = not is_csv
        yield number, cells


def _for_csv(line: str) -> str:
    # The csv module would end a row at a CR, and miss a quote behind a byte-order mark.
    return line.lstrip("\ufeff").replace("\r", " ").rstrip(" ") + "\n"


def csv_pairs(path: File, data: DataConfig, counts: Counter[str]) -> Reading:
    """The pairs of a CSV file, whichever separator it has."""
    head, lines = peek(map(_for_csv, read_lines(path, data.encoding)))
    rows = _csv_rows(lines, _separator(head[:_SAMPLE], data, path), path, strict=True)
    return table_pairs(filled(rows), data, counts, str(path), f"{path}, line")


def _csv_rows(lines: Iterable[str], separator: str, path: File, *, strict: bool) -> Iterator[Row]:
    start, size = 1, 0

    def bounded() -> Iterator[str]:
        nonlocal size
        for line in lines:
            size += len(line)
            if size > MAX_LINE + 1:
                raise csv.Error(f"the row has over {MAX_LINE:,} characters")
            yield line

    reader = csv.reader(bounded(), delimiter=separator, skipinitialspace=True, strict=strict)
    try:
        for cells in reader:
            yield start, cells
            start, size = reader.line_num + 1, 0
    except csv.Error as error:
        raise UserError(
            f"{path}, line {start}: a quoted cell is not closed where it should be ({error}). "
            'Quote the whole cell and double the quotes in it: """Hi,"" he said."'
        ) from None


def _separator(sample: Sequence[str], data: DataConfig, path: File) -> str:
    """The separator that reveals a header or, failing that, splits the most rows alike."""

    def fit(separator: str) -> tuple[bool, int]:
        rows = list(filled(_csv_rows(sample, separator, path, strict=False)))
        widths = Counter(len(cells) for _, cells in rows if len(cells) > 1)
        return find_header(rows, data) is not None, max(widths.values(), default=0)

    fits = {separator: fit(separator) for separator in _SEPARATORS}
    best, second, *_ = sorted(fits, key=fits.__getitem__, reverse=True)
    if fits[best] == fits[second] and any(fits[best]):
        raise UserError(
            f"{path}, line 1: both {best!r} and {second!r} could separate the columns. "
            "Add a header that names the languages."
        )
    return best
