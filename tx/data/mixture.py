"""The corpora of `data.train`: each one's languages, its tag, and how often its pairs come up."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tx.config.directions import Direction, in_common
from tx.config.languages import same_language, standard_name
from tx.config.sections import DataConfig
from tx.config.specs import parse_spec
from tx.data.corpus import stated_languages
from tx.errors import UserError


class Part(NamedTuple):
    """One corpus, in one direction."""

    spec: str
    direction: Direction
    weight: float = 1.0
    tag: str | None = None

    @property
    def name(self) -> str:
        spec = parse_spec(self.spec)
        return spec.name or spec.place

    @classmethod
    def from_json(cls, stored: Sequence[Any]) -> "Part":
        return cls(stored[0], Direction(*stored[1]), *stored[2:])


def parts_of(data: DataConfig, corpus_format: int) -> list[Part]:
    """A part for each SPEC, and then with `data.both_directions` one for the reverse of each."""
    specs = list(map(parse_spec, data.train))
    directions = [
        Direction(spec.source, spec.target).filled(Direction(data.source, data.target))
        for spec in specs
    ]
    # Before format 3, corpora were joined whatever languages their files named.
    if data.both_directions or (len(specs) > 1 and (corpus_format > 2 or len(set(directions)) > 1)):
        directions = _told_apart(directions, data)
    parts = [
        Part(text, direction, spec.weight or 1.0, spec.tag and spec.tag.casefold())
        for text, spec, direction in zip(data.train, specs, directions, strict=True)
    ]
    reverses = [part._replace(direction=part.direction.reverse) for part in parts]
    return parts + reverses * data.both_directions


def directions_of(parts: Sequence[Part]) -> list[Direction]:
    return list(dict.fromkeys(part.direction for part in parts))


def tags_of(parts: Sequence[Part]) -> list[str]:
    """Those that the model is shown. One that all pairs have would only be missed in real text."""
    tags = dict.fromkeys(part.tag for part in parts)
    return sorted(filter(None, tags)) if len(tags) > 1 else []


def rates(parts: Sequence[Part], sizes: Sequence[int], temperature: float) -> list[float]:
    """How often a pair of each part comes up, relative to the others.

    A part's share, which is its rate times its size, goes as weight × size^(1/temperature).
    """
    largest = max(sizes)
    return [
        part.weight * (largest / (size or largest)) ** (1 - 1 / temperature)
        for part, size in zip(parts, sizes, strict=True)
    ]


def _told_apart(given: list[Direction], data: DataConfig) -> list[Direction]:
    """One direction for all if none differs, and else each one's own, in standard names."""
    stated = [_stated(spec, way, data) for spec, way in zip(data.train, given, strict=True)]
    _check_none_is_mistaken(given, stated, data)
    own = [
        (way.filled(names) if way.likeness(names) or not any(way) else way).standard
        for way, names in zip(given, stated, strict=True)
    ]
    # One corpus's @target says nothing of another's, so an unnamed language may be a second one.
    shared = Direction(*(next(filter(None, side), None) for side in zip(*given, strict=True)))
    sides = zip(shared, zip(*own, strict=True), strict=True)
    kinds = (set(side) if name else set(filter(None, side)) for name, side in sides)
    if not data.both_directions and all(len(languages) < 2 for languages in kinds):
        return [shared] * len(given)
    for spec, direction in zip(data.train, own, strict=True):
        if not all(direction):
            missing = "".join(f"@{k}=…" for k, x in direction._asdict().items() if not x)
            raise UserError(
                "To tell their directions apart, tx must know each corpus's languages. Give "
                f"`data.source` and `data.target`, or {spec}{missing}."
            )
    if data.both_directions and len({*own, *(each.reverse for each in own)}) == 1:
        raise UserError(
            f"`data.both_directions` needs two languages, and this is {in_common(own)}. "
            "Name the sides apart, with any two words."
        )
    return own


def _stated(spec: str, given: Direction, data: DataConfig) -> Direction:
    """The languages that the files name, turned as the reader will turn them."""
    written = Direction(*stated_languages(spec, data) or ())
    return max(written, written.reverse, key=given.likeness)


def _check_none_is_mistaken(
    given: list[Direction], stated: list[Direction], data: DataConfig
) -> None:
    """Where corpora are named for different languages, one setting for all is likely a slip."""
    for i, side in enumerate(Direction._fields):
        if len({standard_name(name) for way in stated if (name := way[i])}) < 2:
            continue
        for spec, way, names in zip(data.train, given, stated, strict=True):
            asked, name, is_own = way[i], names[i], getattr(parse_spec(spec), side)
            if asked and name and not is_own and not same_language(asked, name):
                raise UserError(
                    f"{spec} is named for {name}, but `data.{side}` is {asked}. Add @{side}={name} "
                    f"to it, or @{side}={asked} to train on it as that."
                )
