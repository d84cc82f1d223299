"""The keys and values that a decoder keeps between steps."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from tx.nn.types import DecodingState, Heads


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
    """Adds a token for each hypothesis, in places that no live hypothesis descends from."""
    (batch, beam_size, cache_length), old = ancestors.shape, tree.cache
    is_free = ~ancestors.any(axis=1)
    rows, places = jnp.arange(batch)[:, None], jax.lax.top_k(is_free.astype("f"), beam_size)[1]
    cache = Cache(old.k.at[rows, :, :, places].set(k), old.v.at[rows, :, places].set(v))
    is_new = jax.nn.one_hot(places, cache_length, dtype=bool)
    tree = Tree(cache, jnp.where(is_new.any(axis=1), positions[:, None], tree.positions))
    return DecodingState(tree, ancestors | is_new, is_free.sum(axis=1) < beam_size)
