"""A corpus made ready for training: read in a stream, split, and tokenised once into the cache."""

import dataclasses
import functools
import hashlib
import itertools
import json
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Int

from tx.config.sections import DataConfig
from tx.data import memo
from tx.data.clean_copy import CleanCopy, as_lines
from tx.data.corpus import CORPUS_FORMAT, Pair, held_out_spec, identity, read_pairs
from tx.data.fingerprints import Fingerprints, Sources
from tx.data.joint_vocabulary import JointVocabulary, learn_vocabulary, suited_size
from tx.data.readers.direction import noting_remarks, tell_once
from tx.data.splits import repeated, source_hash, split
from tx.data.vocabulary import Vocabulary
from tx.errors import UserError
from tx.runtime.cache import cached
from tx.runtime.messages import say

_CACHE_VERSION = 2  # Raise it when the same pairs and settings would give other files.
_SAMPLE_CHARACTERS = 30_000_000  # Learning subwords from more only takes more time and memory.
_SAMPLE_PAIRS = 5_000
_CHUNK = 10_000
_PREVIEW_PAIRS = 40_000
_NO_PART_IN_READING = {"vocab_size", "max_length", "bleu_tokenizer"}  # Among the `data` settings.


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
    copy: CleanCopy | None = None  # Only if this launch has parsed the files.

    def training_pairs(self, stride: int = 1) -> Iterator[Pair]:
        """In the corpus's order: all of them, or the first of every `stride`."""
        chosen = np.zeros_like(self.trained_on)
        chosen[np.flatnonzero(self.trained_on)[::stride]] = True
        return _select(self.data, self.format, self.copy, chosen, self.contents["train"])

    @functools.cached_property
    def key(self) -> tuple[object, ...]:
        chosen = hashlib.sha256(self.trained_on.tobytes()).hexdigest()
        return _CACHE_VERSION, self.contents["train"], chosen


@dataclass(frozen=True)
class TokenisedPairs:
    """Each pair's source ids and then its target ids, all in one flat array."""

    ids: Int[np.ndarray, " tokens"]
    lengths: Int[np.ndarray, "pairs 2"]
    sample: Sequence[Pair] = ()  # Some of the pairs as text, from all over the corpus.
    key: object = None  # What they are known by, if they lie in the cache.


def read_corpus(data: DataConfig, corpus_format: int = CORPUS_FORMAT) -> Corpus:
    """Reads and checks every file by the rules of this format.

    Bytes that have been read with these settings before are only hashed, and not parsed again.
    """
    specs = [*data.train, *_held_out_specs(data).values()]
    settings = {k: v for k, v in dataclasses.asdict(data).items() if k not in _NO_PART_IN_READING}
    before = list(map(identity, specs))
    if known := memo.recall("readings", (corpus_format, settings, before)):
        for text, is_warning in known.pop("remarks"):
            tell_once(text, is_warning)
        return _from_memo(known, data, corpus_format)
    with noting_remarks() as remarks:
        corpus = _parse(data, corpus_format)
    # A file may have changed meanwhile, and TensorFlow Datasets may only now have its own.
    after = list(map(identity, specs))
    if all(now and then in (now, None) for then, now in zip(before, after, strict=True)):
        found = {k: v for k, v in vars(corpus).items() if k not in ("data", "format", "copy")}
        memo.keep("readings", (corpus_format, settings, after), found | {"remarks": remarks})
    return corpus


def _held_out_specs(data: DataConfig) -> dict[str, str]:
    specs = {"valid": data.valid, "test": data.test}
    return {name: held_out_spec(spec, name) for name, spec in specs.items() if spec}


def _from_memo(known: memo.Memo, data: DataConfig, corpus_format: int) -> Corpus:
    """JSON has neither tuples nor counters."""
    restored: memo.Memo = {
        "valid": list(map(tuple, known["valid"])),
        "test": list(map(tuple, known["test"])),
        "first_pair": tuple(known["first_pair"]),
        "dropped": {name: Counter(counts) for name, counts in known["dropped"].items()},
    }
    return Corpus(data, corpus_format, **known | restored)


def _parse(data: DataConfig, corpus_format: int) -> Corpus:
    dropped: dict[str, Counter[str]] = {name: Counter() for name in ("train", "valid", "test")}
    pairs = read_pairs(data.train, data, dropped["train"], corpus_format)
    held_out = {
        name: list(read_pairs([spec], data, dropped[name], corpus_format))
        for name, spec in _held_out_specs(data).items()
    }
    lots, pair_hashes, sources = array("Q"), array("q"), Sources()
    first_pair, checksum, characters, copy = next(pairs), hashlib.sha256(), 0, CleanCopy()
    for chunk in _chunks(itertools.chain([first_pair], pairs), 100):
        for source, target in chunk:
            lots.append(source_hash(source, data.seed))
            sources.add(source)
            characters += len(source) + len(target)
        pair_hashes.extend(map(hash, chunk))
        checksum.update(lines := as_lines(chunk))
        copy.add(lines)
    hashes, fingerprints = np.asarray(lots), sources.fingerprints
    if corpus_format == 1:  # It held out repeats too, and set only letter case aside.
        splits = split(hashes, hashes, np.zeros(len(hashes), bool), data)
    else:
        splits = split(hashes, fingerprints, repeated(np.asarray(pair_hashes)), data)
    dropped["train"] += Counter({"repeat of a held-out pair": splits.repeats})
    contents = {"train": _content(len(hashes), checksum.hexdigest())}
    if (taken := splits.valid | splits.test).any():
        taken_pairs = list(_select(data, corpus_format, copy, taken, contents["train"]))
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
        copy=copy,
    )


