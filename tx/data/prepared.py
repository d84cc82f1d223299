"""A corpus made ready for training: read in a stream, cleaned, and split."""

import dataclasses
import functools
import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tx.config import Config
from tx.config.directions import Direction, in_common
from tx.config.sections import DataConfig
from tx.config.specs import listed, parse_spec
from tx.data import memo
from tx.data.cleaning import Cleaning, clean_corpus, rules_of
from tx.data.corpus import CORPUS_FORMAT, Pair, held_out_spec, identity, read_pairs
from tx.data.fingerprints import Fingerprints, Sources
from tx.data.held_out import HeldOut, joined, named, read_sets
from tx.data.mixture import Part, directions_of, parts_of
from tx.data.readers.direction import noting_remarks, tell_once
from tx.data.splits import Splits, repeated, split, subset
from tx.data.survey import Mask, Survey, Text, content_of, take_survey
from tx.data.text import reversed_pair
from tx.errors import UserError

SPLITS = "valid", "test"
Sets = dict[str, list[HeldOut]]  # For each of `SPLITS`.

_CACHE_VERSION = 2  # Raise it when the same pairs and settings would give other files.
_NO_PART_IN_READING = {
    "vocab_size",
    "max_length",
    "bleu_tokenizer",
    "temperature",
    "grow",
    "shrink",
}


@dataclass(frozen=True)
class Corpus:
    """What one pass over the files tells. The training pairs stay on disk."""

    text: Text
    parts: list[Part]
    sizes: list[int]  # For each part, the pairs that are trained on.
    trained_on: Mask
    fingerprints: Fingerprints  # Of the sources that are trained on.
    sets: Sets
    contents: dict[str, str]  # For each split its size and checksum, and any `_mixture`.
    characters: int
    dropped: dict[str, Counter[str]]  # For each split, by reason.
    cleaning: Cleaning
    first_pair: Pair
    overlaps: dict[str, int]  # For validation and test, the sources that are also trained on.

    @property
    def data(self) -> DataConfig:
        return self.text.data

    @property
    def valid(self) -> list[Pair]:
        return joined(self.sets["valid"])

    @property
    def test(self) -> list[Pair]:
        return joined(self.sets["test"])

    @property
    def directions(self) -> list[Direction]:
        return directions_of(self.parts)

    def training_pairs(self) -> Iterator[Pair]:
        """Those of each part in turn."""
        return self.selected(np.ones(sum(self.sizes), bool))

    def selected(self, chosen: Mask) -> Iterator[Pair]:
        """Those of `training_pairs` that are chosen."""
        for is_reversed, half in enumerate(np.split(chosen, 1 + self.data.both_directions)):
            mask = self.trained_on.copy()
            mask[self.trained_on] = half
            pairs = self.text.select(mask)
            yield from map(reversed_pair, pairs) if is_reversed else pairs

    @functools.cached_property
    def key(self) -> tuple[object, ...]:
        chosen = hashlib.sha256(self.trained_on.tobytes()).hexdigest()
        return _CACHE_VERSION, self.contents["train"], chosen, self.data.both_directions


def corpus(config: Config, dropped: Counter[str] | None = None) -> Iterator[Pair]:
    """Reads the pairs of `data.train` as training does, to let you check them before a run.

    The direction is settled, and the rules of `data.clean` are applied. Nothing is held out,
    weighted, reversed, cut to `data.max_pairs` or dropped for its length: training does that later.

    Args:
        config: The settings. Only those under `data` matter.
        dropped: A `collections.Counter`, to which the number of dropped pairs is added under
            each reason, such as "blank side" or "duplicates". It is complete once all pairs have
            been read.

    Returns:
        An iterator of (source, target) strings in the corpus's order. It reads the files as it
        goes, so a corpus may be larger than memory. To clean, it first reads them to their end.

    Raises:
        UserError: A file is missing, broken or ambiguous. A fault inside a file is raised when
            the iterator reaches it.

    Example:
        >>> config = tx.preset().override({"data.train": "train.en,train.de"})
        >>> next(tx.corpus(config))
        ('A dog runs along the beach.', 'Ein Hund rennt am Strand entlang.')
    """
    data, counts = config.data, Counter[str]() if dropped is None else dropped
    if not rules_of(data.clean):
        return read_pairs(data.train, data, counts)
    drops = {"train": counts, **{name: Counter[str]() for name in SPLITS}}
    survey, _, _, kept, cleaning = _cleaned(data, CORPUS_FORMAT, drops)
    cleaning.report()
    return survey.text.select(kept)


