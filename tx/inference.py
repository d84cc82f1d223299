"""Runs a model on lists of ids, in batches of a few compiled shapes."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from tx import nn, parallel
from tx.data.batches import one_per_row, teacher_forcing
from tx.data.vocabulary import Vocabulary
from tx.decoding import search
from tx.decoding.search import Beams, Found, Rules
from tx.decoding.slots import search_queue
from tx.models import Model
from tx.models.model import AttentionMaps
from tx.nn.types import Batch, Params, Tokens
from tx.sections import DecodeConfig

Ids = Sequence[int]

_NARROWEST = 32  # Rows are this wide times a power of two.
_QUEUE = 48  # Sentences for each slot in one call. Slots stand idle only at its end.
_WIDE_BEAM = 8  # Wider beams come in smaller batches, as their memory grows with the square.


class Inference:
    """A model with its weights on the devices."""

    def __init__(
        self, model: Model, vocabulary: Vocabulary, params: Params, devices: parallel.Devices
    ) -> None:
        self._model, self._vocabulary, self._devices = model, vocabulary, devices
        self._params = parallel.replicate(params, devices)

    def search(self, sources: Sequence[Ids], decode: DecodeConfig) -> Iterator[tuple[int, Ids]]:
        """Each source's index and the ids of its translation, in no fixed order."""
        end_id = self._vocabulary.end_id
        for width, indices in _by_width(list(map(len, sources))).items():
            length = min(width + decode.extra_length, decode.max_length)
            # Hypotheses share most of their tokens. The few searches that need more start again.
            most = length * decode.beam
            for room in min(max(width * decode.beam // 2, length + decode.beam), most), most:
                again = []
                for i, found in self._search(sources, indices, decode, width, length, room):
                    if found.overflowed:
                        again.append(i)
                    else:
                        yield i, list(itertools.takewhile(end_id.__ne__, found.ids.tolist()))
                indices = again

    def _search(
        self,
        sources: Sequence[Ids],
        indices: list[int],
        decode: DecodeConfig,
        width: int,
        length: int,
        room: int,
    ) -> Iterator[tuple[int, Found]]:
        vocabulary, devices = self._vocabulary, len(self._devices)
        special_ids = vocabulary.start_id, vocabulary.end_id, vocabulary.unwritable_ids
        rules = Rules(decode.beam, length, *special_ids)
        size = -(-decode.batch_size // -(-decode.beam // _WIDE_BEAM))
        slots = self._rows(len(indices), width, size)
        capacity = slots * _QUEUE * devices
        for start in range(0, len(indices), capacity):
            queue = indices[start : start + capacity]
            source = one_per_row([sources[i] for i in queue], (capacity, width))
            sizes = (source.segments > 0).sum(axis=1, dtype=np.int32)
            limits = np.minimum(sizes + min(decode.extra_length, length), length) * (sizes > 0)
            alphas = np.full(capacity, decode.length_penalty, np.float32)
            found = self._run(_search, (rules, room, slots), source, limits, alphas)
            yield from zip(queue, map(Found, *found), strict=False)

    def log_probs(
        self, sources: Sequence[Ids], targets: Sequence[Ids], batch_size: int
    ) -> Float[np.ndarray, " pairs"]:
        """log P(target | source) of each pair, in nats."""
        result = np.zeros(len(sources))
        lengths = [max(map(len, pair)) for pair in zip(sources, targets, strict=True)]
        for width, indices in _by_width(lengths).items():
            rows = self._rows(len(indices), width, batch_size) * len(self._devices)
            for start in range(0, len(indices), rows):
                chosen = indices[start : start + rows]
                sides = [sources[i] for i in chosen], [targets[i] for i in chosen]
                batch = self._pairs(*sides, rows, width)
                result[chosen] = self._run(_log_probs, (), batch)[: len(chosen)]
        return result

    def attention(self, source: Ids, target: Ids) -> dict[str, np.ndarray]:
        """The weights of each kind of attention in one pair: [layers, heads, queries, keys].

        A kind that the model lacks has no layers.
        """
        (width,) = _by_width([max(len(source), len(target))])
        weights = self._run(
            _attention, (), self._pairs([source], [target], len(self._devices), width)
        )
        s, t = len(source), len(target)
        sizes = {"encoder": (s, s), "decoder": (t, t), "cross": (t, s)}
        return {
            kind: weights[kind][0, ..., :q, :k] if kind in weights else np.zeros((0, 0, q, k))
            for kind, (q, k) in sizes.items()
        }

    def _pairs(self, sources: list[Ids], targets: list[Ids], rows: int, width: int) -> Batch:
        source, target = (one_per_row(side, (rows, width)) for side in (sources, targets))
        return teacher_forcing(source, target, self._vocabulary.start_id)

    def _rows(self, sentences: int, width: int, most: int) -> int:
        """A device's batch, in one of three sizes. Wider rows are fewer, to keep memory level."""
        share = -(-sentences // len(self._devices))
        most = -(-most * _NARROWEST // width)
        return 1 if share == 1 else min(8, most) if share <= 16 else most

    def _run(self, function: Callable[..., Any], options: tuple, *rows: Any) -> Any:
        """Deals the rows out to the devices in turn, so that each gets long and short ones."""
        compiled, count = (
            _compiled(function, self._model, options, self._devices),
            len(self._devices),
        )
        shards = jax.tree.map(lambda x: x.reshape(-1, count, *x.shape[1:]).swapaxes(0, 1), rows)
        with parallel.failures_explained():
            results = jax.device_get(compiled(self._params, *shards))
        return jax.tree.map(lambda x: x.swapaxes(0, 1).reshape(-1, *x.shape[2:]), results)


def _by_width(lengths: list[int]) -> dict[int, list[int]]:
    """Indices, longest first. A sentence's padding follows from its own length alone."""
    widths = defaultdict(list)
    for index in sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True):
        widths[_NARROWEST << ((lengths[index] - 1) // _NARROWEST).bit_length()].append(index)
    return widths


@functools.lru_cache(maxsize=32)
def _compiled(
    function: Callable[..., Array], model: Model, options: tuple, devices: parallel.Devices
) -> Callable[..., Array]:
    return parallel.spread(functools.partial(function, model, *options), devices)


def _search(
    model: Model,
    rules: Rules,
    room: int,
    slots: int,
    params: Params,
    sources: Tokens,
    limits: Int[Array, " queue"],
    alphas: Float[Array, " queue"],
) -> Found:
    def begin(rows: tuple[Tokens, Array]) -> Beams:
        state = model.bind({"params": params}).init_state(rows[0], rules.beam, room)
        return search.begin(rules, state, rows[1])

    def extend(beams: Beams) -> Beams:
        return search.extend(rules, model.bind({"params": params}).step, alphas[0], beams)

    return search_queue(begin, extend, (sources, limits), jnp.sum(limits > 0), slots)


def _log_probs(model: Model, params: Params, batch: Batch) -> Float[Array, " batch"]:
    x, embedding = model.bind({"params": params})(batch.source, batch.target)
    losses = nn.cross_entropy(nn.output_logits(x, embedding), batch.labels)
    return -jnp.sum(losses, axis=1, where=batch.target.segments > 0)


def _attention(model: Model, params: Params, batch: Batch) -> AttentionMaps:
    bound = model.bind({"params": params}, mutable="attention")
    return bound.attention_weights(batch.source, batch.target)
