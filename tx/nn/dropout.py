"""Dropout (section 5.4), from bits that are cheap and do not depend on the device."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Int, UInt32

from tx.nn.types import Hidden, Seeds
from tx.runtime.layout import written_out


def dropout(x: Hidden, rate: ArrayLike, seeds: Seeds, site: ArrayLike = 0) -> Hidden:
    """Dropout(x) = x · m / (1 − rate), with m ~ Bernoulli(1 − rate) for each value.

    A row's mask follows from its seed and from `site`, which tells one use from the next.
    """
    index = jnp.arange(x[0].size, dtype=jnp.uint32).reshape(x.shape[1:])
    # In memory, so that a CPU compiles one kernel for all sites.
    start = written_out(_scramble(seeds ^ written_out(jnp.uint32(site)[None])))[:, None, None]
    bits = _scramble(start + index * jnp.uint32(0x9E3779B9))
    rate = jnp.float32(rate)  # In bfloat16, it would be rounded.
    scale = jnp.where(rate < 1, 1 / (1 - rate), 0)
    scaled = (x * scale).astype(jnp.result_type(x, 1.0))
    return jnp.where(bits >= (rate * 2.0**32).astype(jnp.uint32), scaled, 0)


def row_seeds(key: Array, rows: int | Int[Array, " batch"]) -> Seeds:
    """A seed for each row of a batch, from which all of that row's dropout follows.

    Args:
        key: A JAX key.
        rows: The number of rows, or their indices in a larger batch.

    Example:
        >>> seeds = tx.nn.row_seeds(jax.random.key(0), len(batch.labels))
        >>> logits = tx.forward(model, params, batch, seeds).logits
    """
    indices = jnp.arange(rows) if isinstance(rows, int) else rows
    return jax.vmap(lambda row: jax.random.bits(jax.random.fold_in(key, row), dtype="uint32"))(
        indices
    )


def _scramble(x: UInt32[Array, "..."]) -> UInt32[Array, "..."]:
    """MurmurHash3's finaliser. Unlike `jax.random`, it fuses into the loop that uses it."""
    x = (x ^ (x >> 16)) * jnp.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * jnp.uint32(0xC2B2AE35)
    return x ^ (x >> 16)