def read_corpus(data: DataConfig, corpus_format: int = CORPUS_FORMAT) -> Corpus:
    """Reads and checks every file by the rules of this format.

    Bytes that have been read with these settings before are only hashed, and not parsed again.
    """
    held_out = (held_out_spec(s, name) for name in SPLITS for s in listed(getattr(data, name)))
    specs = [*data.train, *held_out]
    settings = {k: v for k, v in dataclasses.asdict(data).items() if k not in _NO_PART_IN_READING}
    before = list(map(identity, specs))
    if known := memo.recall("readings", (corpus_format, settings, before)):
        for text, is_warning in known.pop("remarks"):
            tell_once(text, is_warning)
        return _from_memo(known, data, corpus_format)
    with noting_remarks() as remarks:
        parsed = _parse(data, corpus_format)
    # A file may have changed meanwhile, and TensorFlow Datasets may only now have its own.
    after = list(map(identity, specs))
    if all(now and then in (now, None) for then, now in zip(before, after, strict=True)):
        found = {k: v for k, v in vars(parsed).items() if k != "text"}
        memo.keep("readings", (corpus_format, settings, after), found | {"remarks": remarks})
    return parsed


def _from_memo(known: memo.Memo, data: DataConfig, corpus_format: int) -> Corpus:
    """JSON has neither tuples nor counters."""
    restored: memo.Memo = {
        "text": Text(data, corpus_format, known["contents"]["train"]),
        "parts": list(map(Part.from_json, known["parts"])),
        "sets": {name: list(map(HeldOut.from_json, own)) for name, own in known["sets"].items()},
        "cleaning": Cleaning(*known["cleaning"]),
        "first_pair": tuple(known["first_pair"]),
        "dropped": {name: Counter(counts) for name, counts in known["dropped"].items()},
    }
    return Corpus(**known | restored)


def _cleaned(
    data: DataConfig, corpus_format: int, dropped: dict[str, Counter[str]]
) -> tuple[Survey, list[Part], Sets, Mask, Cleaning]:
    """The training files with their parts, the held-out files, and what cleaning keeps."""
    specs = [[spec] for spec in data.train] or [[]]  # `read_pairs` refuses an empty list.
    corpora = [read_pairs(spec, data, dropped["train"], corpus_format) for spec in specs]
    parts = parts_of(data, corpus_format)
    forward, directions = parts[: len(specs)], directions_of(parts)
    usual = Direction(data.source, data.target).filled(in_common(directions_of(forward)))
    read = functools.partial(read_sets, usual=usual, corpus_format=corpus_format)
    sets = {
        name: read(listed(getattr(data, name)), name, data, directions, dropped[name])
        for name in SPLITS
    }
    survey = take_survey(corpora, data, corpus_format)
    kept, cleaning = clean_corpus(survey, forward, joined([*sets["valid"], *sets["test"]]))
    dropped["train"].update({rule: count for rule, count in cleaning.dropped.items() if count})
    return survey, parts, sets, kept, cleaning


def _parse(data: DataConfig, corpus_format: int) -> Corpus:
    is_all_tagged = data.train and all(parse_spec(spec).tag for spec in data.train)
    if is_all_tagged and (not data.valid or (data.test_size and not data.test)):
        raise UserError(
            "Every corpus has a tag, and tagged pairs are never held out. "
            f"Give `data.{'test' if data.valid else 'valid'}`."
        )
    dropped = {name: Counter[str]() for name in ("train", *SPLITS)}
    survey, parts, sets, kept, cleaning = _cleaned(data, corpus_format, dropped)
    train, taken = _held_out(survey, parts, kept, dropped["train"])
    sets = {name: sets[name] or named(taken[name], name) for name in SPLITS}
    if not train.any() or not sets["valid"]:
        cleaning.report()
        raise UserError("Cleaning and holding out leave no real pair. Take fewer in `data.clean`.")
    train = subset(train, data)
    sizes = [int(each.sum()) for each in np.split(train, survey.ends[:-1])]
    sides = (survey.sources, survey.targets)[: 1 + data.both_directions]
    fingerprints = np.concatenate([side.fingerprints[train] for side in sides])
    contents = {"train": survey.text.content, **{n: content_of(joined(sets[n])) for n in SPLITS}}
    return Corpus(
        text=survey.text,
        parts=parts,
        sizes=sizes * len(sides),
        trained_on=train,
        fingerprints=fingerprints,
        sets=sets,
        contents=contents | _mixture(parts, sizes * len(sides), sets, cleaning),
        characters=int(survey.lengths.sum(dtype=np.int64) * train.mean()) * len(sides),
        dropped=dropped,
        cleaning=cleaning,
        first_pair=next(survey.text.select(kept)) if not kept[0] else survey.first_pair,
        overlaps={
            name: int(Sources(source for source, _ in joined(own)).among(fingerprints).sum())
            for name, own in sets.items()
        },
    )


