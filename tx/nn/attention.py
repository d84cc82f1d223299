"""Scaled dot-product attention and its heads (section 3.2)."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from tx.nn.types import Bias, Heads, Mask, Weights
from tx.runtime.matmul import product


def attention(
    q: Heads,
    k: Heads,
    v: Heads,
    mask: Mask | None = None,
    *,
    scale: float | None = None,
    bias: Bias | None = None,
) -> Heads:
    """Scaled dot-product attention: Attention(Q, K, V) = softmax(QKᵀ / √d_k) V.

    Args:
        q: The queries, [batch, queries, heads, d_k].
        k: The keys, [batch, keys, heads, d_k]. With fewer heads than Q, each serves a group of
            Q's (Ainslie et al., 2023).
        v: The values, with the keys' shape.
        mask: True where a query may see a key. It broadcasts to [batch, heads, queries, keys].
        scale: What multiplies QKᵀ, if not 1 / √d_k.
        bias: What is added to the scores. It broadcasts as the mask does.

    Returns:
        Each query's mix of the values, [batch, queries, heads, d_k].

    Example:
        >>> x = jnp.ones((1, 5, 2, 8))
        >>> tx.nn.attention(x, x, x, mask=jnp.tri(5, dtype=bool)).shape
        (1, 5, 2, 8)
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
    """The weights of attention, softmax(scale · QKᵀ + bias), in float32.

    The arguments are those of `attention`.

    Returns:
        [batch, heads, queries, keys]. Each query's weights sum to 1.

    Example:
        >>> x = jnp.ones((1, 5, 2, 8))
        >>> tx.nn.attention_weights(x, x).shape
        (1, 2, 5, 5)
    """
    products = dot_products(q, k)
    scores = (q.shape[-1] ** -0.5 if scale is None else scale) * products.astype(jnp.float32)
    if bias is not None:
        scores += bias
    if mask is not None:
        # Not -inf: a query that may see no key would give NaN. It gets even weights instead.
        scores = jnp.where(mask, scores, jnp.finfo(jnp.float32).min)
    return _softmax(scores, products.dtype)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _softmax(scores: Weights, dtype: DTypeLike) -> Weights:
    return jax.nn.softmax(scores)


@_softmax.defjvp
def _softmax_derivative(dtype: DTypeLike, primals: Any, tangents: Any) -> tuple[Weights, Weights]:
    """dw = w · (ds − Σ w · ds). The backward pass keeps only w, in `dtype` as it meets V."""
    weights, (ds,) = _softmax(*primals, dtype), tangents
    w = weights.astype(dtype)
    mean = jnp.sum(w * ds.astype(dtype), axis=-1, keepdims=True, dtype=jnp.float32)
    return weights, (w * (ds - mean).astype(dtype)).astype(weights.dtype)


def dot_products(q: Heads, k: Heads) -> Float[Array, "batch heads queries keys"]:
    """QKᵀ for each head."""
    return _by_head(q.swapaxes(1, 2), k.transpose(0, 2, 3, 1))


@jax.named_scope("scaled_dot_product")
def weighted_values(weights: Weights, v: Heads) -> Heads:
    """weights · V for each head."""
    return _by_head(weights.astype(_narrowest(v)), v.swapaxes(1, 2)).swapaxes(1, 2).astype(v.dtype)


def _by_head(
    a: Float[Array, "batch heads m n"], b: Float[Array, "batch groups n p"]
) -> Float[Array, "batch heads m p"]:
    """a b. The heads of a group are stacked, so that their one b is never copied."""
    stacked = a.reshape(len(a), b.shape[1], -1, a.shape[-1])
    dtype = _narrowest(a, b)
    result = product(stacked.astype(dtype), b.astype(dtype), None, dtype)
    return result.reshape(*a.shape[:-1], -1)


def _narrowest(*operands: Array) -> DTypeLike:
    """The type of a product: bfloat16 if all its operands are, and else float32."""
    return jnp.bfloat16 if all(x.dtype == jnp.bfloat16 for x in operands) else jnp.float32


def split_heads(x: Float[Array, "batch length heads*d_k"], d_k: int) -> Heads:
    """x Wᵢ for each head i, given x [W₁ … Wₙ]."""
    return x.reshape(*x.shape[:-1], -1, d_k)


def merge_heads(x: Heads) -> Float[Array, "batch length heads*d_k"]:
    """Concat(head₁, …, headₙ)."""
    return x.reshape(*x.shape[:-2], -1)
