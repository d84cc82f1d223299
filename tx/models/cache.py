"""The keys and values that a decoder keeps between steps."""

from typing import NamedTuple

import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from tx.nn.types import DecodingState, Heads
from tx.runtime.cache_writes import written


class Cache(NamedTuple):
    """Keys and values that are read at every step, laid out as their matmuls want them."""

    k: Float[Array, "batch kv_heads d_k length"]
    v: Float[Array, "batch kv_heads length d_k"]

    @classmethod
    def of(cls, k: Heads, v: Heads) -> "Cache":
        return cls(k.transpose(0, 2, 3, 1), v.swapaxes(1, 2))

    def read(self) -> tuple[Heads, Heads]:
        return self.k.transpose(0, 3, 1, 2), self.v.swapaxes(1, 2)


class Tree(NamedTuple):
    """One cache for all of a sentence's hypotheses, in which a shared prefix is held once.

    Each hypothesis has a mask over it, which marks its ancestors. So reordering the beam moves
    masks and never copies the cache.
    """

    cache: Cache
    positions: Int[Array, "batch cache_length"]


def empty_tree(
    batch: int, beam_size: int, cache_length: int, kv_heads: int, d_k: int
) -> DecodingState:
    empty = jnp.zeros((batch, cache_length, kv_heads, d_k))
    tree = Tree(Cache.of(empty, empty), jnp.zeros((batch, cache_length), jnp.int32))
    return DecodingState(
        tree, jnp.zeros((batch, beam_size, cache_length), bool), jnp.zeros(batch, bool)
    )


def with_new_tokens(
    tree: Tree,
    ancestors: Bool[Array, "batch beam cache_length"],
    k: Heads,
    v: Heads,
    positions: Int[Array, " batch"],
) -> DecodingState:
    """Adds a token for each hypothesis, in places that no live hypothesis descends from.

    A sentence that has too few such places keeps its cache as it is.
    """
    beam_size, old = ancestors.shape[1], tree.cache
    is_free = ~ancestors.any(axis=1)
    overflowed = is_free.sum(axis=1) < beam_size
    is_nth = jnp.cumsum(is_free, axis=1)[:, None] == jnp.arange(1, beam_size + 1)[:, None]
    is_new = is_nth & is_free[:, None] & ~overflowed[:, None, None]
    cache = Cache(written(old.k, k, is_new, axis=3), written(old.v, v, is_new, axis=2))
    tree = Tree(cache, jnp.where(is_new.any(axis=1), positions[:, None], tree.positions))
    return DecodingState(tree, ancestors | is_new, overflowed)


def in_type(state: DecodingState, dtype: DTypeLike) -> DecodingState:
    """An attention's state, with its cache in this type if it is a `Tree`."""
    if not isinstance(tree := state.sentences, Tree):
        return state
    cache = Cache(*(x.astype(dtype) for x in tree.cache))
    return state._replace(sentences=tree._replace(cache=cache))


def lengthened(state: DecodingState, places: int) -> DecodingState:
    """An attention's state, with so many more free places if it is a `Tree`."""
    if not isinstance(tree := state.sentences, Tree):
        return state

    def padded(x: Array, axis: int) -> Array:
        return jnp.pad(x, [(0, places * (i == axis)) for i in range(x.ndim)])

    tree = Tree(Cache(padded(tree.cache.k, 3), padded(tree.cache.v, 2)), padded(tree.positions, 1))
    return DecodingState(tree, padded(state.hypotheses, 2), state.overflowed)
