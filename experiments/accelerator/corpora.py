"""Corpora of invented words, with about the lengths and vocabularies of two real ones.

A target is its source word for word, with some neighbours swapped. So a model learns it, and then
ends its translations where a real one would.
"""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np


class Likeness(NamedTuple):
    words: int  # In each language.
    skew: float  # Zipf's exponent.
    median_length: float  # In words. Lengths are log-normal.
    spread: float
    longest: int


MULTI30K = Likeness(words=12_000, skew=1.2, median_length=13.3, spread=0.3, longest=40)
WMT = Likeness(words=40_000, skew=1.0, median_length=21, spread=0.55, longest=64)


def lexicon(size: int, consonants: str, random: np.random.Generator) -> np.ndarray:
    """Different words, the shortest first."""
    syllables = [consonant + vowel for consonant in consonants for vowel in "aeiou"]
    drawn = random.integers(len(syllables), size=(3 * size, 4)).tolist()
    counts = random.integers(1, 5, 3 * size).tolist()
    words = ("".join(syllables[i] for i in row[:n]) for row, n in zip(drawn, counts, strict=True))
    return np.array(sorted(list(dict.fromkeys(words))[:size], key=len), object)


def write_corpus(path: Path, like: Likeness, pairs: int, seed: int = 0) -> Path:
    """JSON Lines of [source, target]. Every seed has the same two languages."""
    random = np.random.default_rng(0)
    sources, targets = (lexicon(like.words, x, random) for x in ("bdfghklmnprst", "cdjklmnrstvwz"))
    random = np.random.default_rng(1 + seed)
    lengths = random.lognormal(np.log(like.median_length), like.spread, pairs)
    lengths = lengths.round().clip(3, like.longest).astype(int)
    weights = np.arange(2, like.words + 2) ** -like.skew
    ranks = random.choice(like.words, lengths.sum(), p=weights / weights.sum())
    with path.open("w") as file:
        for words in np.split(ranks, lengths.cumsum()[:-1]):
            order = np.argsort(np.arange(len(words)) + 1.5 * (words % 5 == 0))
            print(
                json.dumps([" ".join(sources[words]), " ".join(targets[words[order]])]), file=file
            )
    return path
