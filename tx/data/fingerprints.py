"""Which sources are the same: for splitting a corpus, for resampling, and for finding leaks."""

from array import array
from collections.abc import Iterable

import numpy as np
import regex
import xxhash
from jaxtyping import Bool, UInt64

Fingerprints = UInt64[np.ndarray, " sources"]

_NOT_OF_A_WORD = regex.compile(r"[^\p{L}\p{M}\p{N}]+")
# An operator, a sign, or two numbers side by side. &apos; and a tag such as <2de> are none.
_FORMULA = regex.compile(r"[+*=^|~±×÷∀-⋿]|&(?!#?\w+;)|[<>] ?\d\b| [<>/] |\d[ ,;/-]+\d|(?<!\w)-\d")
_ASCII_NOT_OF_A_WORD = bytes(byte for byte in range(128) if not chr(byte).isalnum())
_ALL_JUDGED, _THEN_EVERY = 1_000, 50  # A sample tells whether a large corpus is language.
_STORED = np.dtype("<u8")


class Sources:
    """Sources are the same if they differ only in letter case, spacing and punctuation.

    That holds for language. Where the sources are numbers or formulas, "1 23" is not "12 3" and
    "a+b" is not "a-b", so only letter case is set aside.
    """

    def __init__(self, sources: Iterable[str] = ()) -> None:
        self._by_words, self._by_characters = array("Q"), array("Q")
        self._judged = self._formulas = self._characters = self._in_words = 0
        for source in sources:
            self.add(source)

    def add(self, source: str) -> None:
        folded = source.casefold()
        words = _without_spacing_and_punctuation(folded)
        self._by_words.append(xxhash.xxh3_64_intdigest(words.encode(), seed=0))
        self._by_characters.append(xxhash.xxh3_64_intdigest(folded.encode(), seed=1))
        if len(self._by_words) <= _ALL_JUDGED or len(self._by_words) % _THEN_EVERY == 0:
            self._judged += 1
            self._formulas += not words or words.isnumeric() or bool(_FORMULA.search(folded))
            self._characters += len(folded) - folded.count(" ")
            self._in_words += len(words)

    @property
    def fingerprints(self) -> Fingerprints:
        """One for each source, equal where the sources are the same."""
        return np.asarray(self._by_words if self._is_language else self._by_characters)

    @property
    def _is_language(self) -> bool:
        return self._formulas <= self._judged / 2 and self._in_words >= self._characters * 2 / 3

    def same_as(self, others: "Sources") -> Bool[np.ndarray, " sources"]:
        """Which of them are the same as the other in their place."""
        theirs = others._by_words if self._is_language else others._by_characters
        return self.fingerprints == np.asarray(theirs)

    def among(self, known: Fingerprints) -> Bool[np.ndarray, " sources"]:
        """Which of them occur in another corpus, by that corpus's own notion of the same."""
        own = np.array([self._by_words, self._by_characters], np.uint64)
        ordered = np.sort(known)  # For millions, `np.isin` takes many times as long.
        by_words, by_characters = ordered.searchsorted(own) < ordered.searchsorted(own, "right")
        return by_words | by_characters


def _without_spacing_and_punctuation(text: str) -> str:
    """Most sentences need only the first step, which is many times faster."""
    text = text.encode().translate(None, _ASCII_NOT_OF_A_WORD).decode()
    return text if text.isalnum() else _NOT_OF_A_WORD.sub("", text)


def to_bytes(fingerprints: Fingerprints) -> bytes:
    ordered = np.sort(fingerprints)  # For millions, `np.unique` takes many times as long.
    is_first = np.ones(len(ordered), bool)
    is_first[1:] = ordered[1:] != ordered[:-1]
    return ordered[is_first].astype(_STORED).tobytes()


def from_bytes(stored: bytes) -> Fingerprints:
    return np.frombuffer(stored, _STORED)
