"""Units that each say their languages, as in a translation memory → the pairs of two of them."""

import functools
from collections.abc import Iterable, Iterator, Sequence

from tx.config.languages import same_language, same_variety
from tx.config.sections import DataConfig
from tx.data.readers.direction import Reading, directed, names_disagree, peek
from tx.data.readers.labels import Stated, fold, given_languages
from tx.data.text import Pair
from tx.errors import UserError

Unit = Sequence[tuple[str | None, str]]  # Languages and their texts, the original first.


def unit_pairs(units: Iterable[Unit], data: DataConfig, where: str) -> Reading:
    """The pairs of the two languages. A unit that lacks one of them has a blank side."""
    head, units = peek(units)
    if head and not all(language for language, _ in head[0]) and len(head[0]) == 2:
        return _bilingual(units, (head[0][0][0], head[0][1][0]), data, where)
    source, target = _languages(head, data, where) if head else ("", "")
    return Reading(_pairs(units, source, target, where), (source, target))


def _bilingual(units: Iterable[Unit], stated: Stated, data: DataConfig, where: str) -> Reading:
    """For a file that has a source and a target, but does not name both languages."""
    if names_disagree(stated, data):
        raise _lacking(list(filter(None, stated)), given_languages(data), where)
    pairs = ((unit[0][1], unit[-1][1]) if unit else ("", "") for unit in units)
    return directed(pairs, stated, data, where, "If so, state both languages in the file.")


def _languages(head: Sequence[Unit], data: DataConfig, where: str) -> tuple[str, str]:
    """Those that were given and, for one that was not, the only one left."""
    if data.source and data.target:
        return data.source, data.target
    whole_first = sorted(head, key=lambda unit: len(unit) < 2)
    found = list(dict.fromkeys(name for unit in whole_first for name, _ in unit if name))
    if not all(same_language(name, found[0]) for name in found):  # Then regions are not sides.
        found = list(dict.fromkeys(_without_region(name, found) for name in found))
    given = given_languages(data)
    left = [name for name in found if not any(same_variety(name, own) for own in given)]
    if len(left) != 2 - len(given) or len(found) < 2:
        raise _lacking(found, given if len(left) == len(found) else [], where)
    return data.source or left[0], data.target or left[-1]


def _without_region(name: str, found: Sequence[str]) -> str:
    has_others = any(other != name and same_language(other, name) for other in found)
    return fold(name).replace("_", "-").partition("-")[0] if has_others else name


def _pairs(units: Iterable[Unit], source: str, target: str, where: str) -> Iterator[Pair]:
    seen: dict[str, None] = {}

    @functools.lru_cache(1024)
    def place(names: tuple[str | None, ...], language: str) -> int | None:
        if len(seen) < 20:
            seen.update(dict.fromkeys(filter(None, names)))
        labels = [fold(name or "").replace("_", "-") for name in names]
        exact = [i for i, label in enumerate(labels) if label == fold(language).replace("_", "-")]
        fitting = exact or [i for i, label in enumerate(labels) if same_variety(label, language)]
        if len({labels[i] for i in fitting}) > 1:
            raise UserError(
                f"{where} has {' and '.join(str(names[i]) for i in fitting)} for {language}. "
                "Give one of them as `data.source` or `data.target`."
            )
        return fitting[0] if fitting else None

    has_pairs = False
    for unit in units:
        names = tuple(name for name, _ in unit)
        first, second = place(names, source), place(names, target)
        if first is not None and first == second:  # One language twice, as in paraphrases.
            second = next((i for i, n in enumerate(names) if i > first and n == names[first]), None)
        if first is None or second is None:
            yield "", ""
        else:
            has_pairs = True
            yield unit[first][1], unit[second][1]
    if seen and not has_pairs:
        raise _lacking(list(seen), [source, target], where)


def _lacking(found: Sequence[str], asked: Sequence[str], where: str) -> UserError:
    fault = f"has no pairs of {' and '.join(asked)}: it " if asked else ""
    return UserError(
        f"{where} {fault}holds {', '.join(found[:20]) or 'no named language'}. "
        "Choose two languages with `data.source` and `data.target`."
    )
