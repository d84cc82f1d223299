"""A corpus's vocabulary, and its training pairs as ids. Both are made once, into the cache."""

import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Int

from tx.config.languages import standard_name
from tx.data.joint_vocabulary import JointVocabulary, learn_vocabulary, suited_size
from tx.data.mixture import rates, tags_of
from tx.data.prepared import Corpus
from tx.data.survey import chunks
from tx.data.text import Pair
from tx.data.vocabulary import Vocabulary, language_token, tag_token
from tx.runtime.cache import cached
from tx.runtime.messages import say

_SAMPLE_CHARACTERS = 30_000_000  # Learning subwords from more only takes more time and memory.
_MOST_GROWTH = 4  # Of the text that subwords are learnt from, by repeating its heavier corpora.
_SAMPLE_PAIRS = 5_000
_CHUNK = 10_000
_PREVIEW_PAIRS = 40_000


@dataclass(frozen=True)
class TokenisedPairs:
    """Each pair's source ids and then its target ids, all in one flat array."""

    ids: Int[np.ndarray, " tokens"]
    lengths: Int[np.ndarray, "pairs 2"]
    sample: Sequence[Pair] = ()  # Some of the pairs as text, from all over the corpus.
    key: object = None  # What they are known by, if they lie in the cache.


def corpus_vocabulary(corpus: Corpus, most: int, may_shrink: bool = False) -> Vocabulary:
    """The vocabulary of the training pairs, or of a sample of a large corpus.

    Each corpus counts as much as in the batches. With `may_shrink`, a small one gets fewer pieces
    than `most`.
    """
    tokens = reserved_tokens(corpus, len(corpus.directions) > 1)
    own_rates = rates(corpus.parts, corpus.sizes, corpus.data.temperature)

    def build(folder: Path) -> None:
        say("Learning the vocabulary.")
        counts = _sample_counts(corpus, own_rates)
        pairs = list(corpus.selected(counts > 0))
        size = min(suited_size(list(itertools.chain(*pairs))), most) if may_shrink else most
        copies = (pair * count for pair, count in zip(pairs, counts[counts > 0], strict=True))
        sentences = list(itertools.chain.from_iterable(copies))
        (model,) = learn_vocabulary(sentences, size - len(tokens)).files.values()
        (folder / "model").write_bytes(model)

    balance = (corpus.sizes, own_rates) if len(set(own_rates)) > 1 else None
    folder = cached("vocabularies", (corpus.key, balance, len(tokens), most, may_shrink), build)
    return JointVocabulary((folder / "model").read_bytes()).reserving(tokens)


def reserved_tokens(corpus: Corpus, has_languages: bool) -> list[str]:
    """Those of the corpus's tags, after those of its languages if the model is told them."""
    directions = corpus.directions if has_languages else []
    languages = sorted({standard_name(each) for way in directions for each in way if each})
    return [*map(language_token, languages), *map(tag_token, tags_of(corpus.parts))]


def _sample_counts(corpus: Corpus, own_rates: Sequence[float]) -> Int[np.ndarray, " pairs"]:
    """How often each training pair is shown to the learner of subwords."""
    pairs = sum(corpus.sizes)
    if len(set(own_rates)) == 1:
        stride = corpus.characters // _SAMPLE_CHARACTERS + 1
        return (np.arange(pairs) % stride == 0).astype(np.int32)
    demand = np.dot(own_rates, corpus.sizes)
    growth = min(_MOST_GROWTH, _SAMPLE_CHARACTERS / corpus.characters)
    scale = min(1 / min(own_rates), growth * pairs / demand)
    totals = (
        np.ceil(np.arange(size + 1) * (scale * rate)).astype(np.int32)
        for rate, size in zip(own_rates, corpus.sizes, strict=True)
    )
    return np.concatenate(list(map(np.diff, totals)))


def tokenise(
    corpus: Corpus,
    vocabulary: Vocabulary,
    preview: Callable[[Int[np.ndarray, "pairs 2"]], object] | None = None,
) -> TokenisedPairs:
    """The training pairs' ids, memory-mapped from the cache. The corpus's clean copy then goes.

    Where making them will take long, `preview` is first given the lengths of an even sample.
    """
    count, copy, tags = sum(corpus.sizes), corpus.text.copy, tags_of(corpus.parts)
    views = [
        vocabulary.marking(part.direction.target, part.tag if tags else None, part.direction.source)
        for part in corpus.parts
    ]

    def encoded(stride: int) -> Iterator[tuple[list[Pair], list[list[int]]]]:
        chosen = np.arange(count) % stride == 0
        pairs = corpus.selected(chosen)
        for view, own in zip(
            views, np.split(chosen, np.cumsum(corpus.sizes[:-1], dtype=int)), strict=True
        ):
            for chunk in chunks(itertools.islice(pairs, own.sum()), _CHUNK):
                sources, targets = zip(*chunk, strict=True)
                sides = view.encode_source(sources), view.encode_target(targets)
                yield chunk, [row for pair in zip(*sides, strict=True) for row in pair]
        next(pairs, None)  # At its end, it checks that the files have not changed.

    def build(folder: Path) -> None:
        say("Tokenising the corpus.")
        stride = count // _PREVIEW_PAIRS
        if preview and stride >= 5 and copy and copy.is_whole:
            preview(np.reshape([len(row) for _, rows in encoded(stride) for row in rows], (-1, 2)))
        sample: list[Pair] = []
        share, random = _SAMPLE_PAIRS / count, np.random.RandomState(0)
        with (folder / "ids").open("wb") as ids, (folder / "lengths").open("wb") as lengths:
            for chunk, rows in encoded(1):
                ids.write(_as_int32(itertools.chain.from_iterable(rows)))
                lengths.write(_as_int32(map(len, rows)))
                sample += itertools.compress(chunk, random.random(len(chunk)) < share)
        (folder / "sample").write_text(json.dumps(sample))

    marks = [
        (n, each.marks + each.target_marks) for n, each in zip(corpus.sizes, views, strict=True)
    ]
    folder = cached("corpora", key := (corpus.key, vocabulary.checksum, marks), build)
    if copy:
        copy.discard()
    lengths = np.fromfile(folder / "lengths", np.int32).reshape(-1, 2)
    sample = list(map(tuple, json.loads((folder / "sample").read_text())))
    return TokenisedPairs(np.memmap(folder / "ids", np.int32, "r"), lengths, sample, key)


def _as_int32(values: Iterable[int]) -> bytes:
    return np.fromiter(values, np.int32).tobytes()
