"""Searches a queue of sentences in one compiled loop. A finished one gives its slot to the next."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from tx.decoding.search import Beams, Found
from tx.nn.types import DecodingState


class Stage(NamedTuple):
    """A size of batch. A search moves on to a smaller one when the queue is empty."""

    slots: int
    extend: Callable[[Beams], Beams]
    # It gives a longer cache than the stage before, whose overflowed sentences then go on here.
    lengthen: Callable[[DecodingState], DecodingState] | None = None


class _Work(NamedTuple):
    beams: Beams
    owners: Int[Array, " slots"]  # Each slot's place in the queue.
    taken: Int[Array, ""]  # How many sentences have left the queue.
    results: Found


def search_queue(
    begin: Callable[[Any], Beams],
    stages: Sequence[Stage],
    queue: Any,
    count: Int[Array, ""],
    group: int,
    fitting: Callable[[Any], Int[Array, ""]] | None = None,
    stride: int = 1,
) -> Found:
    """What search finds for the first `count` rows of the arrays in `queue`.

    Args:
        begin: It takes `group` such rows. A row of zeros, like those after `count`, must begin as
            done.
        stages: From the largest to the smallest.
        fitting: How many of `group` rows `begin` can take, from the first on. By default, all.
        stride: The steps between two looks at which sentences are done.
    """
    capacity = len(jax.tree.leaves(queue)[0])
    may_wait = stages[-1].slots if any(stage.lengthen for stage in stages) else 0

    def rows_at(places: Int[Array, " group"]) -> Any:
        return jax.tree.map(lambda x: x.at[places].get(mode="fill", fill_value=0), queue)

    def is_occupied(work: _Work) -> Bool[Array, " slots"]:
        halted = work.beams.found.overflowed
        return work.beams.is_live | (halted & (jnp.cumsum(halted) <= may_wait))

    def next_size(work: _Work) -> Int[Array, ""]:
        size = fitting(rows_at(work.taken + jnp.arange(group))) if fitting else group
        return jnp.minimum(size, count - work.taken).astype(jnp.int32)

    def can_refill(work: _Work) -> Bool[Array, ""]:
        return (work.taken < count) & (jnp.sum(~is_occupied(work)) >= next_size(work))

    def refill(work: _Work) -> _Work:
        is_new = jnp.arange(group) < next_size(work)
        places = jnp.where(is_new, work.taken + jnp.arange(group, dtype=jnp.int32), capacity)
        free = jnp.where(is_new, jnp.argsort(is_occupied(work))[:group], stages[0].slots)
        beams, owners = _put((work.beams, work.owners), free, (begin(rows_at(places)), places))
        return _Work(beams, owners, work.taken + next_size(work), work.results)

    def advance(work: _Work, stage: Stage) -> _Work:
        beams = jax.lax.fori_loop(0, stride, lambda _, beams: stage.extend(beams), work.beams)
        owners = jnp.where(work.beams.is_live, work.owners, capacity)
        return work._replace(beams=beams, results=_put(work.results, owners, beams.found))

    def narrowed(work: _Work, stage: Stage) -> _Work:
        kept = jnp.argsort(~is_occupied(work))[: stage.slots]
        beams, owners = jax.tree.map(lambda x: x[kept], (work.beams, work.owners))
        if stage.lengthen:
            found = beams.found._replace(overflowed=jnp.zeros(stage.slots, bool))
            beams = beams._replace(state=stage.lengthen(beams.state), found=found)
        return work._replace(beams=beams, owners=owners)

    def run(work: _Work, stage: Stage, following: Stage | None) -> _Work:
        def goes_on(work: _Work) -> Bool[Array, ""]:
            left = is_occupied(work).sum() > following.slots if following else work.beams.is_live
            return (work.taken < count) | left.any()

        def turn(work: _Work) -> _Work:
            is_fed = stage is stages[0]
            return advance(jax.lax.while_loop(can_refill, refill, work) if is_fed else work, stage)

        work = jax.lax.while_loop(goes_on, turn, work)
        return narrowed(work, following) if following else work

    begin = jax.jit(begin)  # So that it is traced once, for its shapes and for the loop.
    shapes, slots = begin.eval_shape(rows_at(jnp.arange(group))), stages[0].slots
    idle = _blank(slots, shapes)
    idle = idle._replace(log_probs=idle.log_probs - jnp.inf)
    work = _Work(idle, jnp.zeros(slots, jnp.int32), jnp.int32(0), _blank(capacity, shapes.found))
    for stage, following in zip(stages, [*stages[1:], None], strict=True):
        work = run(work, stage, following)
    return work.results


def _blank(rows: int, shapes: Any) -> Any:
    return jax.tree.map(lambda x: jnp.zeros((rows, *x.shape[1:]), x.dtype), shapes)


def _put(arrays: Any, rows: Int[Array, " rows"], values: Any) -> Any:
    """Writes these rows of every array, but for those past its end."""
    return jax.tree.map(lambda x, new: x.at[rows].set(new, mode="drop"), arrays, values)
