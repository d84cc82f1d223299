"""A corpus made ready for training: read in a stream, split, and tokenised once into the cache."""

import hashlib
import itertools
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Int

from tx.cache import cached
from tx.data.corpus import Pair, held_out_spec, read_pairs
from tx.data.joint_vocabulary import JointVocabulary, learn_vocabulary
from tx.data.splits import source_hash, split
from tx.data.vocabulary import Vocabulary
from tx.errors import UserError
from tx.messages import say
from tx.sections import DataConfig

_CACHE_VERSION = 1  # Raise it when the same pairs and settings would give other files.
_SAMPLE_CHARACTERS = 30_000_000  # Learning subwords from more only takes more time and memory.
_CHUNK = 10_000


@dataclass(frozen=True)
class Corpus:
    """What one pass over the files tells. The training pairs stay on disk."""

    data: DataConfig
    trained_on: Bool[np.ndarray, " pairs"]
    valid: list[Pair]
    test: list[Pair]
    contents: dict[str, str]  # For each split, its size and checksum.
    characters: int
    dropped: dict[str, Counter[str]]  # For each split, by reason.
    first_pair: Pair
    overlaps: dict[str, int]  # For validation and test, the sources that are also trained on.

    def training_pairs(self) -> Iterator[Pair]:
        return _select(self.data, self.trained_on, self.contents["train"])

    @property
    def key(self) -> tuple[object, ...]:
        chosen = hashlib.sha256(self.trained_on.tobytes()).hexdigest()
        return _CACHE_VERSION, self.contents["train"], chosen


@dataclass(frozen=True)
class TokenisedPairs:
    """Each pair's source ids and then its target ids, all in one flat array."""

    ids: Int[np.ndarray, " tokens"]
    lengths: Int[np.ndarray, "pairs 2"]


def read_corpus(data: DataConfig) -> Corpus:
    """Reads and checks every file, and writes nothing."""
    dropped: dict[str, Counter[str]] = {name: Counter() for name in ("train", "valid", "test")}
    pairs = read_pairs(data.train, data, dropped["train"])
    specs = {"valid": data.valid, "test": data.test}
    held = {
        name: list(read_pairs([held_out_spec(spec, name)], data, dropped[name]))
        for name, spec in specs.items()
        if spec
    }
    hashes, checksum, characters = array("Q"), hashlib.sha256(), 0
    first_pair = next(pairs)
    for pair in itertools.chain([first_pair], pairs):
        hashes.append(source_hash(pair[0], data.seed))
        checksum.update(_as_bytes(pair))
        characters += len(pair[0]) + len(pair[1])
    sources = np.asarray(hashes)
    splits = split(sources, data)
    contents = {"train": _content(len(sources), checksum.hexdigest())}
    if (taken := splits.valid | splits.test).any():
        taken_pairs = list(_select(data, taken, contents["train"]))
        for name, mask in ("valid", splits.valid), ("test", splits.test):
            held.setdefault(name, list(itertools.compress(taken_pairs, mask[taken])))
    held.setdefault("test", [])
    overlaps = {}
    for name, members in held.items():
        contents[name] = content_of(members)
        own = np.array([source_hash(source, data.seed) for source, _ in members], np.uint64)
        overlaps[name] = int(np.isin(own, sources[splits.train]).sum())
    characters = int(characters * splits.train.mean())
    return Corpus(
        data,
        splits.train,
        held["valid"],
        held["test"],
        contents,
        characters,
        dropped,
        first_pair,
        overlaps,
    )


def corpus_vocabulary(corpus: Corpus) -> Vocabulary:
    """The vocabulary of the training pairs, or of an even sample of a large corpus."""

    def build(folder: Path) -> None:
        say("Learning the vocabulary.")
        stride = corpus.characters // _SAMPLE_CHARACTERS + 1
        sample = itertools.islice(corpus.training_pairs(), 0, None, stride)
        sentences = [sentence for pair in sample for sentence in pair]
        (model,) = learn_vocabulary(sentences, corpus.data.vocab_size).files.values()
        (folder / "model").write_bytes(model)

    folder = cached("vocabularies", (corpus.key, corpus.data.vocab_size), build)
    return JointVocabulary((folder / "model").read_bytes())


def tokenise(corpus: Corpus, vocabulary: Vocabulary) -> TokenisedPairs:
    """The training pairs' ids, memory-mapped from the cache."""

    def build(folder: Path) -> None:
        say("Tokenising the corpus.")
        pairs = corpus.training_pairs()
        with (folder / "ids").open("wb") as ids, (folder / "lengths").open("wb") as lengths:
            while chunk := list(itertools.islice(pairs, _CHUNK)):
                sources, targets = zip(*chunk, strict=True)
                sides = vocabulary.encode_source(sources), vocabulary.encode_target(targets)
                rows = [row for pair in zip(*sides, strict=True) for row in pair]
                ids.write(_as_int32(itertools.chain.from_iterable(rows)))
                lengths.write(_as_int32(map(len, rows)))

    folder = cached("corpora", (corpus.key, vocabulary.checksum), build)
    lengths = np.fromfile(folder / "lengths", np.int32).reshape(-1, 2)
    return TokenisedPairs(np.memmap(folder / "ids", np.int32, "r"), lengths)


def content_of(pairs: Sequence[Pair]) -> str:
    """The size and checksum by which a split is known."""
    return _content(len(pairs), hashlib.sha256(b"".join(map(_as_bytes, pairs))).hexdigest())


def _select(data: DataConfig, chosen: Bool[np.ndarray, " pairs"], content: str) -> Iterator[Pair]:
    """Reads the training files again, for the chosen pairs. They must still have this content."""
    checksum = hashlib.sha256()
    for pair, is_chosen in zip(read_pairs(data.train, data), chosen, strict=False):
        checksum.update(_as_bytes(pair))
        if is_chosen:
            yield pair
    if _content(len(chosen), checksum.hexdigest()) != content:
        raise UserError(f"{' '.join(data.train)} changed while it was read. Run again.")


def _as_bytes(pair: Pair) -> bytes:
    return f"{pair[0]}\t{pair[1]}\n".encode()


def _as_int32(values: Iterable[int]) -> bytes:
    return np.fromiter(values, np.int32).tobytes()


def _content(size: int, digest: str) -> str:
    return f"{size} pairs with checksum {digest[:32]}"
