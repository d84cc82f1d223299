"""Rows of cells → pairs: the header, the title above it, and rows that do not fit."""

import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

from tx.data.readers import columns
from tx.data.readers.columns import Places
from tx.data.readers.labels import fold, in_language, reads_as_header
from tx.data.text import Pair
from tx.errors import UserError
from tx.sections import DataConfig

Row = tuple[int, list[str]]  # Its line in the file, and its cells.
HEAD = 20  # The header is one of this many first rows that are not empty.
_IDENTIFIER = re.compile(r"[A-Za-z_#-]*\d[\w.:/-]*", re.ASCII)


def filled(rows: Iterable[Row]) -> Iterator[Row]:
    """The rows that are not empty."""
    return (row for row in rows if "".join(row[1]).replace("\ufeff", "").strip())


def _first_full(head: Sequence[Row]) -> int:
    """The place of the first row that is too wide for a title."""
    return next((i for i, (_, cells) in enumerate(head) if sum(map(bool, map(fold, cells))) > 1), 0)


def find_header(head: Sequence[Row], data: DataConfig) -> int | None:
    """The place of the row that has the columns asked for, or else reads as a header."""
    for place, (_, cells) in enumerate(head):
        if columns.candidates(cells, data):
            return place
    place = _first_full(head)
    # "source 1, target 1" above "source 2, target 2" is a pair like the next.
    first, second = (reads_as_header(cells) for _, cells in [*head[place:], (0, []), (0, [])][:2])
    return place if first and not second else None


def table_pairs(
    rows: Iterable[Row],
    data: DataConfig,
    counts: Counter[str],
    where: str,
    *,
    tabs: bool = False,
    blanks: deque[int] | None = None,
) -> Iterator[Pair]:
    """The pairs of a table. `where` and a row's number make its address: "a.csv, line" 3.

    With `tabs` the table is plain tab-separated text, which by custom has no header. `blanks`
    has the numbers of the empty rows read so far that are blank pairs, and keep their places.
    """
    rows = filled(rows)
    head = list(islice(rows, HEAD))
    if not head:
        return
    start = find_header(head, data)
    header: list[str] = []
    if start is None:
        places = _without_header(head, data, where, tabs)
        model = head[_first_full(head)]
    else:
        model = number, header = head[start]
        places = columns.choose(header, data, f"{where} {number}")
        titles, head = head[:start], head[start + 1 :]
        _check_not_index(model, head, places, data, where)
        # A title of several cells may be a pair, so it does not go unmentioned.
        counts.update("above the header" for _, cells in titles if sum(map(bool, cells)) > 1)
        if not columns.candidates(header, data):  # So may a header that only looks like one.
            counts["taken for a header"] += 1
    labels, header_number = set(map(fold, header)), model[0] if header else 0
    first_width = len(head[0][1]) if head else 0
    for number, cells in chain(head, rows):
        while blanks and blanks[0] < number:
            if blanks.popleft() > header_number:
                yield "", ""
        if labels and fold(cells[0]) in labels and set(map(fold, cells)) == labels:
            # Files joined with cat repeat the header, perhaps in another order.
            places = columns.choose(cells, data, f"{where} {number}")
            continue
        if len(cells) != len(model[1]) or len(cells) <= max(places):
            _check_width((number, cells), model, first_width, places, data, where, tabs)
        yield cells[places[0]], cells[places[1]]
    yield from [("", "")] * len(blanks or ())


def _check_not_index(
    header: Row, head: Sequence[Row], places: Places, data: DataConfig, where: str
) -> None:
    """The codes of Indonesian and Norwegian are also the usual names of an index column."""
    number, labels = header
    for place in places:
        column = [cells[place].strip() for _, cells in head if len(cells) > place]
        is_index = fold(labels[place]) in ("id", "no") and all(map(_IDENTIFIER.fullmatch, column))
        if is_index and not data.columns:
            raise UserError(
                f"{where} {number}: column {labels[place]} holds numbers, not sentences. Choose "
                f"from {columns.listing(labels)} with --data.columns=SOURCE,TARGET."
            )


def _without_header(head: Sequence[Row], data: DataConfig, where: str, tabs: bool) -> Places:
    """The columns of a table in which no header was found, unless that takes a guess."""
    if places := columns.numbered_places(data):
        return places
    number, cells = head[_first_full(head)]
    if data.columns:
        raise columns.missing(cells, data, f"{where} {number}")
    # One side's name alone, as in "English, Klingon", is enough to raise a doubt.
    has_label = any(len(in_language(cells, code)) == 1 for code in (data.source, data.target))
    if has_label or not tabs:
        raise UserError(
            f"{where} {number}: cannot tell whether this is a header: {columns.listing(cells)}. "
            "If it is, name two columns with --data.columns=SOURCE,TARGET; "
            "if it is a pair, give their numbers: --data.columns=1,2."
        )
    full = [cells for _, cells in head if len(cells) > 1]
    for place in (0, 1):
        column = [cells[place].strip() for cells in full]
        is_constant = len(column) == HEAD and len(set(column)) == 1 and len(cells) > 2
        if column and (is_constant or all(map(_IDENTIFIER.fullmatch, column))):
            raise UserError(
                f"{where} {number}: column {place + 1} holds numbers or tags, not sentences: "
                f"{columns.listing(cells)}. Give two columns by number, as in --data.columns=2,3."
            )
    return 0, 1


def _check_width(
    row: Row, model: Row, first_width: int, places: Places, data: DataConfig, where: str, tabs: bool
) -> None:
    """Refuses a row whose cells may have moved, for a separator too many or too few."""
    (number, cells), (model_number, model_cells) = row, model
    if len(cells) <= max(places):
        cause = "Is a tab missing, or typed as spaces?" if tabs else "Is a separator missing?"
        raise UserError(
            f"{where} {number}: no column {max(places) + 1} in {columns.listing(cells)}. "
            f"{cause} Mend or delete the row."
        )
    surplus, lacking = cells[len(model_cells) :], model_cells[len(cells) :]
    # Empty cells at the end are harmless, unless an empty last column may have been pushed there.
    pushed = surplus and len(cells) != first_width and len(model_cells) > max(places) + 1
    too_wide = pushed or any(map(fold, surplus))
    fault = (
        f"{where} {number}: {len(cells)} columns, but line {model_number} has {len(model_cells)}."
    )
    if not tabs and too_wide:
        raise UserError(f'{fault} Put "quotes" around a sentence that holds the separator.')
    if tabs and (too_wide or any(map(fold, lacking))) and not columns.numbered_places(data):
        raise UserError(
            f"{fault} Look for a stray or missing tab; if rows do differ in width, "
            f"give --data.columns={places[0] + 1},{places[1] + 1}."
        )
