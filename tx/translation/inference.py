"""Runs a model on lists of ids, in batches of a few compiled shapes."""

import functools
import itertools
import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from tx.config.sections import DecodeConfig
from tx.data.batches import one_per_row, teacher_forcing
from tx.data.training_text import TrainingText
from tx.data.vocabulary import Vocabulary
from tx.decoding.rules import FREE, Requests, Rules
from tx.decoding.sampling import Sampling
from tx.decoding.search import Found, length_penalty
from tx.models import Model, with_values
from tx.models.packed import can_pack
from tx.nn.types import Params
from tx.runtime import parallel
from tx.runtime.batching import Batching, free_memory
from tx.runtime.devices import Devices, computing, failures_explained
from tx.runtime.memory import is_out_of_memory
from tx.runtime.messages import say
from tx.translation import programs
from tx.translation.weights import in_precision

Ids = Sequence[int]

_AHEAD = 2  # Calls that are under way while the host waits for an earlier one.


class Query(NamedTuple):
    source: Ids
    prefix: Ids = ()  # The translation begins with these.
    seed: int = 0  # Of a sample's random bits.
    given: Ids = ()  # The vocabulary's `target_marks`: before the prefix, and not in the result.

    @property
    def size(self) -> int:
        return max(len(self.source), len(self.prefix) + 1)


class Candidate(NamedTuple):
    ids: list[int]  # Without the end token.
    score: float
    log_prob: float


