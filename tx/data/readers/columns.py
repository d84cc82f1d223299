"""Which two columns hold the source and the target."""

from collections.abc import Iterable, Sequence
from pathlib import PurePath
from typing import NamedTuple

from tx.config.languages import any_language, known_language, same_language
from tx.config.sections import DataConfig
from tx.data.readers import contents, direction
from tx.data.readers.contents import Column
from tx.data.readers.direction import Reading
from tx.data.readers.labels import (
    Stated,
    ends_a_sentence,
    fold,
    given_languages,
    in_language,
    in_role,
    is_major,
    language_of,
    language_pair,
    named,
    names_no_text,
    usual_pairs,
    usual_side,
)
from tx.data.readers.units import unit_pairs
from tx.data.text import clean
from tx.errors import UserError

Places = tuple[int, int]  # Of the source and the target, from 0.
Candidates = tuple[list[int], list[int]]  # The places that fit each side.


class Table(NamedTuple):
    """The head of a table, or of a file of records."""

    labels: Sequence[str]  # Empty if there is no header.
    columns: list[Column]
    where: str  # The address of its header or first row: "a.csv, line 1".
    name: str  # Of its file.


class Layout(NamedTuple):
    places: Places
    languages: Stated = (None, None)
    tags: tuple[int, ...] = ()  # The places where each row names the languages of those two.

    @property
    def wanted(self) -> tuple[int, ...]:
        return *self.places, *self.tags

    def reading(self, rows: Iterable[tuple[str, ...]], data: DataConfig, where: str) -> Reading:
        """The pairs of rows that hold the `wanted` cells. A row of no cells is a blank pair."""
        if not self.tags:
            return Reading((row or ("", "") for row in rows), self.languages)  # type: ignore[misc]
        units = (list(zip(map(clean, row[2:]), row, strict=False)) for row in rows)
        return unit_pairs(units, data, where)


def _given(data: DataConfig) -> list[str]:
    """The two halves of data.columns, or nothing if it is unset."""
    if data.columns is None:
        return []
    halves = [clean(half) for half in data.columns.split(",")]
    if len(halves) != 2 or not all(halves) or halves[0].casefold() == halves[1].casefold():
        raise UserError(
            f"`data.columns`={data.columns} must be two different columns, "
            "by name or by number from 1: english,chinese or 2,3."
        )
    return halves


def numbered_places(data: DataConfig) -> Places | None:
    """The columns, if data.columns gives both by number."""
    halves = _given(data)
    if not halves or not all(half.isdecimal() for half in halves):
        return None
    source, target = (int(half) - 1 for half in halves)
    if min(source, target) < 0:
        raise UserError(f"`data.columns`={data.columns}: columns are numbered from 1.")
    return source, target


def as_setting(places: Places) -> str:
    return f"`data.columns`={places[0] + 1},{places[1] + 1}"


def candidates(labels: Sequence[str], data: DataConfig, loosely: bool = False) -> Candidates | None:
    """The labels that fit each side: by name in data.columns, else by language, else by role.

    Only then, and only `loosely`, do labels count that have other words beside a language.
    """
    if _given(data) and not numbered_places(data):
        source, target = _given(data)
        return _if_two((named(labels, source), named(labels, target)))
    plain = _by_language(labels, data, False) or _by_role(labels)
    return plain or (_by_language(labels, data, True) if loosely else None)


def _by_role(labels: Sequence[str]) -> Candidates | None:
    return _if_two((in_role(labels, 0), in_role(labels, 1)))


def _by_language(labels: Sequence[str], data: DataConfig, loosely: bool) -> Candidates | None:
    sources, targets = (
        in_language(labels, code) or (in_language(labels, code, loosely=True) if loosely else [])
        for code in (data.source, data.target)
    )
    return _if_two((sources, targets))


def _if_two(found: Candidates) -> Candidates | None:
    return found if all(found) and len({*found[0], *found[1]}) > 1 else None


def only(found: Candidates, labels: Sequence[str], where: str) -> Places:
    sources, targets = found
    if len(sources) > 1 or len(targets) > 1:
        example = next((a, b) for a in sources for b in targets[::-1] if a != b)
        raise UserError(
            f"{where}: more than one column fits a side, among {listing(labels)}. "
            f"Choose by number, as in {as_setting(example)}."
        )
    return sources[0], targets[0]


