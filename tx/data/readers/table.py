"""Rows of cells → pairs: the header, the title above it, and rows that do not fit."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, repeat
from operator import itemgetter

from tx.config.languages import known_language
from tx.config.sections import DataConfig
from tx.data.readers import columns, contents
from tx.data.readers.columns import Layout, Table
from tx.data.readers.direction import Reading, peek
from tx.data.readers.labels import (
    ends_a_sentence,
    fold,
    given_languages,
    in_language,
    is_major,
    language_of,
    reads_as_header,
)
from tx.data.text import clean
from tx.errors import UserError

Row = tuple[int, list[str]]  # Its line in the file, and its cells.
Gaps = dict[int, int]  # How many blank pairs stand before the row of this number, or at the END.
END = 0
HEAD = 20  # The header is one of this many first rows that are not empty.


def is_filled(cells: Sequence[str]) -> bool:
    return bool("".join(cells).replace("\ufeff", "").strip())


def filled(rows: Iterable[Row]) -> Iterator[Row]:
    """The rows that are not empty."""
    return (row for row in rows if is_filled(row[1]))


def _first_full(head: Sequence[Row]) -> int:
    """The place of the first row that is too wide for a title."""
    widths = (sum(map(bool, map(fold, cells))) for _, cells in head[:HEAD])
    return next((i for i, width in enumerate(widths) if width > 1), 0)


def find_header(head: Sequence[Row], data: DataConfig) -> int | None:
    """The place of the row that has the columns asked for, or else reads as a header."""
    if not head:
        return None
    place = _first_full(head)
    below = contents.columns_of([cells for _, cells in head[place + 1 : 100]])
    for i, (_, cells) in enumerate(head[:HEAD]):
        if columns.candidates(cells, data) and not _has_tags(cells, below):
            return i
    cells, next_row = head[place][1], head[place + 1 : place + 2]
    if _has_tags(cells, below):
        return None
    # Among single words, "to, zu" is more likely a pair than Tongan and Zulu.
    words = [cell.isalpha() for column in below for cell in column]
    short_codes = sum(words) <= len(words) / 2
    given = given_languages(data)
    if reads_as_header(cells, given, short_codes=short_codes) or _names_two_languages(cells, data):
        # "source 1, target 1" above "source 2, target 2" is a pair like the next.
        is_like_next = any(
            reads_as_header(row, given, short_codes=False) or _names_two_languages(row, data)
            for _, row in next_row
        )
        return None if is_like_next else place
    if len(cells) > 2 and _names_its_numbers(cells, below):
        return place
    titled = (i for i in range(place + 1, min(len(head), place + 4)) if _is_titled(head, i))
    return next(titled, None)


def _has_tags(cells: Sequence[str], below: list[contents.Column]) -> bool:
    """Whether the languages that a row names are tags before its sentences, and no header."""
    places = [i for i, cell in enumerate(cells) if known_language(clean(cell))]
    if not below:
        return len(places) == 2 and sum(map(ends_a_sentence, cells)) == 2
    tags = [i for i in places if i < len(below) and contents.holds_languages(below[i])]
    return len(cells) > 2 and len(tags) > 1


def _names_two_languages(cells: Sequence[str], data: DataConfig) -> bool:
    """As "Reviewed English, Final German" does. A pair would name one language twice."""
    found = [language_of(cell, given_languages(data), loosely=True) for cell in cells]
    names = {known_language(name) for name in found if name and len(name) > 3 and is_major(name)}
    return len(names) > 1 or (not data.columns and bool(columns.candidates(cells, data, True)))


def _names_its_numbers(cells: Sequence[str], below: list[contents.Column]) -> bool:
    """Whether a word stands above each column of ids, scores or addresses."""
    above = [
        (clean(cell), column[0])
        for cell, column in zip(cells, below, strict=False)
        if column and not contents.holds_text(column) and not contents.holds_languages(column)
    ]
    # doc_id is a word above 41, but not above get_name.
    is_word = (
        not cell or contents.holds_text([cell]) or (_is_name(cell) and not _is_name(next_cell))
        for cell, next_cell in above
    )
    has_digits = any(character.isdigit() for cell, _ in above for character in cell)
    return bool(above) and all(is_word) and not has_digits and not any(map(ends_a_sentence, cells))


def _is_name(cell: str) -> bool:
    return cell.replace("_", "").isalpha()


def _is_titled(head: Sequence[Row], place: int) -> bool:
    """Whether a row of languages' names stands below a title of several cells."""
    names = {known_language(cell) for cell in map(clean, head[place][1]) if is_major(cell)}
    has_sentence = any(ends_a_sentence(cell) for _, cells in head[:place] for cell in cells)
    below = [cell for _, cells in head[place + 1 : place + 4] for cell in cells]
    return len(names) > 1 and not has_sentence and any(map(ends_a_sentence, below))


