"""A corpus made ready for training: read in a stream, split, and tokenised once into the cache."""

import hashlib
import itertools
import json
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Int

from tx.config.sections import DataConfig
from tx.data.corpus import CORPUS_FORMAT, Pair, held_out_spec, read_pairs
from tx.data.fingerprints import Fingerprints, Sources
from tx.data.joint_vocabulary import JointVocabulary, learn_vocabulary, suited_size
from tx.data.splits import repeated, source_hash, split
from tx.data.vocabulary import Vocabulary
from tx.errors import UserError
from tx.runtime.cache import cached
from tx.runtime.messages import say

_CACHE_VERSION = 2  # Raise it when the same pairs and settings would give other files.
_SAMPLE_CHARACTERS = 30_000_000  # Learning subwords from more only takes more time and memory.
_SAMPLE_PAIRS = 5_000
_CHUNK = 10_000


@dataclass(frozen=True)
class Corpus:
    """What one pass over the files tells. The training pairs stay on disk."""

    data: DataConfig
    format: int  # Whose rules read and split it.
    trained_on: Bool[np.ndarray, " pairs"]
    fingerprints: Fingerprints  # Of the sources that are trained on.
    valid: list[Pair]
    test: list[Pair]
    contents: dict[str, str]  # For each split, its size and checksum.
    characters: int
    dropped: dict[str, Counter[str]]  # For each split, by reason.
    first_pair: Pair
    overlaps: dict[str, int]  # For validation and test, the sources that are also trained on.

    def training_pairs(self) -> Iterator[Pair]:
        return _select(self.data, self.format, self.trained_on, self.contents["train"])

    @property
    def key(self) -> tuple[object, ...]:
        chosen = hashlib.sha256(self.trained_on.tobytes()).hexdigest()
        return _CACHE_VERSION, self.contents["train"], chosen


@dataclass(frozen=True)
class TokenisedPairs:
    """Each pair's source ids and then its target ids, all in one flat array."""

    ids: Int[np.ndarray, " tokens"]
    lengths: Int[np.ndarray, "pairs 2"]
    sample: Sequence[Pair] = ()  # Some of the pairs as text, from all over the corpus.


def read_corpus(data: DataConfig, corpus_format: int = CORPUS_FORMAT) -> Corpus:
    """Reads and checks every file by the rules of this format, and writes nothing."""
    dropped: dict[str, Counter[str]] = {name: Counter() for name in ("train", "valid", "test")}
    pairs = read_pairs(data.train, data, dropped["train"], corpus_format)
    specs = {"valid": data.valid, "test": data.test}
    held_out = {
        name: list(read_pairs([held_out_spec(spec, name)], data, dropped[name], corpus_format))
        for name, spec in specs.items()
        if spec
    }
    lots, pair_hashes, sources = array("Q"), array("q"), Sources()
    first_pair, checksum, characters = next(pairs), hashlib.sha256(), 0
    for pair in itertools.chain([first_pair], pairs):
        lots.append(source_hash(pair[0], data.seed))
        pair_hashes.append(hash(pair))
        sources.add(pair[0])
        checksum.update(_as_bytes(pair))
        characters += len(pair[0]) + len(pair[1])
    hashes, fingerprints = np.asarray(lots), sources.fingerprints
    if corpus_format == 1:  # It held out repeats too, and set only letter case aside.
        splits = split(hashes, hashes, np.zeros(len(hashes), bool), data)
    else:
        splits = split(hashes, fingerprints, repeated(np.asarray(pair_hashes)), data)
    dropped["train"] += Counter({"repeat of a held-out pair": splits.repeats})
    contents = {"train": _content(len(hashes), checksum.hexdigest())}
    if (taken := splits.valid | splits.test).any():
        taken_pairs = list(_select(data, corpus_format, taken, contents["train"]))
        for name, mask in ("valid", splits.valid), ("test", splits.test):
            held_out.setdefault(name, list(itertools.compress(taken_pairs, mask[taken])))
    held_out.setdefault("test", [])
    fingerprints = fingerprints[splits.train]
    return Corpus(
        data=data,
        format=corpus_format,
        trained_on=splits.train,
        fingerprints=fingerprints,
        valid=held_out["valid"],
        test=held_out["test"],
        contents=contents | {name: content_of(members) for name, members in held_out.items()},
        characters=int(characters * splits.train.mean()),
        dropped=dropped,
        first_pair=first_pair,
        overlaps={
            name: int(Sources(source for source, _ in members).among(fingerprints).sum())
            for name, members in held_out.items()
        },
    )


def corpus_vocabulary(corpus: Corpus, may_shrink: bool = False) -> Vocabulary:
    """The vocabulary of the training pairs, or of an even sample of a large corpus.

    With `may_shrink`, a small corpus gets fewer pieces than `data.vocab_size`.
    """
    most = corpus.data.vocab_size

    def build(folder: Path) -> None:
        say("Learning the vocabulary.")
        stride = corpus.characters // _SAMPLE_CHARACTERS + 1
        sample = itertools.islice(corpus.training_pairs(), 0, None, stride)
        sentences = [sentence for pair in sample for sentence in pair]
        size = min(suited_size(sentences), most) if may_shrink else most
        (model,) = learn_vocabulary(sentences, size).files.values()
        (folder / "model").write_bytes(model)

    folder = cached("vocabularies", (corpus.key, most, may_shrink), build)
    return JointVocabulary((folder / "model").read_bytes())


def tokenise(corpus: Corpus, vocabulary: Vocabulary) -> TokenisedPairs:
    """The training pairs' ids, memory-mapped from the cache."""

    def build(folder: Path) -> None:
        say("Tokenising the corpus.")
        pairs = corpus.training_pairs()
        sample: list[Pair] = []
        share, random = _SAMPLE_PAIRS / corpus.trained_on.sum(), np.random.RandomState(0)
        with (folder / "ids").open("wb") as ids, (folder / "lengths").open("wb") as lengths:
            while chunk := list(itertools.islice(pairs, _CHUNK)):
                sources, targets = zip(*chunk, strict=True)
                sides = vocabulary.encode_source(sources), vocabulary.encode_target(targets)
                rows = [row for pair in zip(*sides, strict=True) for row in pair]
                ids.write(_as_int32(itertools.chain.from_iterable(rows)))
                lengths.write(_as_int32(map(len, rows)))
                sample += itertools.compress(chunk, random.random(len(chunk)) < share)
        (folder / "sample").write_text(json.dumps(sample))

    folder = cached("corpora", (corpus.key, vocabulary.checksum), build)
    lengths = np.fromfile(folder / "lengths", np.int32).reshape(-1, 2)
    sample = list(map(tuple, json.loads((folder / "sample").read_text())))
    return TokenisedPairs(np.memmap(folder / "ids", np.int32, "r"), lengths, sample)


def content_of(pairs: Sequence[Pair]) -> str:
    """The size and checksum by which a split is known."""
    return _content(len(pairs), hashlib.sha256(b"".join(map(_as_bytes, pairs))).hexdigest())


def _select(
    data: DataConfig, corpus_format: int, chosen: Bool[np.ndarray, " pairs"], content: str
) -> Iterator[Pair]:
    """Reads the training files again, for the chosen pairs. They must still have this content."""
    checksum = hashlib.sha256()
    pairs = read_pairs(data.train, data, corpus_format=corpus_format)
    for pair, is_chosen in zip(pairs, chosen, strict=False):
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
