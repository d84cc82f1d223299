"""Scaled dot-product attention and its heads (section 3.2)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from tx.nn.linear import product
from tx.nn.types import Bias, Heads, Mask, Weights

_FUSED_FROM = 128  # Tokens. In shorter rows, the weights are no larger than Q and K.


def attention(
    q: Heads,
    k: Heads,
    v: Heads,
    mask: Mask | None = None,
    *,
    scale: float | None = None,
    bias: Bias | None = None,
) -> Heads:
    """Attention(Q, K, V) = softmax(QKᵀ / √d_k) V, over the keys where `mask` is True.

    Where K and V have fewer heads than Q, each serves a group of Q's (Ainslie et al., 2023).
    """
    return weighted_values(attention_weights(q, k, mask, scale=scale, bias=bias), v)


@jax.named_scope("scaled_dot_product")
def attention_weights(
    q: Heads,
    k: Heads,
    mask: Mask | None = None,
    *,
    scale: float | None = None,
    bias: Bias | None = None,
) -> Weights:
    """softmax(scale · QKᵀ + bias), in float32, with scale = 1 / √d_k unless it is given."""
    scores = (q.shape[-1] ** -0.5 if scale is None else scale) * dot_products(q, k)
    if bias is not None:
        scores += bias
    if mask is not None:
        # Not -inf: a query that may see no key would give NaN. It gets even weights instead.
        scores = jnp.where(mask, scores, jnp.finfo(jnp.float32).min)
    return jax.nn.softmax(scores)


def dot_products(q: Heads, k: Heads) -> Float[Array, "batch heads queries keys"]:
    """QKᵀ for each head."""
    return _by_head(q.swapaxes(1, 2), k.transpose(0, 2, 3, 1))


@jax.named_scope("scaled_dot_product")
def weighted_values(weights: Weights, v: Heads) -> Heads:
    """weights · V for each head."""
    return _by_head(weights, v.swapaxes(1, 2)).swapaxes(1, 2).astype(v.dtype)


def _by_head(
    a: Float[Array, "batch heads m n"], b: Float[Array, "batch groups n p"]
) -> Float[Array, "batch heads m p"]:
    """a b. The heads of a group are stacked, so that their one b is never copied."""
    stacked = a.reshape(len(a), b.shape[1], -1, a.shape[-1])
    result = product(stacked.astype(jnp.float32), b.astype(jnp.float32), jnp.float32)
    return result.reshape(*a.shape[:-1], -1)


def fused_attention(
    q: Heads, k: Heads, v: Heads, mask: Mask, *, scale: float | None = None
) -> Heads:
    """`attention` by cuDNN's bfloat16 kernel, which stores no weights, where the shapes suit it."""
    (_, queries, _, d_k), keys = q.shape, k.shape[1]
    if min(queries, keys) < _FUSED_FROM or queries % 2 or keys % 2 or d_k % 8 or d_k > 128:
        return attention(q, k, v, mask, scale=scale)
    q, k, v = (x.astype(jnp.bfloat16) for x in (q, k, v))
    mask = jnp.broadcast_to(mask, (len(q), mask.shape[1], queries, keys))
    heads = jax.nn.dot_product_attention(q, k, v, mask=mask, scale=scale, implementation="cudnn")
    return heads.astype(jnp.float32)


def split_heads(x: Float[Array, "batch length heads*d_k"], d_k: int) -> Heads:
    """x Wᵢ for each head i, given x [W₁ … Wₙ]."""
    return x.reshape(*x.shape[:-1], -1, d_k)


def merge_heads(x: Heads) -> Float[Array, "batch length heads*d_k"]:
    """Concat(head₁, …, headₙ)."""
    return x.reshape(*x.shape[:-2], -1)
