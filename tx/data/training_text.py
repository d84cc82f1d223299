"""What a model's training pairs are like, as far as that decides how a line is given to it."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from tx.data import memo
from tx.data.sentences import Wordless, split_sentences, wordless
from tx.data.text import Pair, clean

_PAPERS_EXTRA_LENGTH = 50
_COVERED = 0.999  # Of the pairs. The rest may be misaligned, and would lift the limit for all.
_FAMILIAR = 0.02  # A model has learnt lines of so many sentences, if this share of them has it.
_USUAL = 0.1  # Where more lines than this have several, it has learnt the longest too.
_SLOW_TO_JUDGE = 2_000  # Pairs.
_TAUGHT = 0.005  # A share of the pairs below which changed wordless lines are a corpus's noise.


class TrainingText(NamedTuple):
    """The defaults suit a model that translates sentences, and of which no more is known."""

    length_ratio: float = 1.0  # A translation of n subwords has at most ratio × n + extra_length.
    extra_length: int = _PAPERS_EXTRA_LENGTH
    longest_source: int = 0  # In subwords.
    sentences: int | None = 1  # The most that a line holds; None for a model of paragraphs.
    translates: Sequence[Wordless] = ()  # The kinds of wordless line that are not to be copied.


def describe_training_text(
    sample: Sequence[Pair], lengths: Sequence[Int[np.ndarray, "pairs 2"]], language: str | None
) -> TrainingText:
    """From some of the pairs, and the lengths of all, by direction. `language` is the sources'."""
    sides = [own.T for own in lengths if len(own)]
    if not len(sample) or not sides:
        return TrainingText()
    # In quarters, so that runs on like corpora share a compiled search.
    ratio = max(1.0, *(math.floor(4 * t.sum() / s.sum()) / 4 for s, t in sides))
    excess = max(np.quantile(t - ratio * s, _COVERED, method="higher") for s, t in sides)
    judge = functools.partial(_judged, sample, language)
    is_slow = len(sample) >= _SLOW_TO_JUDGE
    return TrainingText(
        length_ratio=ratio,
        extra_length=max(10 * math.ceil(1.2 * excess / 10), _PAPERS_EXTRA_LENGTH),
        longest_source=max(int(sources.max()) for sources, _ in sides),
        **memo.remembered("samples", (sample, language), judge) if is_slow else judge(),
    )


def _judged(sample: Sequence[Pair], language: str | None) -> memo.Memo:
    """The fields of `TrainingText` that take the text, and not only the lengths."""
    counts = np.array([len(split_sentences(source, language)) for source, _ in sample])
    several = np.mean(counts > 1)
    familiar = (
        counts.max() if several > _USUAL else np.quantile(counts, 1 - _FAMILIAR, method="lower")
    )
    sentences = None if several > 0.5 else int(familiar)
    return {"sentences": sentences, "translates": _taught_kinds(sample)}


def _taught_kinds(sample: Sequence[Pair]) -> list[Wordless]:
    """Those that training changes, or that are the task itself, as when it is to copy digits."""
    changes: dict[Wordless, list[bool]] = {}
    for source, target in sample:
        if kind := wordless(source):
            changes.setdefault(kind, []).append(source != clean(target))
    return sorted(
        kind
        for kind, each in changes.items()
        if len(each) > len(sample) / 2 or sum(each) > max(len(each) / 2, _TAUGHT * len(sample))
    )
