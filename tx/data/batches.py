"""The global batch, as a pure function of corpus, settings and step."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Int

from tx.data.packing import Rows, plan_rows
from tx.data.prepared import TokenisedPairs
from tx.errors import UserError
from tx.nn.types import Batch, Tokens


class Batches:
    """Rows are packed once, and shared out among the steps in a new order each epoch."""

    def __init__(
        self, pairs: TokenisedPairs, start_id: int, max_length: int, batch_tokens: int, seed: int
    ) -> None:
        self._pairs, self._start_id, self._seed = pairs, start_id, seed
        lengths = pairs.lengths
        self._offsets = np.cumsum(lengths, dtype=np.int64).reshape(-1, 2) - lengths
        kept = np.flatnonzero(lengths.max(axis=1) <= max_length)
        if not len(kept):
            raise UserError(f"Every pair is longer than `data.max_length`={max_length}. Raise it.")
        self.pair_count, self.too_long = len(kept), len(lengths) - len(kept)
        self._shapes = [
            (rows, _rows_a_step(rows, int(lengths[rows.members, 1].sum()), batch_tokens))
            for rows in plan_rows(lengths, kept, batch_tokens)
        ]
        self.steps_per_epoch = sum(math.ceil(len(rows) / size) for rows, size in self._shapes)
        self._epoch = functools.lru_cache(maxsize=1)(self._plan_epoch)

    def at(self, step: int) -> Batch:
        """The batch of this step, counted from 1."""
        epoch, index = divmod(step - 1, self.steps_per_epoch)
        rows, size, chosen = self._epoch(epoch)[index]
        row, segment = _expand(rows.starts[chosen + 1] - rows.starts[chosen])
        members = rows.members[rows.starts[chosen][row] + segment]

        def side(i: int) -> Tokens:
            pair, position = _expand(self._pairs.lengths[members, i])
            ids = self._pairs.ids[self._offsets[members, i][pair] + position]
            return _lay_out(ids, row[pair], segment[pair] + 1, position, (size, rows.lengths[i]))

        return teacher_forcing(side(0), side(1), self._start_id)

    def one_step_of_each_shape(self, steps: range) -> list[int]:
        """The first of these steps that has each shape of batch."""
        first: dict[tuple[int, int], int] = {}
        for step in steps:
            epoch, index = divmod(step - 1, self.steps_per_epoch)
            first.setdefault(self._epoch(epoch)[index][0].lengths, step)
            if len(first) == len(self._shapes):
                break
        return list(first.values())

    def _plan_epoch(self, epoch: int) -> list[tuple[Rows, int, np.ndarray]]:
        random = np.random.RandomState([self._seed, epoch])  # Unlike Generator, a frozen stream.
        steps = [
            (rows, size, chosen)
            for rows, size in self._shapes
            for chosen in np.array_split(random.permutation(len(rows)), math.ceil(len(rows) / size))
        ]
        return [steps[i] for i in random.permutation(len(steps))]


def one_per_row(sentences: Sequence[Sequence[int]], shape: tuple[int, int]) -> Tokens:
    """Unpacked rows, as inference uses them. Rows beyond the sentences are empty."""
    row, position = _expand(np.array([len(sentence) for sentence in sentences]))
    return _lay_out(np.concatenate(sentences), row, np.ones_like(row), position, shape)


def teacher_forcing(source: Tokens, target: Tokens, start_id: int) -> Batch:
    """The decoder reads each target behind the start token, and must predict it."""
    shifted: Any = np.where(target.positions == 0, start_id, np.roll(target.ids, 1, axis=-1))
    return Batch(source, Tokens(shifted, target.segments, target.positions), target.ids)


def _rows_a_step(rows: Rows, target_tokens: int, batch_tokens: int) -> int:
    """As many as hold `batch_tokens`, rounded to 4 binary digits so that they divide evenly."""
    exact = batch_tokens * len(rows) / target_tokens
    unit = 2 ** max(int(exact).bit_length() - 4, 0)
    return min(max(round(exact / unit) * unit, 1), len(rows))


def _expand(counts: Int[np.ndarray, " groups"]) -> tuple[np.ndarray, np.ndarray]:
    """Each item's group and its place there: [2, 3] → [0, 0, 1, 1, 1], [0, 1, 0, 1, 2]."""
    group = np.repeat(np.arange(len(counts)), counts)
    return group, np.arange(len(group)) - (np.cumsum(counts) - counts)[group]


def _lay_out(
    ids: np.ndarray, row: np.ndarray, segment: np.ndarray, position: np.ndarray, shape: tuple
) -> Tokens:
    """Puts each token in its row, from the left."""
    _, column = _expand(np.bincount(row))
    arrays = np.zeros((3, *shape), np.int32)
    arrays[:, row, column] = ids, segment, position
    return Tokens(*arrays)