def choose(table: Table, data: DataConfig) -> Layout:
    """The source and the target: by data.columns, else by the labels, else by the cells."""
    table = table._replace(columns=table.columns + [[]] * (len(table.labels) - len(table.columns)))
    if data.columns:
        return _as_given(table, data)
    labels = _labels_of_text(table, data)
    roles = _by_role(labels)
    found = _by_language(labels, data, loosely=False)
    if not found and not roles and not _usual_pairs(table):
        found = _by_language(labels, data, loosely=True)
    if found:
        places = only(found, table.labels, table.where)
        if places != (0, 1) and not _are_plain(labels, places, data):
            _tell_columns(table, places)
        return Layout(places, _stated(labels, places, data))
    places = only(roles, table.labels, table.where) if roles else _by_contents(table, labels, data)
    stated = _stated(labels, places, data)
    if direction.names_disagree(stated, data):
        raise missing(table.labels, data, table.where)
    is_guess = not roles and places != (0, 1) and not _are_plain(labels, places, data)
    if not any(stated) and (tags := _tags(table, places)):
        if is_guess:
            source, target = sorted(place + 1 for place in places)
            direction.tell_once(f"Reading columns {source} and {target} of {table.name}.")
        return Layout(places, tags=tags)
    reverse = direction.reversed_by_names(stated, data)
    if reverse is None:
        stated, reverse = _without_labels(table, places, stated, data)
    elif reverse:
        is_guess = not _are_plain(labels, places, data)
    if reverse:
        places, stated = places[::-1], stated[::-1]
    if is_guess or (labels and not roles and not given_languages(data)):
        _tell_columns(table, places)
    return Layout(places, stated)


def _are_plain(labels: Sequence[str], places: Places, data: DataConfig) -> bool:
    """Whether both columns are named for a language, and for nothing else."""
    return bool(labels) and all(language_of(labels[p], given_languages(data)) for p in places)


def _tell_columns(table: Table, places: Places) -> None:
    source, target = (
        listing([table.labels[place]]) if table.labels else f"column {place + 1}"
        for place in places
    )
    direction.tell_once(f"Reading {table.name} from {source} to {target}.")


def _without_labels(
    table: Table, places: Places, stated: Stated, data: DataConfig
) -> tuple[Stated, bool]:
    """The languages of two columns, and whether the file's name or the text turns them round."""
    sides = table.columns[places[0]], table.columns[places[1]]
    if not any(stated):
        hinted = language_pair(PurePath(table.name).name, given_languages(data))
        stated = direction.checked(hinted, sides) if any(hinted) else hinted
        reverse = direction.reversed_by_names(stated, data)
        if reverse and stated == hinted:
            remedy = f"If it lies otherwise, give {as_setting(places)}."
            direction.tell_turned_by_name(table.name, stated, remedy)
            return stated, True
        if reverse is False:
            return stated, False
    remedy = (
        f"If so, give {as_setting(places[::-1])}; if not, add a header that names the languages."
    )
    return stated, direction.reversed_by_text(sides, data, table.name, remedy)


def _as_given(table: Table, data: DataConfig) -> Layout:
    places = numbered_places(data)
    if places is None and (found := candidates(table.labels, data)):
        places = only(found, table.labels, table.where)
    if places is None or (table.labels and max(places) >= len(table.labels)):
        raise missing(table.labels, data, table.where)
    stated = _stated(table.labels, places, data)
    if max(places) < len(table.columns):
        sides = table.columns[places[0]], table.columns[places[1]]
        by_names = direction.reversed_by_names(stated, data)
        if by_names or direction.reversed_by_scripts(sides, data.source, data.target):
            direction.tell_once(
                f"`data.columns`={data.columns} reads {table.name} against the languages given. "
                f"For their direction, give {as_setting(places[::-1])}.",
                is_warning=True,
            )
    return Layout(places, stated)


