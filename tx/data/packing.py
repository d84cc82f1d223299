"""Plans which pairs share a row, from their lengths alone."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Int

_SHORTEST_ROW = 32  # Shorter rows fill badly, and attention is already cheap at this length.
_USUAL = 0.98  # Ordinary rows are long enough for this share of each side's sentences.


@dataclass(frozen=True)
class Rows:
    """Packed rows of one shape. Row i holds the pairs `members[starts[i] : starts[i + 1]]`."""

    lengths: tuple[int, int]  # Room for sources, and for targets.
    members: Int[np.ndarray, " pairs"]
    starts: Int[np.ndarray, " rows+1"]

    def __len__(self) -> int:
        return len(self.starts) - 1


def plan_rows(
    lengths: Int[np.ndarray, "pairs 2"],
    kept: Int[np.ndarray, " kept"],
    batch_tokens: int,
    pools: Int[np.ndarray, " pairs"],
) -> list[Rows]:
    """Rows of one shape, or of two where a few long pairs would make every row long and slow.

    Only pairs of one pool share a row, and the rows are in the order of their pools.
    """

    def packed(pairs: np.ndarray, row_lengths: tuple[int, int]) -> Rows:
        own = pools[pairs]
        numbers = np.flatnonzero(np.bincount(own))
        return _joined([pack(lengths, pairs[own == pool], row_lengths) for pool in numbers])

    kept = np.random.RandomState(0).permutation(kept)  # Neighbours in a file are often related.
    sizes = lengths[kept]
    means = sizes.mean(axis=0)
    shortest = min(_SHORTEST_ROW, batch_tokens) * means / means.max()
    usual = _row_lengths(np.maximum(np.quantile(sizes, _USUAL, axis=0), shortest), means)
    longest = _row_lengths(np.maximum(sizes.max(axis=0), usual), means)
    if sum(longest) <= 1.25 * sum(usual):
        return [packed(kept, longest)]
    is_long = (sizes > usual).any(axis=1)
    # Ordinary pairs join the long ones, to fill the gaps in their rows and at least one step.
    long_tokens = sizes[is_long, 1].sum()
    missing = max(long_tokens // 2, batch_tokens - long_tokens)
    is_long |= np.cumsum(sizes[:, 1] * ~is_long) <= missing
    if sizes[~is_long, 1].sum() < batch_tokens:
        return [packed(kept, longest)]
    return [packed(kept[~is_long], usual), packed(kept[is_long], longest)]


def _joined(pools: list[Rows]) -> Rows:
    members = np.concatenate([rows.members for rows in pools])
    sizes = np.concatenate([[0], *(np.diff(rows.starts) for rows in pools)])
    return Rows(pools[0].lengths, members, np.cumsum(sizes))


def _row_lengths(least: np.ndarray, means: np.ndarray) -> tuple[int, int]:
    """Multiples of 4 in the proportion of the two sides' tokens, so that both sides fill."""
    least = np.ceil(least / 4) * 4
    source, target = np.clip(((least / means).max() * means + 1) // 4 * 4, least, 4 * least)
    return int(source), int(target)


def pack(
    lengths: Int[np.ndarray, "pairs 2"],
    pairs: Int[np.ndarray, " chosen"],
    row_lengths: tuple[int, int],
) -> Rows:
    """Greedy bin packing on both sides at once.

    Pairs of equal lengths form a class. A row's pattern of classes is found once and repeated
    while those classes last, so the search grows with the classes and not with the corpus.
    """
    codes = lengths[pairs].astype(np.int64) @ (row_lengths[1] + 1, 1)
    by_class = pairs[np.argsort(codes, kind="stable")]
    classes, left = np.unique(codes, return_counts=True)
    sources, targets = np.divmod(classes, row_lengths[1] + 1)
    ends = np.cumsum(left)
    blocks = []
    while len(left):
        pattern = _fill_row(sources, targets, left, row_lengths)
        repeats = min(left[member] // pattern.count(member) for member in pattern)
        columns = []
        for member in pattern:
            columns.append(by_class[ends[member] - left[member] :][:repeats])
            left[member] -= repeats
        blocks.append(np.stack(columns, axis=1))
        sources, targets, ends, left = (x[left > 0] for x in (sources, targets, ends, left))
    row_sizes = np.concatenate([np.full(*block.shape) for block in blocks])
    members = np.concatenate([block.ravel() for block in blocks])
    return Rows(row_lengths, members, np.concatenate([[0], np.cumsum(row_sizes)]))


def _fill_row(
    sources: np.ndarray, targets: np.ndarray, left: np.ndarray, row_lengths: tuple[int, int]
) -> list[int]:
    """Classes for one row: each time, the one that fits and best matches the space that is left."""
    pattern: list[int] = []
    (source_free, target_free), left = row_lengths, left.copy()
    fitting = np.arange(len(left))
    while len(fitting):
        match = sources[fitting] * source_free + targets[fitting] * target_free
        member = int(fitting[match.argmax()])
        pattern.append(member)
        left[member] -= 1
        source_free, target_free = source_free - sources[member], target_free - targets[member]
        fits = (sources[fitting] <= source_free) & (targets[fitting] <= target_free)
        fitting = fitting[fits & (left[fitting] > 0)]
    return pattern
