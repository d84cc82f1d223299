"""One pass over the training files, which keeps a few numbers for each pair, but no text."""

import hashlib
import itertools
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Int, UInt64

from tx.config.sections import DataConfig
from tx.data.clean_copy import CleanCopy, as_lines
from tx.data.corpus import read_pairs
from tx.data.fingerprints import Sources
from tx.data.splits import source_hash
from tx.data.text import Pair
from tx.errors import UserError

Mask = Bool[np.ndarray, " pairs"]


@dataclass(frozen=True)
class Text:
    """The way back to the pairs themselves."""

    data: DataConfig
    format: int  # Whose rules read them.
    content: str  # Their number and checksum.
    copy: CleanCopy | None = None  # Only if this launch has parsed the files.

    def select(self, chosen: Mask) -> Iterator[Pair]:
        """From the copy, or else from files that must still have this content."""
        if self.copy and self.copy.is_whole:
            yield from self.copy.pairs(chosen)
            return
        checksum = hashlib.sha256()
        pairs = read_pairs(self.data.train, self.data, corpus_format=self.format)
        for pair, is_chosen in zip(pairs, chosen, strict=False):
            checksum.update(as_lines([pair]))
            if is_chosen:
                yield pair
        if _content(len(chosen), checksum.hexdigest()) != self.content:
            raise UserError(f"{' '.join(self.data.train)} changed while it was read. Run again.")


@dataclass(frozen=True)
class Survey:
    text: Text
    first_pair: Pair
    ends: list[int]  # For each corpus, the index after its last pair.
    lots: UInt64[np.ndarray, " pairs"]  # They decide which sources are held out.
    hashes: Int[np.ndarray, " pairs"]  # Equal for equal pairs, within this process.
    lengths: Int[np.ndarray, "pairs 2"]  # In characters.
    sources: Sources
    targets: Sources

    def of_corpora(self, chosen: Sequence[bool]) -> Mask:
        """Which pairs belong to the chosen corpora."""
        return np.repeat(chosen, np.diff([0, *self.ends]))

    def pairs_at(self, indices: Iterable[int]) -> dict[int, Pair]:
        chosen = np.zeros(len(self.lots), bool)
        chosen[list(indices)] = True
        pairs = self.text.select(chosen) if chosen.any() else ()
        return dict(zip(np.flatnonzero(chosen).tolist(), pairs, strict=True))

    def sharing_a_sentence(self, pairs: Sequence[Pair]) -> Mask:
        """Which pairs have, on either side, a sentence from either side of these."""
        shares = np.zeros(len(self.lots), bool)
        for sentences in zip(*pairs, strict=True):
            known = Sources(sentences).fingerprints
            shares |= self.sources.among(known) | self.targets.among(known)
        return shares


def take_survey(corpora: Sequence[Iterator[Pair]], data: DataConfig, corpus_format: int) -> Survey:
    """`corpora` are the pairs of each SPEC in `data.train`."""
    lots, hashes, lengths = array("Q"), array("q"), array("i")
    sources, targets, checksum, copy = Sources(), Sources(), hashlib.sha256(), CleanCopy()
    first: list[Pair] = []
    ends = []
    for pairs in corpora:
        for chunk in chunks(pairs, 100):
            for source, target in chunk:
                lots.append(source_hash(source, data.seed))
                sources.add(source)
                targets.add(target)
            lengths.extend(map(len, itertools.chain.from_iterable(chunk)))
            hashes.extend(map(hash, chunk))
            checksum.update(lines := as_lines(chunk))
            copy.add(lines)
            first = first or chunk
        ends.append(len(lots))
    text = Text(data, corpus_format, _content(len(lots), checksum.hexdigest()), copy)
    arrays = np.asarray(lots), np.asarray(hashes), np.asarray(lengths).reshape(-1, 2)
    return Survey(text, first[0], ends, *arrays, sources, targets)


def chunks(pairs: Iterator[Pair], size: int) -> Iterator[list[Pair]]:
    return iter(lambda: list(itertools.islice(pairs, size)), [])


def content_of(pairs: Sequence[Pair]) -> str:
    """The size and checksum by which a split is known."""
    return _content(len(pairs), hashlib.sha256(as_lines(pairs)).hexdigest())


def _content(size: int, digest: str) -> str:
    return f"{size} pairs with checksum {digest[:32]}"
