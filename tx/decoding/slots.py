"""Searches a queue of sentences in one compiled loop. A finished one gives its slot to the next."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from tx.decoding.search import Beams, Found

_GROUPS = 16  # One of these is filled at once: the encoder is slow on a single sentence.


class _Work(NamedTuple):
    beams: Beams
    owners: Int[Array, " slots"]  # Each slot's place in the queue.
    taken: Int[Array, ""]  # How many sentences have left the queue.
    results: Found


def search_queue(
    begin: Callable[[Any], Beams],
    extend: Callable[[Beams], Beams],
    queue: Any,
    count: Int[Array, ""],
    slots: int,
    tail: int = 0,
) -> Found:
    """What search finds for the first `count` rows of the arrays in `queue`.

    `begin` takes a few such rows. A row of zeros, like those after `count`, must begin as done.
    The last `tail` sentences go on in a batch of that size, for which the step is compiled again.
    """
    capacity, group = len(jax.tree.leaves(queue)[0]), max(slots // _GROUPS, 1)

    def begin_at(places: Int[Array, " group"]) -> Beams:
        return begin(jax.tree.map(lambda x: x.at[places].get(mode="fill", fill_value=0), queue))

    def can_refill(work: _Work) -> Bool[Array, ""]:
        return (work.taken < count) & (jnp.sum(~work.beams.is_live) >= group)

    def refill(work: _Work) -> _Work:
        places, free = work.taken + jnp.arange(group), jnp.argsort(work.beams.is_live)[:group]
        beams, owners = _put((work.beams, work.owners), free, (begin_at(places), places))
        return _Work(beams, owners, work.taken + group, work.results)

    def advance(work: _Work) -> _Work:
        beams = extend(work.beams)
        owners = jnp.where(work.beams.is_live, work.owners, capacity)
        return work._replace(beams=beams, results=_put(work.results, owners, beams.found))

    def blank(rows: int, shapes: Any) -> Any:
        return jax.tree.map(lambda x: jnp.zeros((rows, *x.shape[1:]), x.dtype), shapes)

    shapes = jax.eval_shape(begin_at, jnp.arange(group))
    idle = blank(slots, shapes)
    idle = idle._replace(log_probs=idle.log_probs - jnp.inf)
    first = _Work(idle, jnp.zeros(slots, jnp.int32), jnp.int32(0), blank(capacity, shapes.found))
    work = jax.lax.while_loop(
        lambda work: (work.taken < count) | (work.beams.is_live.sum() > tail),
        lambda work: advance(jax.lax.while_loop(can_refill, refill, work)),
        first,
    )
    if tail:
        kept = jnp.argsort(~work.beams.is_live)[:tail]
        beams, owners = jax.tree.map(lambda x: x[kept], (work.beams, work.owners))
        narrowed = work._replace(beams=beams, owners=owners)
        work = jax.lax.while_loop(lambda work: work.beams.is_live.any(), advance, narrowed)
    return work.results


def _put(arrays: Any, rows: Int[Array, " rows"], values: Any) -> Any:
    """Writes these rows of every array, but for those past its end."""
    return jax.tree.map(lambda x, new: x.at[rows].set(new, mode="drop"), arrays, values)
