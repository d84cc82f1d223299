"""Which packed rows a step gets, as a pure function of the seed and the step."""

import functools
import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

Hand = Int[np.ndarray, " chosen"]  # A step's rows, all of one shape.


class EvenDeal:
    """Every row comes once an epoch, in a new order each time.

    Args:
        rows: For each shape, how many rows have it.
        steps: For each shape, its steps in an epoch.
        seed: Fixes the orders.
    """

    def __init__(self, rows: Sequence[int], steps: Sequence[int], seed: int) -> None:
        self._rows, self._steps, self._seed = rows, steps, seed
        self._epoch = functools.lru_cache(maxsize=1)(self._plan_epoch)

    def shape_at(self, step: int) -> int:
        return self.at(step)[0]

    def at(self, step: int) -> tuple[int, Hand]:
        """The shape and the rows of this step, counted from 1."""
        epoch, index = divmod(step - 1, sum(self._steps))
        row_orders, step_order = self._epoch(epoch)
        shape, part = 0, int(step_order[index])
        while part >= self._steps[shape]:
            shape, part = shape + 1, part - self._steps[shape]
        each, longer = divmod(self._rows[shape], self._steps[shape])  # As `np.array_split`.
        start, end = (i * each + min(i, longer) for i in (part, part + 1))
        return shape, row_orders[shape][start:end]

    def _plan_epoch(self, epoch: int) -> tuple[list[np.ndarray], np.ndarray]:
        random = np.random.RandomState([self._seed, epoch])  # Unlike Generator, a frozen stream.
        row_orders = [random.permutation(rows) for rows in self._rows]
        return row_orders, random.permutation(sum(self._steps))


class WeightedDeal:
    """Each pool of rows goes round at its own rate, and every step takes its share of each.

    A pool is used up before any of its rows comes again. Nothing is stored for each time that a row
    comes, so a rate costs no memory.

    Args:
        pools: For each shape, how many rows each pool has. A pool's rows follow each other.
        rates: For each pool, how often its rows come up, relative to the others'.
        sizes: For each shape, the rows in a step.
        seed: Fixes the orders.
    """

    def __init__(
        self,
        pools: Sequence[Sequence[int]],
        rates: Sequence[float],
        sizes: Sequence[int],
        seed: int,
    ) -> None:
        self._pools, self._sizes, self._seed = pools, sizes, seed
        self._demands = [np.multiply(own, rates).tolist() for own in pools]
        self._steps = [sum(own) / size for own, size in zip(self._demands, sizes, strict=True)]
        self._orders: dict[tuple[int, int], tuple[int, np.ndarray]] = {}  # The latest of each.

    def shape_at(self, step: int) -> int:
        before, after = _apportioned(step - 1, self._steps), _apportioned(step, self._steps)
        return int(np.subtract(after, before).argmax())

    def at(self, step: int) -> tuple[int, Hand]:
        """The shape and the rows of this step, counted from 1."""
        shape = self.shape_at(step)
        done, size = _apportioned(step - 1, self._steps)[shape], self._sizes[shape]
        before, after = (_apportioned(n * size, self._demands[shape]) for n in (done, done + 1))
        hand, first = [], 0
        for pool, (count, start, end) in enumerate(
            zip(self._pools[shape], before, after, strict=True)
        ):
            while start < end:
                lap, place = divmod(start, count)
                hand.append(first + self._order(shape, pool, lap)[place : place + end - start])
                start += len(hand[-1])
            first += count
        return shape, np.concatenate(hand)

    def _order(self, shape: int, pool: int, lap: int) -> np.ndarray:
        if self._orders.get((shape, pool), (None,))[0] != lap:
            random = np.random.RandomState([self._seed, shape, pool, lap % 2**32])
            self._orders[shape, pool] = lap, random.permutation(self._pools[shape][pool])
        return self._orders[shape, pool][1]


def _apportioned(total: int, demands: Sequence[float]) -> list[int]:
    """Whole numbers in about these proportions. As `total` grows by one, one of them does."""
    shares = []
    for demand, rest in zip(demands, np.cumsum(demands[::-1])[::-1].tolist(), strict=True):
        shares.append(math.floor(total * (demand / rest) + 0.5) if demand else 0)
        total -= shares[-1]
    return shares
