"""Runs a model on lists of ids, in batches of a few compiled shapes."""

import dataclasses
import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from tx import nn
from tx.config.sections import DecodeConfig
from tx.data.batches import one_per_row, teacher_forcing
from tx.data.training_text import TrainingText
from tx.data.vocabulary import Vocabulary
from tx.decoding import search
from tx.decoding.rules import FREE, Requests, Rules
from tx.decoding.sampling import Sampling
from tx.decoding.search import Beams, Found
from tx.decoding.slots import search_queue
from tx.models import Model
from tx.models.ensemble import Ensemble
from tx.models.forward import forward
from tx.models.linen_dropout import linen_dropout
from tx.models.model import AttentionMaps
from tx.nn.types import Batch, Params, Tokens
from tx.runtime import parallel
from tx.runtime.devices import Devices, computing
from tx.translation.weights import in_precision

Ids = Sequence[int]
Models = tuple[Model, ...]

_NARROWEST = 32  # Rows are this wide times a power of two.
_QUEUE = 48  # Sentences for each slot in one call. Slots stand idle only at its end.
_WIDE_BEAM = 8  # Wider beams come in smaller batches, as their memory grows with the square.
_WIDE_MODEL = 256  # From this d_model on, steps cost more than a long cache or more compiling.


class Query(NamedTuple):
    source: Ids
    prefix: Ids = ()  # The translation begins with these.
    seed: int = 0  # Of a sample's random bits.

    @property
    def size(self) -> int:
        return max(len(self.source), len(self.prefix) + 1)


class Candidate(NamedTuple):
    ids: list[int]  # Without the end token.
    score: float
    log_prob: float


