"""Which pairs are held out and which are trained on, from a hash of each pair's source."""

import hashlib
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, UInt64

from tx.config.sections import DataConfig
from tx.data.fingerprints import Fingerprints
from tx.errors import UserError


class Splits(NamedTuple):
    train: Bool[np.ndarray, " pairs"]
    valid: Bool[np.ndarray, " pairs"]
    test: Bool[np.ndarray, " pairs"]
    repeats: int  # Of held-out pairs.


def source_hash(source: str, seed: int) -> int:
    """Equal for sources that differ at most in letter case, and otherwise random."""
    text = f"{seed} {source.casefold()}"
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())


def split(
    hashes: UInt64[np.ndarray, " pairs"],
    sources: Fingerprints,
    is_repeat: Bool[np.ndarray, " pairs"],
    data: DataConfig,
) -> Splits:
    """Holds out whole groups of pairs with the same source, so that none is on both sides.

    The hash of a group's first pair orders the groups. A repeat of a held-out pair is in no split.
    """
    distinct = len(hashes) - int(is_repeat.sum())
    valid_size = 0 if data.valid else data.valid_size or min(max(distinct // 20, 1), 1000)
    test_size = 0 if data.test else data.test_size
    groups, firsts, sizes = np.unique(sources[~is_repeat], return_index=True, return_counts=True)
    order = np.argsort(hashes[~is_repeat][firsts])
    groups, sizes = groups[order], sizes[order]
    # From opposite ends, so that the size of one set does not change the other. By sorting, as
    # NumPy 2.0's other method overflows on a single group.
    valid = np.isin(sources, groups[_take(sizes, valid_size)], kind="sort")
    test = np.isin(sources, groups[::-1][_take(sizes[::-1], test_size)], kind="sort") & ~valid
    train = ~valid & ~test
    if not train.any() or valid_size + test_size >= distinct:
        raise UserError(
            f"Of {len(hashes):,} pairs with {len(groups):,} distinct sources, none is left to "
            f"train on after holding out {valid_size + test_size:,}. "
            "Lower `data.valid_size` and `data.test_size`, or give `data.valid`."
        )
    repeats = int((is_repeat & ~train).sum())
    return Splits(train, valid & ~is_repeat, test & ~is_repeat, repeats)


def subset(train: Bool[np.ndarray, " pairs"], data: DataConfig) -> Bool[np.ndarray, " pairs"]:
    """`data.max_pairs` of the training pairs. A smaller subset lies within a larger one."""
    train = train.copy()
    if data.max_pairs is not None:
        order = np.random.RandomState(data.seed).permutation(len(train))  # A frozen stream.
        train[order[train[order]][data.max_pairs :]] = False
    return train


def repeated(values: np.ndarray) -> Bool[np.ndarray, " values"]:
    """Which values have come before."""
    is_repeat = np.ones(len(values), bool)
    is_repeat[np.unique(values, return_index=True)[1]] = False
    return is_repeat


def _take(sizes: np.ndarray, wanted: int) -> list[int]:
    """The first groups that fit into `wanted` pairs, or the smallest if none does."""
    taken, missing = [], wanted
    for group, size in enumerate(sizes):
        if missing == 0:
            break
        if size <= missing:
            taken.append(group)
            missing -= size
    return taken if taken or not wanted else [int(sizes.argmin())]