def _held_out(
    survey: Survey, parts: Sequence[Part], kept: Mask, dropped: Counter[str]
) -> tuple[Mask, Sets]:
    """The pairs that are left to train on, and the sets that each direction's real ones give."""
    data, forward, train = survey.text.data, parts[: len(survey.ends)], kept.copy()
    taken: dict[str, dict[Direction, np.ndarray]] = {name: {} for name in SPLITS}
    for direction in directions_of(forward):
        pool = kept & survey.of_corpora([p.direction == direction and not p.tag for p in forward])
        if pool.any():
            splits = _split(survey, pool, f"{direction}: " * (len(directions_of(forward)) > 1))
            train[pool] = splits.train
            dropped += Counter({"repeat of a held-out pair": splits.repeats})
            for name in SPLITS:
                taken[name][direction] = np.flatnonzero(pool)[getattr(splits, name)]
    wanted = [index for own in taken.values() for indices in own.values() for index in indices]
    pairs = survey.pairs_at(wanted)
    # Another direction or a synthetic corpus may hold the same sentences, on either side.
    if len({(p.direction, p.tag) for p in parts}) > 1 or "overlap" in rules_of(data.clean):
        valid = [pairs[index] for indices in taken["valid"].values() for index in indices]
        is_validated = survey.sharing_a_sentence(valid)
        taken["test"] = {way: own[~is_validated[own]] for way, own in taken["test"].items()}
        shared = train & survey.sharing_a_sentence(list(pairs.values()))
        lost = len(wanted) - sum(len(own) for each in taken.values() for own in each.values())
        dropped += Counter({"shares a sentence with a held-out pair": int(shared.sum()) + lost})
        train &= ~shared
    return train, {name: list(_sets(own, pairs, data)) for name, own in taken.items()}


def _split(survey: Survey, pool: Mask, subject: str) -> Splits:
    lots, data = survey.lots[pool], survey.text.data
    try:
        if survey.text.format == 1:  # It held out repeats too, and set only letter case aside.
            return split(lots, lots, np.zeros(len(lots), bool), data)
        return split(lots, survey.sources.fingerprints[pool], repeated(survey.hashes[pool]), data)
    except UserError as error:
        raise UserError(f"{subject}{error}") from None


def _sets(
    taken: dict[Direction, np.ndarray], pairs: dict[int, Pair], data: DataConfig
) -> Iterator[HeldOut]:
    for direction, indices in taken.items():
        if own := [pairs[index] for index in indices]:
            yield HeldOut("", direction, own)
            if data.both_directions and direction.reverse not in taken:
                yield HeldOut("", direction.reverse, list(map(reversed_pair, own)))


def _mixture(
    parts: Sequence[Part], sizes: Sequence[int], sets: Sets, cleaning: Cleaning
) -> dict[str, str]:
    """What the checksums do not tell, where there is any: a run must resume with the same."""
    has_several = len(directions_of(parts)) > 1
    is_plain = len({(p.direction, p.weight, p.tag) for p in parts}) == 1
    if is_plain and not any(cleaning.dropped.values()) and max(map(len, sets.values())) == 1:
        return {}
    described = [
        f"{size} pairs{f' {part.direction}' * has_several} of weight {part.weight}"
        + f" with the tag {part.tag}" * bool(part.tag)
        for part, size in zip(parts, sizes, strict=True)
    ]
    described += [
        f"{len(each.pairs)} {name} pairs{f' {each.direction}' * has_several}"
        for name in SPLITS
        for each in sets[name]
    ]
    return {"mixture": ", ".join(described)}
