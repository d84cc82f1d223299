"""The sets of validation or test pairs: what each is called, and in which direction it is read."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

from tx.config.directions import UNNAMED, Direction, choose, choose_freely, fitting, in_common
from tx.config.sections import DataConfig
from tx.config.specs import check_held_out, parse_spec
from tx.data.corpus import BLANK, CORPUS_FORMAT, held_out_spec, read_pairs, stated_languages
from tx.data.text import Pair
from tx.errors import UserError
from tx.runtime.messages import quote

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
    is_many_to_many: bool = False,
) -> list[HeldOut]:
    """The pairs of each SPEC, for a model with these directions.

    Args:
        specs: One for each set.
        split: "valid" or "test".
        data: The columns and the encoding of a SPEC that has none of its own.
        directions: The model's.
        dropped: It gains what is dropped, by reason.
        asked: The languages of a SPEC that has none of its own. One that has others is left out.
        usual: The direction to take where nothing else tells.
        corpus_format: Whose rules read the files.
        is_many_to_many: Whether the model takes any other direction too.
    """
    if len(specs) > MOST_SETS:
        raise UserError(f"`data.{split}` takes {MOST_SETS:,} sets at most, not {len(specs):,}.")
    sets, usual = [], usual.filled(in_common(directions)) if is_many_to_many else usual
    for spec in (held_out_spec(spec, split) for spec in specs):
        check_held_out(spec)
        is_needed = len(directions) > 1 or any(asked) or is_many_to_many
        ways = _stated_ways(spec, data, asked.filled(usual), is_many_to_many) if is_needed else []
        if any(asked) and not fitting(ways or [_options(spec)], asked):
            quote(f"Leaving out {spec}, which is not {asked.in_words}.")
            continue
        if is_many_to_many:
            direction = _any_direction_of(spec, ways, directions, asked)
        else:
            direction = _direction_of(
                spec, ways if len(directions) > 1 else [], directions, asked, usual
            )
        reading = dataclasses.replace(data, source=direction.source, target=direction.target)
        counts: Counter[str] = Counter()
        pairs = read_pairs([spec], reading, counts, corpus_format)
        rows = {i + counts[BLANK]: pair for i, pair in enumerate(pairs)}
        blanks = tuple(i for i in range(len(rows) + counts[BLANK]) if i not in rows)
        sets.append(HeldOut("", direction, list(rows.values()), spec, blanks))
        dropped.update(counts)
    if specs and not sets:
        raise UserError(
            f"No set is {asked.in_words}. If files are named for other languages than they hold, "
            "give the SPEC its @source and @target."
        )
    return named(sets, split)


def named(sets: Sequence[HeldOut], split: str) -> list[HeldOut]:
    """Those without a name of their own get the shortest kind that tells all of them apart."""
    if not (options := [_possible_names(each, split) for each in sets]):
        return []
    for names in zip(*options, strict=True):
        if len(set(names) - {"mean"}) == len(sets):  # Tables have a mean of their own.
            return [each._replace(name=name) for each, name in zip(sets, names, strict=True)]
    ((name, _),) = Counter(own[-1] for own in options).most_common(1)
    raise UserError(
        f"`data.{split}` has two sets called {name}. Leave one out, or give each its @name."
    )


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


def _options(text: str) -> Direction:
    spec = parse_spec(text)
    return Direction(spec.source, spec.target)


def _stated_ways(text: str, data: DataConfig, likely: Direction, as_spelt: bool) -> list[Direction]:
    """The directions that the files' own languages and the options allow, the files' order first.

    `likely` chooses among the columns of a table that has more than two.
    """
    own, data = (
        _options(text),
        dataclasses.replace(data, source=likely.source, target=likely.target),
    )
    if all(own) or not (stated := stated_languages(text, data, as_spelt)):
        return []
    ways = Direction(*stated), Direction(*stated).reverse
    return [own.filled(way) for way in ways if own.likeness(way) or not any(own)]


def _any_direction_of(
    text: str, ways: list[Direction], directions: Sequence[Direction], asked: Direction
) -> Direction:
    """As `_direction_of`, where both ways round are possible. Two files are in their own order."""
    wanted, usual = _options(text).filled(asked), in_common(directions)
    if "," not in parse_spec(text).place:
        ways = sorted(ways, key=usual.likeness, reverse=True)
    try:
        return choose_freely(directions, wanted.filled(max(ways or [UNNAMED], key=wanted.likeness)))
    except UserError as error:
        raise UserError(f"{text}: {error}") from None


def _direction_of(
    text: str,
    ways: list[Direction],
    directions: Sequence[Direction],
    asked: Direction,
    usual: Direction,
) -> Direction:
    """By the SPEC's options, then by the `ways` that its files allow, and then as usual."""
    wanted = _options(text).filled(asked)
    allowed = list(dict.fromkeys(each for way in ways for each in fitting(directions, way)))
    if ways and not allowed:  # Languages that the model has met only apart, or not at all.
        wanted = wanted.filled(max(ways, key=wanted.likeness))
    found = fitting(allowed or directions, wanted)
    # Two files in the other order than usual may well mean the other direction.
    is_turned = len(allowed) > 1 and "," in parse_spec(text).place and not usual.likeness(ways[0])
    if len(found) > 1 and not is_turned and len(likely := fitting(found, usual)) == 1:
        return likely[0]
    if len({each.target for each in found}) > 1:
        raise UserError(
            f"{text} could be {' or '.join(map(str, found))}. Say which, as in "
            f"{text}@source={found[0].source}@target={found[0].target}."
        )
    try:
        return choose(allowed or directions, wanted)
    except UserError as error:
        raise UserError(f"{text}: {error}") from None
