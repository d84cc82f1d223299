"""Moves the entries of a padded array that matter into rows with no gaps, and back.

A CPU's time is in proportion to the rows of its matmuls, so there it pays to leave padding out.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, Shaped


class Packing(NamedTuple):
    """An index past the end stands for an entry that has no row, or for a spare row."""

    rows: Int[Array, "batch length"]  # Each entry's row.
    entries: Int[Array, " rows"]  # Each row's entry, counted through the whole batch.

    def pack(self, x: Shaped[Array, "batch length ..."]) -> Shaped[Array, "rows ..."]:
        """Spare rows are zeros."""
        return x.reshape(-1, *x.shape[2:]).at[self.entries].get(mode="fill", fill_value=0)

    def unpack(self, x: Shaped[Array, "rows ..."]) -> Shaped[Array, "batch length ..."]:
        """Entries that have no row are zeros."""
        return x.at[self.rows].get(mode="fill", fill_value=0)


def packing(is_kept: Bool[Array, "batch length"], rows: int) -> Packing:
    """Gives the kept entries a row each, in order. There must be no more of them than `rows`."""
    row = jnp.where(is_kept, jnp.cumsum(is_kept).reshape(is_kept.shape) - 1, rows)
    spare = jnp.full(rows, is_kept.size)
    return Packing(row, spare.at[row.ravel()].set(jnp.arange(is_kept.size), mode="drop"))