def _labels_of_text(table: Table, data: DataConfig) -> list[str]:
    """The labels, less those that seem to name a side but stand above ids, scores or addresses."""

    is_text = [not column or contents.holds_text(column) for column in table.columns]
    meanings = [_meaning(label, data) for label in table.labels]
    of_text = [meaning for meaning, text in zip(meanings, is_text, strict=False) if text]

    def fits(place: int) -> bool:
        label, column = table.labels[place], table.columns[place]
        if is_text[place]:
            return True
        if fold(label) in ("id", "no"):  # Also the codes of Indonesian and Norwegian.
            return contents.holds_languages(column)
        if contents.holds_languages(column) and len(column) > 1:
            return sum(is_text) < 2
        # A side may be numbers, as for 7 → seven, if it is plainly named and has no rival.
        return meanings[place] is not None and meanings[place] not in of_text

    return [label if fits(place) else "" for place, label in enumerate(table.labels)]


def _meaning(label: str, data: DataConfig) -> str | int | None:
    """The language or else the side that a label plainly names."""
    if language := language_of(label, given_languages(data)):
        return any_language(language) or fold(language)
    return next((side for side in (0, 1) if in_role([label], side)), None)


def _stated(labels: Sequence[str], places: Places, data: DataConfig) -> Stated:
    if not labels:
        return None, None
    own = [clean(labels[place]) for place in places]
    first, second = (language_of(label, given_languages(data), loosely=True) for label in own)
    if any(map(is_major, own)) and all(map(any_language, own)):  # One of them may be rare.
        return first or own[0], second or own[1]
    return first, second


def _tags(table: Table, places: Places) -> tuple[int, ...]:
    """The two columns that name the languages of these, in the same order."""
    tags = [
        place
        for place, column in enumerate(table.columns)
        if place not in places and contents.holds_languages(column)
    ]
    if len(tags) != 2 or not any(known_language(table.columns[tag][0]) for tag in tags):
        return ()
    roles = [usual_side(table.labels[tag]) for tag in tags] if table.labels else []
    is_reversed = roles == [1, 0] if set(roles) == {0, 1} else places[0] > places[1]
    return tuple(tags[::-1] if is_reversed else tags)


def _usual_pairs(table: Table) -> list[Places]:
    """The columns with a pair of usual names, unless one is mostly empty."""
    rows = max(map(len, table.columns), default=0)
    found = usual_pairs(table.labels)
    return [pair for pair in found if all(len(table.columns[p]) >= rows / 2 for p in pair)]


def _by_contents(table: Table, labels: Sequence[str], data: DataConfig) -> Places:
    """The only two columns that are named for languages, have usual names, or hold sentences."""
    given = given_languages(data)
    places = [i for i, label in enumerate(labels) if language_of(label, given, loosely=True)]
    usual = _usual_pairs(table)
    if len(usual) == 1 and len(places) < 2:
        return usual[0]
    if usual and not (len(places) == 2 and _are_plain(labels, (places[0], places[1]), data)):
        raise UserError(
            f"{table.where}: several columns could be the pairs, among {listing(table.labels)}. "
            "Name two with `data.columns`=SOURCE,TARGET."
        )
    if len(places) > 2:
        raise missing(table.labels, data, table.where)
    if len(places) == 2:
        return places[0], places[1]
    is_language = len(given) == 2 and all(map(known_language, given)) and not same_language(*given)
    if len(table.columns) == 2 or (not is_language and _is_pair_with_tags(table)):
        _check_not_index(table, data, is_language)
        places = [0, 1]
    else:
        places = contents.sentence_columns(table.columns, is_language=is_language)
    if len(places) != 2:
        return _among_several(table, places, data)
    if not is_language:
        _check_skipped(table, (places[0], places[1]))
    sides = [usual_side(table.labels[place]) for place in places] if labels else []
    is_reversed = sides in ([1, 0], [1, None], [None, 0])
    return (places[1], places[0]) if is_reversed else (places[0], places[1])


def _ends_in_tags(table: Table) -> bool:
    return len(table.columns) > 2 and all(map(contents.repeats, table.columns[2:]))


def _is_pair_with_tags(table: Table) -> bool:
    """Names in code look like keys, but here nothing else could be a side."""
    if not _ends_in_tags(table) or any(map(contents.holds_numbers, table.columns[:2])):
        return False
    return contents.holds_text(table.columns[0]) or not contents.holds_prose(table.columns[1])