def table_pairs(
    rows: Iterable[Row],
    data: DataConfig,
    counts: Counter[str],
    name: str,
    where: str,
    gaps: Gaps | None = None,
) -> Reading:
    """The pairs of rows that are not empty. `where` and a number make an address: "a.csv, line" 3.

    With `gaps`, which fills as the rows are read, the table is plain text with tabs or bars: by
    custom it has no header, and its blank pairs keep their places.
    """
    head, rows = peek(rows)
    if not head:
        return Reading(iter(()))
    start = find_header(head, data)
    model = number, cells = head[_first_full(head) if start is None else start]
    body = head if start is None else head[start + 1 :]
    table = Table(
        [] if start is None else cells,
        contents.columns_of([cells for _, cells in body]),
        f"{where} {number}",
        name,
    )
    if start is None and data.columns and not columns.numbered_places(data):
        raise columns.missing(cells, data, table.where)
    layout = columns.choose(table, data)
    if start is None:
        _check_no_header(cells, table, layout, data, is_plain=gaps is not None)
    else:
        rows = islice(rows, start + 1, None)
        # A title of several cells may be a pair, so it does not go unmentioned.
        counts.update("above the header" for _, row in head[:start] if sum(map(bool, row)) > 1)
        # So may a header that only looks like one.
        if not columns.candidates(cells, data) and not all(layout.languages):
            counts["taken for a header"] += 1
    first_width = len(body[0][1]) if body else 0
    picked = _picked(rows, model, bool(table.labels), first_width, layout, data, where, gaps)
    return layout.reading(picked, data, name)


def _picked(
    rows: Iterable[Row],
    model: Row,
    has_header: bool,
    first_width: int,
    layout: Layout,
    data: DataConfig,
    where: str,
    gaps: Gaps | None,
) -> Iterator[tuple[str, ...]]:
    """The wanted cells of each row. `model` is the header, or else the first full row."""
    header = list(map(fold, model[1])) if has_header else []
    labels, width, last = set(header), len(model[1]), max(layout.wanted)
    longest = max(map(len, model[1])) + 8 if has_header else -1  # With a mark and some spaces.
    pick = itemgetter(*layout.wanted)
    for number, cells in rows:
        if gaps and number in gaps:
            yield from repeat((), gaps.pop(number))
        is_short = len(cells[0]) <= longest
        if is_short and fold(cells[0]) in labels and set(again := list(map(fold, cells))) == labels:
            # Files joined with cat repeat the header, perhaps in another order.
            if not columns.numbered_places(data):
                moved = (p if again == header else again.index(header[p]) for p in layout.wanted)
                pick = itemgetter(*moved)
            continue
        if len(cells) != width or width <= last:
            _check_width((number, cells), model, first_width, layout, data, where, gaps is not None)
        yield pick(cells)
    yield from repeat((), (gaps or {}).get(END, 0))


def _check_no_header(
    cells: Sequence[str], table: Table, layout: Layout, data: DataConfig, *, is_plain: bool
) -> None:
    """Refuses a first row that may be a header with unusual names."""
    if data.columns or layout.tags:
        return
    sides = [cells[place] for place in layout.places if place < len(cells)]
    # One side's name alone, as in "English, Mine", is enough to raise a doubt.
    has_label = any(len(in_language(sides, code)) == 1 for code in (data.source, data.target))
    has_number = any(
        contents.holds_numbers([clean(cell)]) and not cell[0].isalpha() for cell in cells if cell
    )
    is_long = any(len(side.split()) > 4 for side in sides)
    is_pair = is_plain or has_number or is_long or any(map(ends_a_sentence, sides))
    if has_label or not is_pair:
        raise UserError(
            f"{table.where}: cannot tell whether this is a header: {columns.listing(cells)}. "
            "If it is, name two columns with `data.columns`=SOURCE,TARGET; "
            f"if it is a pair, give their numbers: {columns.as_setting(layout.places)}."
        )


def _check_width(
    row: Row, model: Row, first_width: int, layout: Layout, data: DataConfig, where: str, tabs: bool
) -> None:
    """Refuses a row whose cells may have moved, for a separator too many or too few."""
    (number, cells), (model_number, model_cells) = row, model
    last = max(layout.wanted)
    if len(cells) <= last:
        cause = "Is a tab missing, or typed as spaces?" if tabs else "Is a separator missing?"
        raise UserError(
            f"{where} {number}: no column {last + 1} in {columns.listing(cells)}. "
            f"{cause} Mend or delete the row."
        )
    surplus, lacking = cells[len(model_cells) :], model_cells[len(cells) :]
    # Empty cells at the end are harmless, unless an empty last column may have been pushed there.
    pushed = surplus and len(cells) != first_width and len(model_cells) > last + 1
    too_wide = pushed or any(map(fold, surplus))
    fault = (
        f"{where} {number}: {len(cells)} columns, but line {model_number} has {len(model_cells)}."
    )
    if not tabs and too_wide:
        raise UserError(f'{fault} Put "quotes" around a sentence that holds the separator.')
    if tabs and (too_wide or any(map(fold, lacking))) and not columns.numbered_places(data):
        raise UserError(
            f"{fault} Look for a stray or missing tab; if rows do differ in width, "
            f"give {columns.as_setting(layout.places)}."
        )
