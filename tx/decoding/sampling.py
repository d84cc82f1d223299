"""Draws the next token at random, from the likeliest ones."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt32


class Sampling(NamedTuple):
    temperature: float
    top_k: int | None
    top_p: float


def draw(
    sampling: Sampling,
    logits: Float[Array, " vocabulary"],
    seed: UInt32[Array, ""],
    position: Int[Array, ""],
) -> Int[Array, ""]:
    """A token from softmax(logits / temperature), cut to the top k and then to the top p."""
    logits = (logits - logits.max()) / sampling.temperature
    if sampling.top_k:
        is_kept = _likeliest(jnp.exp(logits), jnp.ones_like(logits), sampling.top_k)
        logits = jnp.where(is_kept, logits, -jnp.inf)
    if sampling.top_p < 1:
        p = jax.nn.softmax(logits)
        logits = jnp.where(_likeliest(p, p, sampling.top_p), logits, -jnp.inf)
    return jax.random.categorical(jax.random.fold_in(jax.random.key(seed), position), logits)


def _likeliest(
    p: Float[Array, " vocabulary"], weights: Float[Array, " vocabulary"], total: float
) -> Bool[Array, " vocabulary"]:
    """The fewest likeliest tokens whose weights reach `total`, and any that tie with them.

    Positive floats are ordered as their bits are, so the border is found bit by bit, with no sort.
    """
    bits = p.view(jnp.int32)

    def with_bit(i: Array, border: Array) -> Array:
        higher = border | (1 << (30 - i))
        return jnp.where(jnp.sum(weights, where=bits >= higher) >= total, higher, border)

    return bits >= jax.lax.fori_loop(0, 31, with_bit, jnp.int32(0))