class Inference:
    """A model, or an ensemble of them. Its weights go to the devices when they are first used."""

    def __init__(
        self,
        members: Sequence[tuple[Model, Params]],
        vocabulary: Vocabulary,
        devices: Devices,
        trained_on: TrainingText | None = None,
    ) -> None:
        self.trained_on = trained_on or TrainingText()
        self.vocabulary, self._devices = vocabulary, devices
        self._models, self._params = zip(*members, strict=True)
        self._placed: dict[str, Params] = {}  # On the devices, in the precision last asked for.
        self._is_wide = any(model.config.d_model >= _WIDE_MODEL for model in self._models)

    def limit(self, size: int, decode: DecodeConfig) -> int:
        """The most tokens in the translation of a query of this size, end token included."""
        ratio, extra = 1.0, decode.extra_length
        if extra is None:
            ratio, extra = self.trained_on.length_ratio, self.trained_on.extra_length
        return min(math.ceil(ratio * size) + extra, decode.max_length)

    def search(
        self, queries: Sequence[Query], decode: DecodeConfig, nbest: int = 1
    ) -> list[list[Candidate]]:
        """For each query, the best translations that the beam finds, or one sample."""
        results: dict[int, list[Candidate]] = {}
        for width, indices in _by_width([query.size for query in queries]).items():
            rules = _rules(decode, self.vocabulary, self.limit(width, decode), nbest)
            # Hypotheses share most of their tokens. The few searches that need more start again.
            usual = width * rules.beam // (1 if self._is_wide else 2)
            most = rules.length * rules.beam
            for cache_length in min(max(usual, rules.length + rules.beam), most), most:
                left = [i for i in indices if i not in results]
                searched = self._search(
                    [queries[i] for i in left], decode, rules, width, cache_length
                )
                for i, found in zip(left, searched, strict=True):
                    if not found.overflowed:
                        results[i] = _candidates(found, rules.end_id, decode.length_penalty)
        return [results[i] for i in range(len(queries))]

    def _search(
        self,
        queries: list[Query],
        decode: DecodeConfig,
        rules: Rules,
        width: int,
        cache_length: int,
    ) -> Iterator[Found]:
        size = math.ceil(decode.batch_size / math.ceil(rules.beam / _WIDE_BEAM))
        slots = self._rows(len(queries), width, size)
        capacity, tail = slots * _QUEUE * len(self._devices), slots // 4 if self._is_wide else 0
        for start in range(0, len(queries), capacity):
            queue = queries[start : start + capacity]
            source = one_per_row([query.source for query in queue], (capacity, width))
            limits = [self.limit(query.size, decode) for query in queue]
            requests = _requests(queue, limits, capacity, decode, rules.length)
            found = self._run(_search, (rules, cache_length, slots, tail), decode, source, requests)
            yield from itertools.islice(map(Found, *found), len(queue))

    def log_probs(
        self, sources: Sequence[Ids], targets: Sequence[Ids], decode: DecodeConfig
    ) -> Float[np.ndarray, " pairs"]:
        """log P(target | source) of each pair, in nats."""
        result = np.zeros(len(sources))
        for chosen, batch in self._batches(sources, targets, decode):
            result[chosen] = self._run(_log_probs, (), decode, batch)[: len(chosen)]
        return result

    def hidden_states(
        self, sources: Sequence[Ids], targets: Sequence[Ids], decode: DecodeConfig
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """Of each pair, the encoder's and the decoder's: [layers + 1, tokens, d_model]."""
        states = {}
        for chosen, batch in self._batches(sources, targets, decode):
            for i, encoder, decoder in zip(
                chosen, *self._run(_hidden_states, (), decode, batch), strict=False
            ):
                states[i] = (
                    encoder[:, : len(sources[i])].copy(),
                    decoder[:, : len(targets[i])].copy(),
                )
        return [states[i] for i in range(len(sources))]

    def _batches(
        self, sources: Sequence[Ids], targets: Sequence[Ids], decode: DecodeConfig
    ) -> Iterator[tuple[list[int], Batch]]:
        """The pairs in batches of like length, each with its pairs' indices."""
        lengths = [max(map(len, pair)) for pair in zip(sources, targets, strict=True)]
        for width, indices in _by_width(lengths).items():
            rows = self._rows(len(indices), width, decode.batch_size) * len(self._devices)
            for start in range(0, len(indices), rows):
                chosen = indices[start : start + rows]
                sides = [sources[i] for i in chosen], [targets[i] for i in chosen]
                yield chosen, self._pairs(*sides, rows, width)

    def attention(self, source: Ids, target: Ids, decode: DecodeConfig) -> dict[str, np.ndarray]:
        """The weights of each kind of attention in one pair: [layers, heads, queries, keys].

        A kind that the model lacks has no layers.
        """
        (width,) = _by_width([max(len(source), len(target))])
        weights = self._run(
            _attention, (), decode, self._pairs([source], [target], len(self._devices), width)
        )
        s, t = len(source), len(target)
        sizes = {"encoder": (s, s), "decoder": (t, t), "cross": (t, s)}
        return {
            kind: weights[kind][0, ..., :q, :k] if kind in weights else np.zeros((0, 0, q, k))
            for kind, (q, k) in sizes.items()
        }

    def _pairs(self, sources: list[Ids], targets: list[Ids], rows: int, width: int) -> Batch:
        source, target = (one_per_row(side, (rows, width)) for side in (sources, targets))
        return teacher_forcing(source, target, self.vocabulary.start_id)

    def _rows(self, sentences: int, width: int, most: int) -> int:
        """A device's batch, in one of three sizes. Wider rows are fewer, to keep memory level."""
        share = math.ceil(sentences / len(self._devices))
        most = math.ceil(most * _NARROWEST / width)
        return 1 if share == 1 else min(8, most) if share <= 16 else most

    def _run(
        self, function: Callable[..., Any], options: tuple, decode: DecodeConfig, *rows: Any
    ) -> Any:
        """Deals the rows out to the devices in turn, so that each gets long and short ones."""
        compiled = _compiled(function, self._models, options, decode.precision, self._devices)
        count = len(self._devices)
        shards = jax.tree.map(lambda x: x.reshape(-1, count, *x.shape[1:]).swapaxes(0, 1), rows)
        with computing():
            results = jax.device_get(compiled(self._weights(decode.precision), *shards))
        return jax.tree.map(lambda x: x.swapaxes(0, 1).reshape(-1, *x.shape[2:]), results)

    def _weights(self, precision: str) -> Params:
        if (placed := self._placed.get(precision)) is None:
            self._placed = {}  # The device need not hold both.
            with jax.ensure_compile_time_eval():  # An objective may translate while it is traced.
                placed = parallel.replicate(in_precision(self._params, precision), self._devices)
            self._placed = {precision: placed}
        return placed


def _by_width(lengths: list[int]) -> dict[int, list[int]]:
    """Indices, longest first. A sentence's padding follows from its own length alone."""
    widths = defaultdict(list)
    for index in sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True):
        widths[_NARROWEST << ((lengths[index] - 1) // _NARROWEST).bit_length()].append(index)
    return widths


@functools.lru_cache(maxsize=32)
def _compiled(
    function: Callable[..., Array], models: Models, options: tuple, precision: str, devices: Devices
) -> Callable[..., Array]:
    if not (exact := precision == "float32"):
        models = tuple(
            model.clone(blueprint=dataclasses.replace(model.blueprint, dtype=jnp.dtype(precision)))
            for model in models
        )
    return parallel.spread(functools.partial(function, models, *options), devices, exact=exact)


def _rules(decode: DecodeConfig, vocabulary: Vocabulary, length: int, nbest: int) -> Rules:
    return Rules(
        beam=decode.beam,
        length=length,
        start_id=vocabulary.start_id,
        end_id=vocabulary.end_id,
        unwritable_ids=vocabulary.unwritable_ids,
        nbest=nbest,
        no_repeat=decode.no_repeat_ngram,
        sampling=Sampling(decode.temperature, decode.top_k, decode.top_p)
        if decode.sample
        else None,
    )


def _requests(
    queries: list[Query], longest: list[int], rows: int, decode: DecodeConfig, length: int
) -> Any:
    """Rows beyond the queries are empty."""
    limits, seeds = np.zeros(rows, np.int32), np.zeros(rows, np.uint32)
    limits[: len(queries)] = longest
    seeds[: len(queries)] = [query.seed for query in queries]
    prefixes = None
    if any(query.prefix for query in queries):
        prefixes = np.full((rows, length), FREE, np.int32)
        for row, query in zip(prefixes, queries, strict=False):
            row[: len(query.prefix)] = query.prefix
    arrays: Any = limits, np.full(rows, decode.length_penalty, np.float32), prefixes, seeds
    return Requests(*arrays)


def _candidates(found: Found, end_id: int, alpha: float) -> list[Candidate]:
    rows = (list(itertools.takewhile(end_id.__ne__, row)) for row in found.ids.tolist())
    return [
        Candidate(ids, score, score * search.length_penalty(len(ids) + 1, alpha))
        for rank, (ids, score) in enumerate(zip(rows, found.scores.tolist(), strict=True))
        if score > -math.inf or not rank  # Broken weights give an empty translation.
    ]


def _search(
    models: Models,
    rules: Rules,
    cache_length: int,
    slots: int,
    tail: int,
    params: Params,
    sources: Tokens,
    requests: Requests,
) -> Found:
    def begin(rows: tuple[Tokens, Requests]) -> Beams:
        state = Ensemble.bound(models, params).init_state(rows[0], rules.beam, cache_length)
        return search.begin(rules, state, rows[1])

    def extend(beams: Beams) -> Beams:
        return search.extend(rules, Ensemble.bound(models, params).step, beams)

    count = jnp.sum(requests.limits > 0)
    return search_queue(begin, extend, (sources, requests), count, slots, tail)


def _log_probs(models: Models, params: Params, batch: Batch) -> Float[Array, " batch"]:
    losses = nn.cross_entropy(Ensemble.bound(models, params).logits(batch), batch.labels)
    return -jnp.sum(losses, axis=1, where=batch.target.segments > 0)


def _hidden_states(models: Models, params: Params, batch: Batch) -> tuple[Array, Array]:
    outputs = forward(models[0], params[0], batch)
    return jnp.stack(outputs.encoder, 1, dtype="f"), jnp.stack(outputs.decoder, 1, dtype="f")


@linen_dropout(None)
def _attention(models: Models, params: Params, batch: Batch) -> AttentionMaps:
    bound = models[0].bind({"params": params[0]}, mutable="attention")
    maps = bound.attention_weights(batch.source, batch.target)
    return {kind: weights.astype(jnp.float32) for kind, weights in maps.items()}
