"""Scaled dot-product attention and its heads (section 3.2)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from tx.nn.types import Heads, Mask


def attention(
    q: Heads,
    k: Heads,
    v: Heads,
    mask: Mask | None = None,
    *,
    scale: float | None = None,
    bias: Float[Array, "#batch #heads #queries keys"] | None = None,
) -> Heads:
    """Attention(Q, K, V) = softmax(QKᵀ / √d_k) V, over the keys where `mask` is True."""
    weights = attention_weights(q, k, mask, scale=scale, bias=bias)
    return jnp.einsum("bhqk,bkhd->bqhd", weights.astype(v.dtype), v)


def attention_weights(
    q: Heads,
    k: Heads,
    mask: Mask | None = None,
    *,
    scale: float | None = None,
    bias: Float[Array, "#batch #heads #queries keys"] | None = None,
) -> Float[Array, "batch heads queries keys"]:
    """softmax(scale · QKᵀ + bias), in float32, with scale = 1 / √d_k unless it is given."""
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    scores = scale * jnp.einsum("bqhd,bkhd->bhqk", q, k, preferred_element_type=jnp.float32)
    if bias is not None:
        scores += bias
    if mask is not None:
        # Not -inf: a query that may see no key would give NaN. It gets even weights instead.
        scores = jnp.where(mask, scores, jnp.finfo(jnp.float32).min)
    return jax.nn.softmax(scores)


def split_heads(x: Float[Array, "batch length heads*d_k"], heads: int) -> Heads:
    """x Wᵢ for each head i, given x [W₁ … Wₙ]."""
    return x.reshape(*x.shape[:-1], heads, -1)


def merge_heads(x: Heads) -> Float[Array, "batch length heads*d_k"]:
    """Concat(head₁, …, headₙ)."""
    return x.reshape(*x.shape[:-2], -1)
