"""Which of two sides is the source: by the languages that a file names, or else by its text."""

import contextlib
import contextvars
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple, TypeVar

from tx.config.languages import known_language, same_language, same_variety
from tx.config.sections import DataConfig
from tx.data.identification import contradicts, identified, in_script_of, is_latin, likeness, pooled
from tx.data.readers.labels import Stated, given_languages
from tx.data.text import Pair, clean
from tx.errors import UserError
from tx.runtime import messages

T = TypeVar("T")
Sides = tuple[Sequence[str], Sequence[str]]  # A sample of the first side, and of the second.
Remark = tuple[str, bool]  # What a reader tells of a corpus, and whether that is a warning.

HEAD_ROWS = 1_000  # The rows from which everything about a file is decided.
_HEAD_CHARACTERS = 4_000_000
_told: set[str] = set()
_remarks: contextvars.ContextVar[list[Remark] | None] = contextvars.ContextVar(
    "remarks", default=None
)


class Reading(NamedTuple):
    """A corpus whose layout is settled."""

    pairs: Iterator[Pair]  # Not yet cleaned. A row that lacks a side has a blank in its place.
    languages: Stated = (None, None)  # Of the source and the target, as the files name them.


def peek(rows: Iterable[T]) -> tuple[list[T], Iterator[T]]:
    """The head of the rows, and all of them, the head included."""
    rows, head, size = iter(rows), [], 0
    for row in rows:
        head.append(row)
        size += len(str(row))
        if len(head) == HEAD_ROWS or size > _HEAD_CHARACTERS:
            break
    return head, chain(head, rows)


def tell_once(text: str, is_warning: bool = False) -> None:
    """The way for a reader to speak. A launch may read its corpus several times, or not at all."""
    if (remarks := _remarks.get()) is not None:
        remarks.append((text, is_warning))
    if text not in _told and not messages.is_silent():
        _told.add(text)
        (messages.warn if is_warning else messages.say)(text)


@contextlib.contextmanager
def noting_remarks() -> Iterator[list[Remark]]:
    """Collects all that `tell_once` is given, even what it does not show this time."""
    remarks: list[Remark] = []
    token = _remarks.set(remarks)
    try:
        yield remarks
    finally:
        _remarks.reset(token)


def sides_of(pairs: Sequence[Pair]) -> Sides:
    return [clean(first) for first, _ in pairs], [clean(second) for _, second in pairs]


def turned(reading: Reading) -> Reading:
    return Reading(((second, first) for first, second in reading.pairs), reading.languages[::-1])


def reversed_by_names(stated: Stated, data: DataConfig) -> bool | None:
    """Whether the first side is named for the target. None if the names do not tell."""
    for same in same_variety, same_language:
        forward, backward = (
            sum(bool(a and b and same(a, b)) for a, b in zip(stated, asked, strict=True))
            for asked in ((data.source, data.target), (data.target, data.source))
        )
        if forward != backward:
            return backward > forward
    return None


def names_disagree(stated: Stated, data: DataConfig) -> bool:
    """Whether the files name a language that was not asked for, whichever way they are read."""
    return all(
        any(a and b and not same_variety(a, b) for a, b in zip(stated, asked, strict=True))
        for asked in ((data.source, data.target), (data.target, data.source))
    )


def reversed_by_scripts(sides: Sides, source: str | None, target: str | None) -> bool:
    """Whether the scripts fit the languages only with the sides exchanged."""
    roles = _roles(sides, source, target)
    if any(in_script_of(name, other, rare_too=True) is False for name, (_, other) in roles):
        return False
    misplaced = [
        (name, own)
        for name, (own, other) in roles
        if in_script_of(name, own) is False and in_script_of(name, other)
    ]
    # The identifier is slow to load, so it is asked only where the scripts leave a doubt.
    is_plain = any(not is_latin(own) for _, own in misplaced)
    return is_plain or any(not _is_romanised(name, own) for name, own in misplaced)


