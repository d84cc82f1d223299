"""The sets of pairs that a model is scored on: its run's own, or the user's files."""

import itertools
import os
from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import NamedTuple

from tx.config.directions import UNNAMED, Direction, fitting
from tx.config.sections import DataConfig
from tx.config.specs import listed
from tx.data.corpus import is_tokenised
from tx.data.fingerprints import Sources
from tx.data.held_out import HeldOut, joined, named, read_sets
from tx.data.survey import content_of
from tx.data.text import Pair, reversed_pair
from tx.data.vocabulary import Vocabulary
from tx.errors import UserError
from tx.evaluation.metrics import References
from tx.evaluation.tokenizers import tokenizer_for
from tx.runtime.messages import warn
from tx.storage.workdir import Origin, StoredSet, Workdir, directions_in

Name = str | os.PathLike[str]
Names = Name | Sequence[Name] | None  # Of files or SPECs: none, one or several.


class ScoredPairs(NamedTuple):
    """A test set: its pairs, their references, and how BLEU splits them into words."""

    split: str
    pairs: list[Pair]
    references: References  # The pairs' targets, then any further translations.
    tokenizer: str  # sacreBLEU's.
    name: str = ""
    direction: Direction = UNNAMED
    blank_rows: Sequence[int] = ()  # As in `HeldOut`.

    @property
    def sources(self) -> Sources:
        return sources_of([self])

    @property
    def rows(self) -> list[int]:
        """Each pair's row in its files, from 0."""
        blank = set(self.blank_rows)
        return [row for row in range(self.row_count) if row not in blank]

    @property
    def row_count(self) -> int:
        return len(self.pairs) + len(self.blank_rows)

    def only(self, kept: Iterable[bool]) -> "ScoredPairs":
        pairs, *references = (
            list(itertools.compress(each, kept)) for each in (self.pairs, *self.references)
        )
        return self._replace(pairs=pairs, references=references)  # type: ignore[arg-type]


def sources_of(sets: Iterable[ScoredPairs]) -> Sources:
    """Where only references are given, they stand in."""
    return Sources(source or target for each in sets for source, target in each.pairs)


def as_names(names: Names) -> list[str]:
    names = [names] if isinstance(names, str | os.PathLike) else names or ()
    if isinstance(names, Mapping) or not isinstance(names, Iterable):
        raise UserError(f"Give a path or a list of paths, not {names!r:.80}.")
    names = list(names)
    for wrong in (name for name in names if not isinstance(name, str | os.PathLike)):
        raise UserError(f"Give the path of a file, not {wrong!r:.80}. Write text to a file first.")
    return [os.fspath(name) for name in names if name]


def record_sets(
    origin: Origin,
    data: DataConfig,
    directions: Sequence[Direction],
    sets: dict[str, list[HeldOut]],
) -> None:
    """Adds what `recorded_sets` needs to take each split's pairs apart again."""
    if list(directions) != [(data.source, data.target)]:
        origin["directions"] = list(map(list, directions))
    for split, own in sets.items():
        scored = [_scored(each, split, data) for each in own]
        origin["corpus"][split] = content_of(joined(own))
        if own:
            origin["bleu_tokenizers"][split] = scored[0].tokenizer
        if len(own) > 1 or len(directions) > 1:
            origin.setdefault("sets", {})[split] = [
                StoredSet(
                    name=s.name,
                    size=len(s.pairs),
                    direction=list(s.direction),
                    tokenizer=s.tokenizer,
                )
                for s in scored
            ]


def recorded_sets(
    origin: Origin, data: DataConfig, split: str, pairs: Sequence[Pair]
) -> list[ScoredPairs]:
    """The sets among all the pairs of a split."""
    return [
        _scored(held_out, split, data)._replace(tokenizer=tokenizer)
        for held_out, tokenizer in _recorded(origin, data, split, pairs)
    ]


def _recorded(
    origin: Origin, data: DataConfig, split: str, pairs: Sequence[Pair]
) -> list[tuple[HeldOut, str]]:
    """Each set, with the tokeniser that the run took for it."""
    if not (stored := origin.get("sets", {}).get(split)):
        spec = next(iter(listed(getattr(data, split))), None)
        (only,) = named([HeldOut("", directions_in(origin, data)[0], list(pairs), spec)], split)
        return [(only, origin["bleu_tokenizers"][split])]
    rest, sets = iter(pairs), []
    for each in stored:
        own = list(itertools.islice(rest, each["size"]))
        sets.append((HeldOut(each["name"], Direction(*each["direction"]), own), each["tokenizer"]))
    return sets


