"""The global batch, as a pure function of corpus, settings and step."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Int

from tx.data import memo
from tx.data.packing import Rows, plan_rows
from tx.data.prepared import TokenisedPairs
from tx.errors import UserError
from tx.nn.types import Batch, Tokens

_SLOW_TO_PACK = 10_000  # Pairs.


class Batches:
    """Rows are packed once, and shared out among the steps in a new order each epoch."""

    def __init__(
        self, pairs: TokenisedPairs, start_id: int, max_length: int, batch_tokens: int, seed: int
    ) -> None:
        self._ids, self._lengths = np.asarray(pairs.ids), pairs.lengths  # A memmap indexes slowly.
        self._start_id, self._seed = start_id, seed
        self._ends = np.cumsum(self._lengths, dtype=np.int64).reshape(-1, 2)
        plan = functools.partial(_plan, self._lengths, max_length, batch_tokens)
        if pairs.key and len(self._lengths) >= _SLOW_TO_PACK:
            planned = memo.remembered("packings", (pairs.key, max_length, batch_tokens), plan)
        else:
            planned = plan()
        self._shapes = [
            (Rows((source, target), planned[f"members{i}"], planned[f"starts{i}"]), size)
            for i, (source, target, size) in enumerate(planned["shapes"])
        ]
        self.pair_count = sum(len(rows.members) for rows, _ in self._shapes)
        self.too_long = len(self._lengths) - self.pair_count
        self._steps = [math.ceil(len(rows) / size) for rows, size in self._shapes]
        self.steps_per_epoch = sum(self._steps)
        self._epoch = functools.lru_cache(maxsize=1)(self._plan_epoch)

    @property
    def shapes(self) -> tuple[tuple[int, ...], ...]:
        """Of each shape of batch: its rows, and their room for sources and for targets."""
        return tuple((size, *rows.lengths) for rows, size in self._shapes)

    def at(self, step: int) -> Batch:
        """The batch of this step, counted from 1."""
        rows, size, chosen = self._rows_at(step)
        firsts = rows.starts[chosen]
        row, segment = _expand(rows.starts[chosen + 1] - firsts)
        members = rows.members[firsts[row] + segment]
        lengths = self._lengths.take(members, axis=0)
        offsets = self._ends.take(members, axis=0) - lengths
        before = lengths.cumsum(axis=0) - lengths  # The tokens of the batch's earlier pairs.
        columns = before - before.take(np.arange(len(row)) - segment, axis=0)
        segments = (segment + 1).astype(np.int32)

        def side(i: int) -> Tokens:
            pair = np.arange(len(row)).repeat(lengths[:, i])
            position = np.arange(len(pair)) - before[:, i].take(pair)
            place = (row * rows.lengths[i] + columns[:, i]).take(pair) + position
            ids = self._ids.take(offsets[:, i].take(pair) + position)
            return _lay_out(ids, segments.take(pair), position, place, (size, rows.lengths[i]))

        return teacher_forcing(side(0), side(1), self._start_id)

    def one_step_of_each_shape(self, steps: range) -> list[int]:
        """The first of these steps that has each shape of batch."""
        first: dict[tuple[int, int], int] = {}
        for step in steps:
            first.setdefault(self._rows_at(step)[0].lengths, step)
            if len(first) == len(self._shapes):
                break
        return list(first.values())

    def _rows_at(self, step: int) -> tuple[Rows, int, Int[np.ndarray, " chosen"]]:
        """The rows of the step's shape, how many of them a batch has room for, and its own."""
        epoch, index = divmod(step - 1, self.steps_per_epoch)
        row_orders, step_order = self._epoch(epoch)
        shape, part = 0, int(step_order[index])
        while part >= self._steps[shape]:
            shape, part = shape + 1, part - self._steps[shape]
        each, longer = divmod(len(row_orders[shape]), self._steps[shape])  # As `np.array_split`.
        start, end = (i * each + min(i, longer) for i in (part, part + 1))
        return *self._shapes[shape], row_orders[shape][start:end]

    def _plan_epoch(self, epoch: int) -> tuple[list[np.ndarray], np.ndarray]:
        random = np.random.RandomState([self._seed, epoch])  # Unlike Generator, a frozen stream.
        row_orders = [random.permutation(len(rows)) for rows, _ in self._shapes]
        return row_orders, random.permutation(self.steps_per_epoch)


