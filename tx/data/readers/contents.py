"""Which columns hold sentences, to judge by their cells."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import zip_longest

from tx.config.languages import LATIN, any_language, known_language, usual_script
from tx.data.identification import in_script_of, likeness
from tx.data.readers.labels import ends_a_sentence
from tx.data.text import clean

Column = list[str]  # Its clean cells in the head of a table, without the blank ones.

_NUMBER = re.compile(
    r"[A-Za-z_#+-]*[.,]?\d[\w.,:/%+-]*"  # 41, s41, -0.93, 1e-3
    r"|\d{1,4}[-/.]\d\d?[-/.]\d{1,4} [\d:.+]+( ?[A-Z]+)?",  # A date and a time.
    re.ASCII,
)
_KEY = re.compile(r"(?=.*[\d_/:]|.*\.\w)[\w#.:/|@=+-]+", re.ASCII)  # menu.open, doc_a, a hash.
_ADDRESS = re.compile(r"([a-z][a-z0-9+]*://|www\.)\S+|[^\s@]+@[^\s@]+")
_TAG = re.compile(r"[a-z]{2,3}([-_]\w+)*")
_MISSING = {"nan", "na", "n/a", "null", "none", "-", "\\n"}
_LETTER = re.compile(r"[^\W\d_]")


def columns_of(rows: Sequence[Sequence[str]]) -> list[Column]:
    widest = zip_longest(*(cells[:200] for cells in rows), fillvalue="")
    return [[text for cell in column if (text := clean(cell[:300]))] for column in widest]


def _mostly(column: Column, test: Callable[[str], object]) -> bool:
    cells = [cell for cell in column if cell.casefold() not in _MISSING]
    return bool(cells) and sum(bool(test(cell)) for cell in cells) >= 0.9 * len(cells)


def holds_numbers(column: Column) -> bool:
    return _mostly(column, _NUMBER.fullmatch)


def holds_languages(column: Column) -> bool:
    """Whether it is a column of tags such as deu or en-GB. Words that are also codes vary more."""
    if len(set(column)) > max(2, len(column) // 10):
        return False
    return _mostly(
        column, lambda tag: known_language(tag) or (_TAG.fullmatch(tag) and any_language(tag))
    )


def holds_text(column: Column) -> bool:
    """Whether the cells are anything but ids, scores, addresses and the tags of languages."""
    is_data = _mostly(
        column, lambda cell: any(p.fullmatch(cell) for p in (_NUMBER, _KEY, _ADDRESS))
    )
    # A class such as "yes" is also the code of some rare language.
    is_tag = holds_languages(column) and _mostly(column, known_language)
    return bool(column) and not is_data and not is_tag


def has_letters(column: Column) -> bool:
    return sum(bool(_LETTER.search(cell)) for cell in column) > len(column) / 2


def holds_prose(column: Column) -> bool:
    return sum(len(cell.split()) > 2 or ends_a_sentence(cell) for cell in column) > len(column) / 2


def repeats(column: Column) -> bool:
    """As the name of a domain or a document does, and not a sentence with many translations."""
    kinds = len(set(column))
    if kinds > 1 and sum(map(ends_a_sentence, column)) > len(column) / 2:
        return False
    is_one_word = kinds == 1 and len(column) > 1 and re.fullmatch(r"[\w-]+", column[0], re.ASCII)
    return bool(is_one_word) or (len(column) >= 20 and kinds <= len(column) / 10)


def sentence_columns(columns: Sequence[Column], *, is_language: bool) -> list[int]:
    """The places of the columns that may be a side of the pairs.

    Unless the task `is_language`, digits, signs and classes in the first two are sides too.
    """
    places = [
        place
        for place, column in enumerate(columns)
        if holds_text(column) and not (place > 1 and repeats(column))
    ]
    rows = max(map(len, columns), default=0)

    def is_credit(place: int) -> bool:
        starts = Counter(cell[:12] for cell in columns[place] if len(cell) > 12)
        alike = max(starts.values(), default=0)
        return place in places[2:] and alike > max(1, 0.8 * len(columns[place]))

    doubts: list[Callable[[int], bool]] = [
        is_credit,
        lambda place: place in places[2:] and len(columns[place]) < rows / 2,  # Notes.
        lambda place: (is_language or place != 1 or 0 not in places) and repeats(columns[place]),
        lambda place: (is_language or place > 1) and not has_letters(columns[place]),
    ]
    for is_doubtful in doubts:
        if len(rest := [place for place in places if not is_doubtful(place)]) >= 2:
            places = rest
    return places


def columns_in(language: str, columns: Sequence[Column], places: Sequence[int]) -> list[int]:
    """Those of the places whose text is in the language, by its script or by identification."""
    fitting = [place for place in places if in_script_of(language, columns[place])]
    if len(fitting) == 1 and usual_script(language) != LATIN:
        return fitting
    return [p for p in fitting if len(fitting) == 1 or (likeness(language, columns[p]) or 0) > 0.6]
