"""Embeddings and positional encoding (sections 3.4 and 3.5)."""

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from tx.nn.types import Embedding, Hidden
from tx.runtime.low_rank import rows_of


def embed(ids: Int[Array, "batch length"], embedding: Embedding) -> Hidden:
    """E[id] · √d_model, to which the position's encoding is added."""
    return rows_of(embedding, ids).astype(jnp.float32) * embedding.shape[-1] ** 0.5


def sinusoids(positions: Int[Array, "..."], d_model: int) -> Float[Array, "... d_model"]:
    """The paper's encoding of positions, which is added to the embeddings.

    PE(p, 2i) = sin(p / 10000^(2i / d_model)), and PE(p, 2i + 1) is the cosine of the same angle.

    Example:
        >>> tx.nn.sinusoids(jnp.arange(10), 512).shape
        (10, 512)
    """
    two_i = jnp.arange(0, d_model, 2, dtype=jnp.float32)
    angles = positions[..., None] / 10000 ** (two_i / d_model)
    interleaved = jnp.stack([jnp.sin(angles), jnp.cos(angles)], axis=-1)
    return interleaved.reshape(*positions.shape, -1)[..., :d_model]


def fairseq_sinusoids(positions: Int[Array, "..."], d_model: int) -> Float[Array, "... d_model"]:
    """The encoding of positions in M2M-100 and NLLB.

    With h = d_model / 2, PE(p, i) = sin((p + 2) / 10000^(i / (h − 1))), and PE(p, h + i) is the
    cosine of the same angle. The last feature of an odd width is 0.

    Example:
        >>> tx.nn.fairseq_sinusoids(jnp.arange(10), 512).shape
        (10, 512)
    """
    half = d_model // 2
    angles = (positions[..., None] + 2) / 10000 ** jnp.linspace(0, 1, half, dtype=jnp.float32)
    odd = jnp.zeros((*positions.shape, d_model % 2))
    return jnp.concatenate([jnp.sin(angles), jnp.cos(angles), odd], axis=-1)
