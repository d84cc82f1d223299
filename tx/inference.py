"""Runs a model on lists of ids, in batches of a few compiled shapes."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from tx import nn, parallel
from tx.config import DecodeConfig
from tx.data.batches import one_per_row, teacher_forcing
from tx.data.vocabulary import Vocabulary
from tx.decoding.search import beam_search
from tx.models import Model
from tx.nn.types import Batch, DecodingState, Params, Tokens

Ids = Sequence[int]

_SHORTEST_ROW = 32  # Rows are this long times a power of two.
_WIDE_BEAM = 8  # Wider beams come in smaller batches, as their memory grows with the square.


class Inference:
    """A model with its weights on the devices."""

    def __init__(
        self, model: Model, vocabulary: Vocabulary, params: Params, devices: parallel.Devices
    ) -> None:
        self._model, self._vocabulary, self._devices = model, vocabulary, devices
        self._params = parallel.replicate(params, devices)

    def search(self, sources: Sequence[Ids], decode: DecodeConfig) -> Iterator[tuple[int, Ids]]:
        """Each source's index and the ids of its translation, shortest sources first."""
        vocabulary = self._vocabulary
        special_ids = vocabulary.start_id, vocabulary.end_id, vocabulary.unwritable_ids
        size = -(-decode.batch_size // -(-decode.beam // _WIDE_BEAM))
        for indices, shape in self._batches(list(map(len, sources)), size):
            source = one_per_row([sources[i] for i in indices], shape)
            sizes = (source.segments > 0).sum(axis=1)
            limits = np.minimum(sizes + decode.extra_length, decode.max_length) * (sizes > 0)
            length = min(shape[1] + decode.extra_length, decode.max_length)
            alphas = np.full(shape[0], decode.length_penalty, np.float32)
            rows = self._run(_search, (special_ids, decode.beam, length), source, limits, alphas)
            for index, row in zip(indices, rows.tolist(), strict=False):
                yield index, row[: row.index(vocabulary.end_id)]

    def log_probs(
        self, sources: Sequence[Ids], targets: Sequence[Ids], batch_size: int
    ) -> Float[np.ndarray, " pairs"]:
        """log P(target | source) of each pair, in nats."""
        result = np.zeros(len(sources))
        lengths = [max(map(len, pair)) for pair in zip(sources, targets, strict=True)]
        for indices, shape in self._batches(lengths, batch_size):
            source, target = (
                one_per_row([side[i] for i in indices], shape) for side in (sources, targets)
            )
            batch = teacher_forcing(source, target, self._vocabulary.start_id)
            result[indices] = self._run(_log_probs, (), batch)[: len(indices)]
        return result

    def _batches(
        self, lengths: list[int], size: int
    ) -> Iterator[tuple[list[int], tuple[int, int]]]:
        """Indices and shapes. A sentence's padding follows from its own length alone."""
        buckets = defaultdict(list)
        for index in np.argsort(lengths, kind="stable").tolist():
            buckets[2 ** ((lengths[index] - 1) // _SHORTEST_ROW).bit_length()].append(index)
        devices = len(self._devices)
        for factor, indices in buckets.items():
            # Longer rows come in smaller batches, which keeps the memory level.
            rows = devices * (1 if len(indices) <= devices else -(-size // (factor * devices)))
            for start in range(0, len(indices), rows):
                yield indices[start : start + rows], (rows, factor * _SHORTEST_ROW)

    def _run(self, function: Callable[..., Array], options: tuple, *rows: Any) -> np.ndarray:
        compiled = _compiled(function, self._model, options, self._devices)
        shards = jax.tree.map(lambda x: x.reshape(len(self._devices), -1, *x.shape[1:]), rows)
        with parallel.failures_explained():
            return np.concatenate(np.asarray(compiled(self._params, *shards)))


@functools.lru_cache(maxsize=32)
def _compiled(
    function: Callable[..., Array], model: Model, options: tuple, devices: parallel.Devices
) -> Callable[..., Array]:
    return parallel.spread(functools.partial(function, model, *options), devices)


def _search(
    model: Model,
    special_ids: tuple[int, int, tuple[int, ...]],
    beam: int,
    length: int,
    params: Params,
    source: Tokens,
    limits: Int[Array, " batch"],
    alphas: Float[Array, " batch"],
) -> Int[Array, "batch length"]:
    start_id, end_id, unwritable_ids = special_ids

    def step(state: DecodingState, ids: Array, position: Array) -> tuple[Array, DecodingState]:
        logits, state = model.bind({"params": params}).step(state, ids, position)
        token = jnp.arange(logits.shape[-1])
        ends_at_once = (token == end_id) & (position == 0) & (limits > 1)[:, None, None]
        banned = jnp.isin(token, jnp.array(unwritable_ids)) | ends_at_once
        return jnp.where(banned, -jnp.inf, jax.nn.log_softmax(logits)), state

    state = model.bind({"params": params}).init_state(source, beam, length)
    options = {"beam": beam, "length": length, "start_id": start_id, "end_id": end_id}
    return beam_search(step, state, limits, alpha=alphas[0], **options).ids


def _log_probs(model: Model, params: Params, batch: Batch) -> Float[Array, " batch"]:
    x, embedding = model.bind({"params": params})(batch.source, batch.target)
    losses = nn.cross_entropy(nn.output_logits(x, embedding), batch.labels)
    return -jnp.sum(losses, axis=1, where=batch.target.segments > 0)
