"""The global batch, as a pure function of corpus, settings and step."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Int

from tx.data import memo
from tx.data.dealing import EvenDeal, WeightedDeal
from tx.data.packing import Rows, plan_rows
from tx.data.tokenised import TokenisedPairs
from tx.errors import UserError
from tx.nn.types import Batch, Tokens

_SLOW_TO_PACK = 10_000  # Pairs.


class Batches:
    """Rows are packed once, and dealt out to the steps in ever new orders.

    `parts` has the size and the rate of each stretch of the pairs. By default, all are alike.
    """

    def __init__(
        self,
        pairs: TokenisedPairs,
        start_id: int,
        max_length: int,
        batch_tokens: int,
        seed: int,
        parts: Sequence[tuple[int, float]] = (),
    ) -> None:
        self._ids, self._lengths = np.asarray(pairs.ids), pairs.lengths  # A memmap indexes slowly.
        self._start_id, self._max_length = start_id, max_length
        self._ends = np.cumsum(self._lengths, dtype=np.int64).reshape(-1, 2)
        self._parts = parts = parts or [(len(self._lengths), 1.0)]
        plan = functools.partial(_plan, self._lengths, max_length, batch_tokens, parts)
        if pairs.key and len(self._lengths) >= _SLOW_TO_PACK:
            planned = memo.remembered(
                "packings", (pairs.key, max_length, batch_tokens, parts), plan
            )
        else:
            planned = plan()
        self._shapes = [
            (Rows((source, target), planned[f"members{i}"], planned[f"starts{i}"]), size)
            for i, (source, target, size) in enumerate(planned["shapes"])
        ]
        self.pair_count = sum(len(rows.members) for rows, _ in self._shapes)
        self.too_long = len(self._lengths) - self.pair_count
        steps = [math.ceil(len(rows) / size) for rows, size in self._shapes]
        self.steps_per_epoch = sum(steps)  # Rates share these steps out, and do not add to them.
        self._deal: EvenDeal | WeightedDeal
        if len(planned["rates"]) == 1:
            self._deal = EvenDeal([len(rows) for rows, _ in self._shapes], steps, seed)
        else:
            sizes = [size for _, size in self._shapes]
            self._deal = WeightedDeal(planned["pools"], planned["rates"], sizes, seed)

    def shares(self) -> list[tuple[int, float]]:
        """For each part, its pairs that are short enough, and its share of the target tokens."""
        sizes, rates = zip(*self._parts, strict=True)
        parts = np.split(self._lengths, np.cumsum(sizes[:-1], dtype=int))
        kept = [own[own.max(axis=1) <= self._max_length, 1] for own in parts]
        tokens = np.multiply([own.sum() for own in kept], rates)
        return list(zip(map(len, kept), tokens / tokens.sum(), strict=True))

    @property
    def shapes(self) -> tuple[tuple[int, ...], ...]:
        """Of each shape of batch: its rows, and their room for sources and for targets."""
        return tuple((size, *rows.lengths) for rows, size in self._shapes)

    def at(self, step: int) -> Batch:
        """The batch of this step, counted from 1."""
        shape, chosen = self._deal.at(step)
        rows, size = self._shapes[shape]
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
        first: dict[int, int] = {}
        for step in steps:
            first.setdefault(self._deal.shape_at(step), step)
            if len(first) == len(self._shapes):
                break
        return list(first.values())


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


def _plan(
    lengths: Int[np.ndarray, "pairs 2"],
    max_length: int,
    batch_tokens: int,
    parts: Sequence[tuple[int, float]],
) -> memo.Memo:
    """For each shape, its rows' two lengths, the rows in a step, and the pairs in each row.

    Parts of one rate form a pool.
    """
    kept = np.flatnonzero(lengths.max(axis=1) <= max_length)
    if not len(kept):
        raise UserError(f"Every pair is longer than `data.max_length`={max_length}. Raise it.")
    sizes, own_rates = zip(*parts, strict=True)
    rates, numbers = np.unique(own_rates, return_inverse=True)
    pools, rates = np.repeat(numbers.astype(np.int32), sizes), rates / rates.max()
    plan: memo.Memo = {"shapes": [], "pools": [], "rates": rates.tolist()}
    for i, rows in enumerate(plan_rows(lengths, kept, batch_tokens, pools)):
        counts = np.bincount(pools[rows.members[rows.starts[:-1]]], minlength=len(rates))
        tokens = np.bincount(pools[rows.members], lengths[rows.members, 1], len(rates))
        exact = batch_tokens * (counts @ rates) / (tokens @ rates)
        plan["shapes"].append((*rows.lengths, _rows_a_step(rows, float(exact))))
        plan["pools"].append(counts.tolist())
        plan[f"members{i}"], plan[f"starts{i}"] = rows.members, rows.starts
    return plan


def _rows_a_step(rows: Rows, exact: float) -> int:
    """Rounded to 4 binary digits, so that they divide evenly."""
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
