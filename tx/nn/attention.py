"""Scaled dot-product attention and its heads (section 3.2)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from tx.nn.linear import product
from tx.nn.types import Heads, Mask

_FUSED_FROM = 128  # Tokens. In shorter rows, the weights are no larger than Q and K.


@jax.named_scope("scaled_dot_product")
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
    return product(weights, v.swapaxes(1, 2), jnp.float32).swapaxes(1, 2)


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
    q, k_transposed = q.swapaxes(1, 2), k.transpose(0, 2, 3, 1)  # One matrix for each head.
    scores = scale * product(q, k_transposed, jnp.float32)
    if bias is not None:
        scores += bias
    if mask is not None:
        # Not -inf: a query that may see no key would give NaN. It gets even weights instead.
        scores = jnp.where(mask, scores, jnp.finfo(jnp.float32).min)
    return jax.nn.softmax(scores)


def fused_attention(q: Heads, k: Heads, v: Heads, mask: Mask) -> Heads:
    """`attention` by cuDNN's bfloat16 kernel, which stores no weights, where the shapes suit it."""
    (_, queries, _, d_k), keys = q.shape, k.shape[1]
    if min(queries, keys) < _FUSED_FROM or queries % 2 or keys % 2 or d_k % 8 or d_k > 128:
        return attention(q, k, v, mask)
    q, k, v = (x.astype(jnp.bfloat16) for x in (q, k, v))
    mask = jnp.broadcast_to(mask, (len(q), mask.shape[1], queries, keys))
    heads = jax.nn.dot_product_attention(q, k, v, mask=mask, implementation="cudnn")
    return heads.astype(jnp.float32)


def split_heads(x: Float[Array, "batch length heads*d_k"], heads: int) -> Heads:
    """x Wᵢ for each head i, given x [W₁ … Wₙ]."""
    return x.reshape(*x.shape[:-1], heads, -1)


def merge_heads(x: Heads) -> Float[Array, "batch length heads*d_k"]:
    """Concat(head₁, …, headₙ)."""
    return x.reshape(*x.shape[:-2], -1)