def stored_sets(
    folder: Workdir, data: DataConfig, split: str | None = None, asked: Direction = UNNAMED
) -> list[ScoredPairs]:
    """A split that the workdir keeps: by default its test pairs, or else its validation pairs.

    Of its sets, those with the languages that are `asked` for, turned round if need be.
    """
    origin = folder.read_origin()
    has_test = origin["corpus"]["test"] != content_of([])
    split = split or ("test" if has_test else "valid")
    if split == "test" and not has_test:
        raise UserError(f"{folder.name} has no test pairs. Give `test` some pairs to score.")
    if origin["corpus"][split] == content_of([]):  # An imported model.
        raise UserError(f"{folder.name} keeps no pairs to score on. Give `test` some.")
    pairs = folder.read_pairs(split)
    if content_of(pairs) != origin["corpus"][split]:
        raise UserError(
            f"{split}.jsonl in {folder.name} has changed. Give `test` some pairs to score."
        )
    if not data.bleu_tokenizer and folder.read_config().data.bleu_tokenizer:  # The caller unset it.
        sets = [_scored(each, split, data) for each, _ in _recorded(origin, data, split, pairs)]
    else:
        sets = [_retokenised(each, data) for each in recorded_sets(origin, data, split, pairs)]
    turnable = [each for each in sets if each.direction.reverse in directions_in(origin, data)]
    turned = (_turned(each, data) for each in turnable)
    if found := _in_direction(sets, asked) or _in_direction(list(turned), asked):
        return found
    kept = ", ".join(dict.fromkeys(str(each.direction) for each in sets))
    raise UserError(
        f"{folder.name} keeps {split} pairs of {kept}, and none {asked.in_words}. Give `test`."
    )


def _in_direction(sets: list[ScoredPairs], asked: Direction) -> list[ScoredPairs]:
    wanted = fitting([each.direction for each in sets], asked) if sets else []
    return [each for each in sets if each.direction in wanted]


def check_split(split: str | None, test: Sequence[str]) -> None:
    if split not in (None, "valid", "test") or (split and test):
        raise UserError("Give either `split`, as valid or test, or other pairs with `test`.")


def given_sets(
    data: DataConfig,
    directions: Sequence[Direction],
    test: Names,
    asked: Direction = UNNAMED,
    vocabulary: Vocabulary | None = None,
) -> list[ScoredPairs]:
    """The pairs of each SPEC in `test`, for a model with these directions and this vocabulary."""
    dropped: Counter[str] = Counter()
    specs, is_free = as_names(test), bool(vocabulary and vocabulary.is_many_to_many)
    sets = read_sets(specs, "test", data, directions, dropped, asked=asked, is_many_to_many=is_free)
    if vocabulary:
        for source, target in (each.direction for each in sets):
            vocabulary.marking(target, source=source)  # A language that it lacks is refused now.
    for reason, count in dropped.items():
        warn(f"{' '.join(specs)}: {count:,} dropped ({reason}), and not scored.")
    return [_scored(each, "test", data) for each in sets]


def warn_of_stored_layout(data: DataConfig, given: Container[str]) -> None:
    """For new files, which are read as the run's corpus was."""
    for name in "columns", "encoding":
        if name not in given and (value := getattr(data, name)) != getattr(DataConfig, name):
            warn(
                f"Reading with the run's `data.{name}`={value}. Give another if these files differ."
            )


def _scored(held_out: HeldOut, split: str, data: DataConfig) -> ScoredPairs:
    name, direction, pairs, spec, blank_rows = held_out
    targets, specs = [target for _, target in pairs], [spec] if spec else data.train
    is_in_tokens = bool(specs) and all(map(is_tokenised, specs))
    usual = "none" if is_in_tokens else tokenizer_for(direction.target, targets)
    tokenizer = data.bleu_tokenizer or usual
    return ScoredPairs(split, pairs, [targets], tokenizer, name, direction, blank_rows)


def _retokenised(stored: ScoredPairs, data: DataConfig) -> ScoredPairs:
    if (tokenizer := stored.tokenizer) == "13a":  # Format 1 took it for Thai, too.
        tokenizer = tokenizer_for(stored.direction.target, [target for _, target in stored.pairs])
    return stored._replace(tokenizer=data.bleu_tokenizer or tokenizer)


def _turned(stored: ScoredPairs, data: DataConfig) -> ScoredPairs:
    direction, pairs = stored.direction.reverse, list(map(reversed_pair, stored.pairs))
    turned = _scored(HeldOut(f"{stored.name} reversed", direction, pairs), stored.split, data)
    return turned._replace(tokenizer="none") if stored.tokenizer == "none" else turned
