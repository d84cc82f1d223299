"""Attention within a window, in time and memory that grow with length × window."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array

from tx.nn.attention import attention
from tx.nn.masks import causal_mask, distances, segment_mask
from tx.nn.types import Bias, Distances, Heads, Tokens

_SMALLEST_BLOCK = 8  # Smaller matrices multiply slowly.


def local_attention(
    q: Heads,
    k: Heads,
    v: Heads,
    tokens: Tokens,
    window: int,
    *,
    causal: bool = False,
    scale: float | None = None,
    bias: Callable[[Distances], Bias] | None = None,
) -> Heads:
    """Self-attention in which token i sees the tokens j of its sentence with |i − j| ≤ window.

    The row is cut into blocks no shorter than the window, so a block needs only its neighbours.
    """
    batch, length = tokens.segments.shape
    size = min(max(window, _SMALLEST_BLOCK), length)
    neighbours = (0,) if size == length else (-1, 0) if causal else (-1, 0, 1)

    def blocks(x: Array, shifts: tuple[int, ...] = (0,)) -> Array:
        x = jnp.pad(x, [(0, 0), (size, size + -length % size)] + [(0, 0)] * (x.ndim - 2))
        x = x.reshape(batch, -1, size, *x.shape[2:])
        x = jnp.concatenate([x[:, 1 + shift : x.shape[1] - 1 + shift] for shift in shifts], axis=2)
        return x.reshape(-1, *x.shape[2:])

    queries = jax.tree.map(blocks, tokens)
    k, v, keys = jax.tree.map(lambda x: blocks(x, neighbours), (k, v, tokens))
    apart = distances(queries.positions, keys.positions)
    mask = (causal_mask if causal else segment_mask)(queries, keys) & (abs(apart) <= window)
    heads = attention(blocks(q), k, v, mask, scale=scale, bias=bias(apart) if bias else None)
    return heads.reshape(batch, -1, *heads.shape[2:])[:, :length]
