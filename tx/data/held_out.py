"""The sets of validation or test pairs: what each is called, and in which direction it is read."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

from tx.config.directions import UNNAMED, Direction, choose, fitting
from tx.config.sections import DataConfig
from tx.config.specs import check_held_out, parse_spec
from tx.data.corpus import BLANK, CORPUS_FORMAT, held_out_spec, read_pairs, stated_languages
from tx.data.text import Pair
from tx.errors import UserError

MOST_SETS = 1_000


class HeldOut(NamedTuple):
    name: str
    direction: Direction
    pairs: list[Pair]
    spec: str | None = None  # None for pairs that were taken from the training corpus.
    blank_rows: Sequence[int] = ()  # Of its files, from 0: those that gave no pair.

    @classmethod
    def from_json(cls, stored: Sequence[Any]) -> "HeldOut":
        name, direction, pairs, spec, blank_rows = stored
        return cls(name, Direction(*direction), list(map(tuple, pairs)), spec, tuple(blank_rows))


def joined(sets: Sequence[HeldOut]) -> list[Pair]:
    return [pair for each in sets for pair in each.pairs]


def read_sets(
    specs: Sequence[str],
    split: str,
    data: DataConfig,
    directions: Sequence[Direction],
    dropped: Counter[str],
    *,
    asked: Direction = UNNAMED,
    usual: Direction = UNNAMED,
    corpus_format: int = CORPUS_FORMAT,
) -> list[HeldOut]:
    """The pairs of each SPEC, for a model with these directions.

    Args:
        specs: One for each set.
        split: "valid" or "test".
        data: The columns and the encoding of a SPEC that has none of its own.
        directions: The model's.
        dropped: It gains what is dropped, by reason.
        asked: The languages of a SPEC that has none of its own.
        usual: The direction to take where nothing else tells.
        corpus_format: Whose rules read the files.
    """
    if len(specs) > MOST_SETS:
        raise UserError(f"`data.{split}` takes {MOST_SETS:,} sets at most, not {len(specs):,}.")
    sets = []
    for spec in (held_out_spec(spec, split) for spec in specs):
        check_held_out(spec)
        direction = _direction_of(spec, data, directions, asked, usual)
        reading = dataclasses.replace(data, source=direction.source, target=direction.target)
        counts: Counter[str] = Counter()
        pairs = read_pairs([spec], reading, counts, corpus_format)
        rows = {i + counts[BLANK]: pair for i, pair in enumerate(pairs)}
        blanks = tuple(i for i in range(len(rows) + counts[BLANK]) if i not in rows)
        sets.append(HeldOut("", direction, list(rows.values()), spec, blanks))
        dropped.update(counts)
    return named(sets, split)


def named(sets: Sequence[HeldOut], split: str) -> list[HeldOut]:
    """Those without a name of their own get the shortest kind that tells all of them apart."""
    options = [_possible_names(each, split) for each in sets]
    for names in zip(*options, strict=True):
        if len(set(names)) == len(sets):
            return [each._replace(name=name) for each, name in zip(sets, names, strict=True)]
    for name, _ in Counter(own[-1] for own in options).most_common(1):
        raise UserError(
            f"`data.{split}` has two sets called {name}. Leave one out, or give each its @name."
        )
    return []


def _possible_names(held_out: HeldOut, split: str) -> list[str]:
    spec = parse_spec(held_out.spec or split)
    stem = PurePath(spec.place.partition(",")[0]).name.lstrip(".").partition(".")[0]
    languages = "-".join(filter(None, held_out.direction))
    names = [
        stem,
        languages or stem,
        f"{stem} {languages}",
        spec.place,
        f"{spec.place} {languages}",
    ]
    return [spec.name or name.strip() for name in names]


def _direction_of(
    text: str, data: DataConfig, directions: Sequence[Direction], asked: Direction, usual: Direction
) -> Direction:
    """By the SPEC's options, then by the languages that its files name, and then as usual."""
    spec = parse_spec(text)
    asked = Direction(spec.source, spec.target).filled(asked)
    if len(directions) > 1 and not all(asked) and (stated := stated_languages(text, data)):
        written = Direction(*stated)
        ways = [way for way in (written, written.reverse) if asked.likeness(way) or not any(asked)]
        named = [each for way in ways for each in fitting(directions, asked.filled(way))]
        if len(named) > 1 and "," in spec.place and not usual.likeness(written):
            usual = UNNAMED  # Two files in the other order may well mean the other direction.
        if len(named) == 1 or (ways and not named):
            asked = named[0] if named else asked.filled(ways[0])
        directions = named or directions
    found = fitting(directions, asked)
    if len(found) > 1 and any(usual) and len(likely := fitting(found, usual)) == 1:
        return likely[0]
    if len({each.target for each in found}) > 1:
        raise UserError(
            f"{text} could be {' or '.join(map(str, found))}. Say which, as in "
            f"{text}@source={found[0].source}@target={found[0].target}."
        )
    try:
        return choose(directions, asked)
    except UserError as error:
        raise UserError(f"{text}: {error}") from None