def corpus_vocabulary(corpus: Corpus, may_shrink: bool = False) -> Vocabulary:
    """The vocabulary of the training pairs, or of an even sample of a large corpus.

    With `may_shrink`, a small corpus gets fewer pieces than `data.vocab_size`.
    """
    most = corpus.data.vocab_size

    def build(folder: Path) -> None:
        say("Learning the vocabulary.")
        stride = corpus.characters // _SAMPLE_CHARACTERS + 1
        sentences = [sentence for pair in corpus.training_pairs(stride) for sentence in pair]
        size = min(suited_size(sentences), most) if may_shrink else most
        (model,) = learn_vocabulary(sentences, size).files.values()
        (folder / "model").write_bytes(model)

    folder = cached("vocabularies", (corpus.key, most, may_shrink), build)
    return JointVocabulary((folder / "model").read_bytes())


def tokenise(
    corpus: Corpus,
    vocabulary: Vocabulary,
    preview: Callable[[Int[np.ndarray, "pairs 2"]], object] | None = None,
) -> TokenisedPairs:
    """The training pairs' ids, memory-mapped from the cache. The corpus's clean copy then goes.

    Where making them will take long, `preview` is first given the lengths of an even sample.
    """
    count = int(corpus.trained_on.sum())

    def encoded(pairs: Sequence[Pair]) -> list[list[int]]:
        sources, targets = zip(*pairs, strict=True)
        sides = vocabulary.encode_source(sources), vocabulary.encode_target(targets)
        return [row for pair in zip(*sides, strict=True) for row in pair]

    def build(folder: Path) -> None:
        say("Tokenising the corpus.")
        stride = count // _PREVIEW_PAIRS
        if preview and stride >= 5 and corpus.copy and corpus.copy.is_whole:
            chunks = _chunks(corpus.training_pairs(stride), _CHUNK)
            preview(np.reshape([len(row) for chunk in chunks for row in encoded(chunk)], (-1, 2)))
        sample: list[Pair] = []
        share, random = _SAMPLE_PAIRS / count, np.random.RandomState(0)
        with (folder / "ids").open("wb") as ids, (folder / "lengths").open("wb") as lengths:
            for chunk in _chunks(corpus.training_pairs(), _CHUNK):
                rows = encoded(chunk)
                ids.write(_as_int32(itertools.chain.from_iterable(rows)))
                lengths.write(_as_int32(map(len, rows)))
                sample += itertools.compress(chunk, random.random(len(chunk)) < share)
        (folder / "sample").write_text(json.dumps(sample))

    folder = cached("corpora", key := (corpus.key, vocabulary.checksum), build)
    if corpus.copy:
        corpus.copy.discard()
    lengths = np.fromfile(folder / "lengths", np.int32).reshape(-1, 2)
    sample = list(map(tuple, json.loads((folder / "sample").read_text())))
    return TokenisedPairs(np.memmap(folder / "ids", np.int32, "r"), lengths, sample, key)


def content_of(pairs: Sequence[Pair]) -> str:
    """The size and checksum by which a split is known."""
    return _content(len(pairs), hashlib.sha256(as_lines(pairs)).hexdigest())


def _select(
    data: DataConfig,
    corpus_format: int,
    copy: CleanCopy | None,
    chosen: Bool[np.ndarray, " pairs"],
    content: str,
) -> Iterator[Pair]:
    """The chosen pairs, from the copy or else from files that must still have this content."""
    if copy and copy.is_whole:
        yield from copy.pairs(chosen)
        return
    checksum = hashlib.sha256()
    pairs = read_pairs(data.train, data, corpus_format=corpus_format)
    for pair, is_chosen in zip(pairs, chosen, strict=False):
        checksum.update(as_lines([pair]))
        if is_chosen:
            yield pair
    if _content(len(chosen), checksum.hexdigest()) != content:
        raise UserError(f"{' '.join(data.train)} changed while it was read. Run again.")


def _chunks(pairs: Iterator[Pair], size: int) -> Iterator[list[Pair]]:
    return iter(lambda: list(itertools.islice(pairs, size)), [])


def _as_int32(values: Iterable[int]) -> bytes:
    return np.fromiter(values, np.int32).tobytes()


def _content(size: int, digest: str) -> str:
    return f"{size} pairs with checksum {digest[:32]}"