def _check_skipped(table: Table, places: Places) -> None:
    """Where the task may be no language, what looks like ids or tags may be a side of it."""

    def may_be_side(place: int) -> bool:
        column = table.columns[place]
        is_named = bool(table.labels) and names_no_text(table.labels[place])
        is_tag = contents.holds_languages(column) and not contents.holds_text(column)
        return bool(column) and not is_named and not is_tag

    skipped = [place for place in (0, 1) if place not in places and may_be_side(place)]
    # Ids stand before sentences. What follows a first column of text may be its answer.
    is_prose = 0 not in places and all(contents.holds_prose(table.columns[p]) for p in places)
    if skipped and not is_prose:
        raise UserError(
            f"{table.where}: cannot tell whether column {skipped[0] + 1} is a side of the pairs. "
            f"For the first two columns, give `data.columns`=1,2; for columns {places[0] + 1} "
            f"and {places[1] + 1}, give {as_setting(places)}."
        )


def _check_not_index(table: Table, data: DataConfig, is_language: bool) -> None:
    """Two columns are the pairs, unless they look like a numbered list in one language."""
    for place in 0, 1:
        column, other = table.columns[place], table.columns[1 - place]
        if is_language:
            is_index = contents.holds_numbers(column) or (
                len(column) > 1 and not contents.holds_text(column)
            )
        else:  # Numbers into words, or dates, are tasks too.
            has_sentences = sum(map(ends_a_sentence, other)) > len(other) / 2
            is_index = contents.holds_numbers(column) and (
                has_sentences or _counts_up(column, other)
            )
        if is_index and column and contents.holds_text(other) and contents.has_letters(other):
            if table.labels and is_language:
                raise missing(table.labels, data, table.where)
            raise UserError(
                f"{table.where}: column {place + 1} holds numbers or tags, not sentences, and only "
                "one other is left. If these are the pairs all the same, give `data.columns`=1,2."
            )


def _counts_up(column: Column, other: Column) -> bool:
    """Whether rising numbers stand beside what is mostly too long for their names."""
    numbers = [int(cell) for cell in column if cell.isdecimal()]
    is_long = sum(len(cell.split()) > 4 for cell in other) > len(other) / 2
    return is_long and len(numbers) == len(column) and numbers == sorted(set(numbers))


def _among_several(table: Table, places: Sequence[int], data: DataConfig) -> Places:
    """By custom the first two of a table without a header, unless the text speaks against it."""
    fitting = [contents.columns_in(name, table.columns, places) for name in given_languages(data)]
    elsewhere = any(found and not {0, 1} & {*found} for found in fitting)
    if not table.labels and list(places[:2]) == [0, 1] and not elsewhere:
        return 0, 1
    if len(fitting) == 2 and _if_two((fitting[0], fitting[1])) and max(map(len, fitting)) == 1:
        advice = f"By their text, you want {as_setting((fitting[0][0], fitting[1][0]))}."
    elif _ends_in_tags(table):
        advice = "If the first two are the pairs all the same, give `data.columns`=1,2."
    else:
        advice = "Choose two by name or by number from 1, with `data.columns`=SOURCE,TARGET."
    shown = table.labels or [column[0] if column else "" for column in table.columns]
    count = {0: "no column holds", 1: "only one column holds"}.get(len(places))
    raise UserError(
        f"{table.where}: {count or f'{len(places)} columns hold'} sentences, "
        f"among {listing(shown)}. {advice}"
    )


def missing(labels: Sequence[str], data: DataConfig, where: str) -> UserError:
    """The refusal of a header that lacks the columns asked for."""
    found = f"the columns are {listing(labels)}"
    if data.columns:
        return UserError(f"{where}: `data.columns`={data.columns} does not fit; {found}.")
    if data.source and data.target:
        return UserError(
            f"{where}: no columns for {data.source} and {data.target}; {found}. "
            "Name two with `data.columns`=SOURCE,TARGET."
        )
    return UserError(
        f"{where}: {found}. Choose two with `data.source` and `data.target`, "
        "or with `data.columns`=SOURCE,TARGET."
    )


def listing(labels: Sequence[str]) -> str:
    """Labels as a message shows them: short, since they may be sentences."""
    shown = [label if len(label) <= 30 else label[:29] + "…" for label in map(clean, labels)]
    return ", ".join(map(repr, shown[:20])) + (", …" if len(shown) > 20 else "") or "none"
