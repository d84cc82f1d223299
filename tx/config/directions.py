"""From which language into which: a model's directions, and the choice of one."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tx.config.languages import same_language, same_variety, standard_name
from tx.errors import UserError

_CHOOSE = "`data.source` and `data.target` (in Python, source= and target=, or with_direction)"


class Direction(NamedTuple):
    """None stands for a language that nobody has named."""

    source: str | None = None
    target: str | None = None

    def __str__(self) -> str:
        return f"{self.source or 'source'} → {self.target or 'target'}"

    @property
    def in_words(self) -> str:
        return " ".join(f"{word} {x}" for word, x in zip(("from", "into"), self, strict=True) if x)

    @property
    def reverse(self) -> "Direction":
        return Direction(self.target, self.source)

    @property
    def standard(self) -> "Direction":
        """The same however its languages were spelt."""
        return Direction(*(language and standard_name(language) for language in self))

    def filled(self, other: "Direction") -> "Direction":
        """With the other's languages where it has none."""
        return Direction(self.source or other.source, self.target or other.target)

    def likeness(self, other: "Direction") -> int:
        """On how many sides both have the same language."""
        return sum(bool(a and b and same_language(a, b)) for a, b in zip(self, other, strict=True))


UNNAMED = Direction()


def in_common(directions: Sequence[Direction]) -> Direction:
    """On each side, the language that all of them have."""
    return Direction(*(s[0] if len(set(s)) == 1 else None for s in zip(*directions, strict=True)))


def fitting(directions: Sequence[Direction], asked: Direction) -> list[Direction]:
    """Those that have the languages which are asked for."""
    sources, targets = _sides(directions, asked)
    return [each for each in directions if each.source in sources and each.target in targets]


def choose(directions: Sequence[Direction], asked: Direction) -> Direction:
    """The direction that `asked` means to a model with these.

    The model is told only the target, so the source may stay open. It may also be asked to pair
    languages that it has met only apart.
    """
    found, known = fitting(directions, asked), ", ".join(map(str, directions))
    if len({each.target for each in found}) > 1:
        raise UserError(f"This model has several directions: {known}. Choose with {_CHOOSE}.")
    if found:
        return in_common(found).filled(asked)
    sources, targets = _sides(directions, asked)
    if all(asked) and len(sources) == len(targets) == 1 and sources != targets:
        return Direction(sources[0], targets[0])
    raise UserError(f"This model does not translate {asked.in_words}. It has {known}.")


def choose_freely(usual: Sequence[Direction], asked: Direction) -> Direction:
    """The direction that `asked` means to a model that pairs any two of its languages.

    Such a model must be told both. Its `usual` directions fill in one that was not asked for.
    """
    chosen = asked.filled(in_common(fitting(usual, asked) or usual))
    source, target = chosen.standard
    is_slip = source == target and any(asked) and not all(asked)  # Only half of a turn.
    if is_slip or not (source and target):
        raise UserError(f"This model must be told both languages. Give {_CHOOSE}.")
    return chosen


def _sides(directions: Sequence[Direction], asked: Direction) -> Iterable[list[str | None]]:
    return map(_meant, asked, zip(*directions, strict=True))


def _meant(name: str | None, languages: Iterable[str | None]) -> list[str | None]:
    """pt means pt-BR too, but only if there is no plain pt."""
    known = list(dict.fromkeys(languages))
    if name is None or name in known:
        return [name] if name else known
    same = [each for each in known if each is None or standard_name(each) == standard_name(name)]
    return same or [each for each in known if each and same_variety(each, name)]