def _is_romanised(language: str, texts: Sequence[str]) -> bool:
    """Latin letters may be the language itself, unless they read as another."""
    return in_script_of(language, texts) is False and is_latin(texts) and not identified(texts)


def _roles(sides: Sides, source: str | None, target: str | None) -> list[tuple[str, Sides]]:
    """Each language that is given, with its own side and the other."""
    return [(name, pair) for name, pair in ((source, sides), (target, sides[::-1])) if name]


def _scripts_confirm(sides: Sides, source: str | None, target: str | None) -> bool:
    roles = _roles(sides, source, target)
    fit = all(in_script_of(name, own) is not False for name, (own, _) in roles)
    return fit and any(in_script_of(name, other) is False for name, (_, other) in roles)


def _reversed_by_identification(sides: Sides, source: str | None, target: str | None) -> bool:
    def is_misplaced(name: str, own: Sequence[str], other: Sequence[str]) -> bool:
        here, there = likeness(name, own), likeness(name, other)
        is_elsewhere = here is not None and there is not None and here <= 0.1 and there >= 0.65
        return is_elsewhere and not _is_romanised(name, own)

    if any(is_misplaced(name, *pair) for name, pair in _roles(sides, source, target)):
        return True
    # Word lists, and the head of a corpus sorted by length. A side may be no language, as sounds.
    are_languages = all(name and known_language(name) for name in (source, target))
    return any(
        is_misplaced(name, own, other) and (are_languages or identified(own))
        for name, (own, other) in _roles((pooled(sides[0]), pooled(sides[1])), source, target)
    )


def reversed_by_text(sides: Sides, data: DataConfig, where: str, remedy: str) -> bool:
    """Whether to turn round sides that have no names. `remedy` says how the user would."""
    source, target = data.source, data.target
    if reversed_by_scripts(sides, source, target):
        asked = f"{source or 'the source'} → {target or 'the target'}"
        tell_once(f"Reading {where} the other way round: by its scripts, that is {asked}.")
        return True
    if _scripts_confirm(sides, source, target) or (
        source and target and same_language(source, target)
    ):
        return False
    if _reversed_by_identification(sides, source, target):
        settings = " and ".join(
            f"`data.{side}`={name}"
            for side, name in (("source", source), ("target", target))
            if name
        )
        raise UserError(f"{where} seems to lie the other way round from {settings}. {remedy}")
    for side, name, texts in ("source", source, sides[0]), ("target", target, sides[1]):
        if name and contradicts(name, texts):
            found = identified(texts)
            raise UserError(
                f"{where}: the {side} side is not in {name}"
                + (f"; it reads as {found}" if found else "")
                + f". Give its language as `data.{side}`. If it is {name} after all, say so in "
                "a header, or in the names of two aligned files."
            )
    return False


def checked(hinted: Stated, sides: Sides) -> Stated:
    """The languages at which a name such as de-en.tsv or to_de.txt hints, if the text allows.

    People name a file so whichever side it holds first, so its text has the last word.
    """
    first, second = hinted
    if reversed_by_scripts(sides, first, second):
        return second, first
    if not _scripts_confirm(sides, first, second):
        roles = _roles(sides, first, second)
        is_wrong = any(contradicts(language, own) for language, (own, _) in roles)
        if is_wrong or _reversed_by_identification(sides, first, second):
            return None, None
    return first, second


def tell_turned_by_name(where: str, hinted: Stated, remedy: str) -> None:
    first, second = (language or "another language" for language in hinted)
    tell_once(
        f"Reading {where} the other way round: it is named for {first}, then {second}. {remedy}"
    )


def directed(
    pairs: Iterable[Pair], stated: Stated, data: DataConfig, where: str, remedy: str
) -> Reading:
    """The pairs from data.source to data.target."""
    reverse = reversed_by_names(stated, data)
    if reverse is None and given_languages(data):
        head, pairs = peek(pairs)
        reverse = reversed_by_text(sides_of(head), data, where, remedy)
    reading = Reading(iter(pairs), stated)
    return turned(reading) if reverse else reading