def likely_batches(
    sample: Int[np.ndarray, "pairs 2"], start_id: int, max_length: int, batch_tokens: int
) -> list[Batch]:
    """A blank batch of each shape that a large corpus is likely to have, from a sample of it."""
    if not (sample.max(axis=1) <= max_length).any():
        return []
    if sample.max() > 0.7 * max_length:  # Then the corpus has pairs that just fit.
        sample = np.vstack([sample, [max_length, max_length]])
    pairs = TokenisedPairs(np.broadcast_to(np.int32(start_id), sample.sum()), sample)
    batches = Batches(pairs, start_id, max_length, batch_tokens, seed=0)
    steps = batches.one_step_of_each_shape(range(1, batches.steps_per_epoch + 1))
    return list(map(batches.at, steps))


def one_per_row(sentences: Sequence[Sequence[int]], shape: tuple[int, int]) -> Tokens:
    """Unpacked rows, as inference uses them. Rows beyond the sentences are empty."""
    row, position = _expand(np.array([len(sentence) for sentence in sentences]))
    place = np.ravel_multi_index((row, position), shape)
    return _lay_out(np.concatenate(sentences), np.ones_like(row), position, place, shape)


def teacher_forcing(source: Tokens, target: Tokens, start_id: int) -> Batch:
    """The decoder reads each target behind the start token, and must predict it."""
    previous = np.concatenate([target.ids[..., -1:], target.ids[..., :-1]], axis=-1)
    shifted: Any = np.where(target.positions == 0, start_id, previous)
    return Batch(source, Tokens(shifted, target.segments, target.positions), target.ids)


def _plan(lengths: Int[np.ndarray, "pairs 2"], max_length: int, batch_tokens: int) -> memo.Memo:
    """For each shape, its rows' two lengths, the rows in a step, and the pairs in each row."""
    kept = np.flatnonzero(lengths.max(axis=1) <= max_length)
    if not len(kept):
        raise UserError(f"Every pair is longer than `data.max_length`={max_length}. Raise it.")
    plan: memo.Memo = {"shapes": []}
    for i, rows in enumerate(plan_rows(lengths, kept, batch_tokens)):
        size = _rows_a_step(rows, int(lengths[rows.members, 1].sum()), batch_tokens)
        plan["shapes"].append((*rows.lengths, size))
        plan[f"members{i}"], plan[f"starts{i}"] = rows.members, rows.starts
    return plan


def _rows_a_step(rows: Rows, target_tokens: int, batch_tokens: int) -> int:
    """As many as hold `batch_tokens`, rounded to 4 binary digits so that they divide evenly."""
    exact = batch_tokens * len(rows) / target_tokens
    unit = 2 ** max(int(exact).bit_length() - 4, 0)
    return min(max(round(exact / unit) * unit, 1), len(rows))


def _expand(counts: Int[np.ndarray, " groups"]) -> tuple[np.ndarray, np.ndarray]:
    """Each item's group and its place there: [2, 3] → [0, 0, 1, 1, 1], [0, 1, 0, 1, 2]."""
    group = np.arange(len(counts)).repeat(counts)
    return group, np.arange(len(group)) - (counts.cumsum() - counts)[group]


def _lay_out(
    ids: np.ndarray, segment: np.ndarray, position: np.ndarray, place: np.ndarray, shape: tuple
) -> Tokens:
    """Puts each token at its place, which is counted through all the rows."""
    arrays = np.zeros((3, math.prod(shape)), np.int32)
    arrays[0][place], arrays[1][place], arrays[2][place] = ids, segment, position
    return Tokens(*arrays.reshape(3, *shape))