class _Call(NamedTuple):
    """Work for all the devices, by one of `programs`."""

    program: Callable[..., Any]
    options: tuple  # Fixed when it is compiled.
    arrays: tuple  # Each has a row for each sentence, and then empty rows.
    sentences: int
    together: int  # How many of them a device computes at a time.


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
        models, self._params = zip(*members, strict=True)
        self._models = tuple(map(_without_dropout, models))
        self._placed: dict[str, Params] = {}  # On the devices, in the precision last asked for.
        self._memory = 0  # The bytes that they leave free on each.
        self._halvings = 0  # Of the batches, each after a device ran out of memory.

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
        sizes = [query.size for query in queries]
        given = len(queries[0].given) if queries else 0

        def calls(widths: dict[int, list[int]], is_again: bool) -> Iterator[_Call]:
            batching = self._batching(decode)
            for width, indices in widths.items():
                rules = _rules(decode, self.vocabulary, self.limit(width, decode), nbest, given)
                # Hypotheses share most of their tokens. The few that need more start again.
                cache_length = rules.length * rules.beam
                if not is_again:
                    cache_length = batching.cache_length([sizes[i] for i in indices], rules.length)
                yield from self._search(
                    [queries[i] for i in indices], decode, rules, width, cache_length
                )

        def candidates(_: int, found: Found) -> list[Candidate] | None:
            alpha = decode.length_penalty
            found = found._replace(ids=found.ids[:, given:])
            return None if found.overflowed else _candidates(found, self.vocabulary.end_id, alpha)

        results: dict[int, Any] = {}
        for is_again in False, True:
            left = {i: size for i, size in enumerate(sizes) if results.get(i) is None}
            if widths := left and _by_width(left, self._batching(decode).source_width):
                work = functools.partial(calls, widths, is_again)
                results |= self._results(work, widths, decode, candidates)
        return [results[i] for i in range(len(queries))]

    def _search(
        self,
        queries: list[Query],
        decode: DecodeConfig,
        rules: Rules,
        width: int,
        cache_length: int,
    ) -> Iterator[_Call]:
        plan = self._batching(decode).search(len(queries), width, cache_length, rules.length)
        capacity = plan.queue * len(self._devices)
        for start in range(0, len(queries), capacity):
            queue = queries[start : start + capacity]
            source = one_per_row([query.source for query in queue], (capacity, width))
            limits = [self.limit(query.size, decode) + rules.given for query in queue]
            arrays = source, _requests(queue, limits, capacity, decode, rules.length)
            yield _Call(programs.search, (rules, plan), arrays, len(queue), plan.sizes[0].slots)

    def log_probs(
        self, sources: Sequence[Ids], targets: Sequence[Ids], decode: DecodeConfig, given: int = 0
    ) -> Float[np.ndarray, " pairs"]:
        """log P(target | source) of each pair in nats, without its first `given` tokens."""
        found = self._read(programs.log_probs, sources, targets, decode, lambda _, x: x, (given,))
        return np.array(found, float)

    def hidden_states(
        self, sources: Sequence[Ids], targets: Sequence[Ids], decode: DecodeConfig
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """Of each pair, the encoder's and the decoder's: [layers + 1, tokens, d_model]."""

        def unpadded(i: int, states: tuple[np.ndarray, np.ndarray]) -> Any:
            return states[0][:, : len(sources[i])].copy(), states[1][:, : len(targets[i])].copy()

        return self._read(programs.hidden_states, sources, targets, decode, unpadded)

    def attention(self, source: Ids, target: Ids, decode: DecodeConfig) -> dict[str, np.ndarray]:
        """The weights of each kind of attention in one pair: [layers, heads, queries, keys].

        A kind that the model lacks has no layers.
        """
        (weights,) = self._read(programs.attention, [source], [target], decode, lambda _, x: x)
        s, t = len(source), len(target)
        sizes = {"encoder": (s, s), "decoder": (t, t), "cross": (t, s)}
        return {
            kind: weights[kind][..., :q, :k] if kind in weights else np.zeros((0, 0, q, k))
            for kind, (q, k) in sizes.items()
        }

    def _read(
        self,
        program: Callable[..., Any],
        sources: Sequence[Ids],
        targets: Sequence[Ids],
        decode: DecodeConfig,
        keep: Callable[[int, Any], Any],
        options: tuple = (),
    ) -> list[Any]:
        """Has a program read whole pairs, in batches of like length."""
        lengths = [max(map(len, pair)) for pair in zip(sources, targets, strict=True)]
        widths = _by_width(dict(enumerate(lengths)), self._batching(decode).pair_width)

        def calls() -> Iterator[_Call]:
            batching = self._batching(decode)
            for width, indices in widths.items():
                together = batching.pairs(len(indices), width)
                rows = together * len(self._devices)
                for chosen in (indices[i : i + rows] for i in range(0, len(indices), rows)):
                    source = one_per_row([sources[i] for i in chosen], (rows, width))
                    target = one_per_row([targets[i] for i in chosen], (rows, width))
                    batch = teacher_forcing(source, target, self.vocabulary.start_id)
                    yield _Call(program, options, (batch,), len(chosen), together)

        results = self._results(calls, widths, decode, keep)
        return [results[i] for i in range(len(lengths))]

    def _results(
        self,
        calls: Callable[[], Iterable[_Call]],
        widths: dict[int, list[int]],
        decode: DecodeConfig,
        keep: Callable[[int, Any], Any],
    ) -> dict[int, Any]:
        """`keep(index, result)` of each sentence. The calls take them in the order of `widths`.

        When a device runs out of memory, all begins again with batches of half the size.
        """
        order, halvings = list(itertools.chain(*widths.values())), self._halvings
        with computing():
            while True:
                started: list[int] = []
                try:
                    rows = zip(order, self._rows(calls(), decode, started), strict=True)
                    return {i: keep(i, row) for i, row in rows}
                except Exception as error:
                    if not is_out_of_memory(error) or max(started, default=1) == 1:
                        self._halvings = halvings  # Smaller batches were no help.
                        raise
                self._halvings += 1
                say("The device is out of memory, so it takes half as many sentences at a time.")

    def _rows(self, calls: Iterable[_Call], decode: DecodeConfig, started: list[int]) -> Iterator:
        """Each sentence's result. The devices have their next work before the host fetches any."""
        pending: deque[tuple[Any, int]] = deque()
        for call in calls:
            started.append(call.together)
            pending.append((self._run(call, decode.precision), call.sentences))
            if len(pending) > _AHEAD:
                yield from _fetched(*pending.popleft())
        while pending:
            yield from _fetched(*pending.popleft())

    def _run(self, call: _Call, precision: str) -> Any:
        """Deals the rows out to the devices in turn, so that each gets long and short ones."""
        devices = self._devices
        compiled = programs.compiled(call.program, self._models, call.options, precision, devices)
        shards = jax.tree.map(
            lambda x: x.reshape(-1, len(devices), *x.shape[1:]).swapaxes(0, 1), call.arrays
        )
        return compiled(self._weights(precision), *shards)

    def _weights(self, precision: str) -> Params:
        if (placed := self._placed.get(precision)) is None:
            self._placed = {}  # The device need not hold both.
            # An objective may translate while it is traced.
            with failures_explained(), jax.ensure_compile_time_eval():
                placed = parallel.replicate(in_precision(self._params, precision), self._devices)
            jax.block_until_ready(placed)
            self._placed, self._memory = {precision: placed}, free_memory(self._devices)
        return placed

    def _batching(self, decode: DecodeConfig) -> Batching:
        self._weights(decode.precision)
        return Batching(
            platform=self._devices[0].platform,
            devices=len(self._devices),
            memory=self._memory,
            models=tuple(model.config for model in self._models),
            vocab_size=self._models[0].vocab_size,
            can_pack=all(map(can_pack, self._models)),
            length_ratio=self.trained_on.length_ratio,
            decode=decode,
            halvings=self._halvings,
        )


def _without_dropout(model: Model) -> Model:
    """So that models which differ only in it share their programs. A plug-in might read it."""
    return with_values(model, {"model.dropout": 0.0}) if model.blueprint.is_built_in else model


def _fetched(results: Any, sentences: int) -> Iterator[Any]:
    """The part of a tree of arrays [devices, rows, ...] that is each sentence's."""
    arrays, structure = jax.tree.flatten(jax.device_get(results))
    for i in range(sentences):
        row, device = divmod(i, len(arrays[0]) if arrays else 1)
        yield jax.tree.unflatten(structure, [x[device, row] for x in arrays])


def _by_width(lengths: dict[int, int], width: Callable[[int], int]) -> dict[int, list[int]]:
    """Indices, longest first. A sentence's padding follows from its own length alone."""
    widths = defaultdict(list)
    for index in sorted(lengths, key=lengths.__getitem__, reverse=True):
        widths[width(lengths[index])].append(index)
    return widths


def _rules(
    decode: DecodeConfig, vocabulary: Vocabulary, length: int, nbest: int, given: int
) -> Rules:
    return Rules(
        beam=decode.beam,
        length=given + length,
        given=given,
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
    if any(query.given or query.prefix for query in queries):
        prefixes = np.full((rows, length), FREE, np.int32)
        for row, query in zip(prefixes, queries, strict=False):
            forced = [*query.given, *query.prefix]
            row[: len(forced)] = forced
    arrays: Any = limits, np.full(rows, decode.length_penalty, np.float32), prefixes, seeds
    return Requests(*arrays)


def _candidates(found: Found, end_id: int, alpha: float) -> list[Candidate]:
    rows = (list(itertools.takewhile(end_id.__ne__, row)) for row in found.ids.tolist())
    return [
        Candidate(ids, score, score * length_penalty(len(ids) + 1, alpha))
        for rank, (ids, score) in enumerate(zip(rows, found.scores.tolist(), strict=True))
        if score > -math.inf or not rank  # Broken weights give an empty translation.
    ]
