"""Attention by cuDNN's bfloat16 kernel, which stores no weights."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

_FUSED_FROM = 128  # Tokens. In shorter rows, the weights are no larger than Q and K.


def suits_kernel(
    q: Float[Array, "batch queries heads d_k"], k: Float[Array, "batch keys kv_heads d_k"]
) -> bool:
    """Whether the kernel takes these shapes, and gains anything on them."""
    (_, queries, _, d_k), keys = q.shape, k.shape[1]
    is_taken = queries % 2 == keys % 2 == d_k % 8 == 0 and d_k <= 128
    return is_taken and min(queries, keys) >= _FUSED_FROM


def fused_attention(
    q: Float[Array, "batch queries heads d_k"],
    k: Float[Array, "batch keys kv_heads d_k"],
    v: Float[Array, "batch keys kv_heads d_k"],
    mask: Bool[Array, "#batch #heads #queries keys"],
    scale: float,
) -> Float[Array, "batch queries heads d_k"]:
    """What `tx.nn.attention` gives, to the precision of bfloat16."""
    q, k, v = (x.astype(jnp.bfloat16) for x in (q, k, v))
    mask = jnp.broadcast_to(mask, (len(q), mask.shape[1], q.shape[1], k.shape[1]))
    heads = jax.nn.dot_product_attention(q, k, v, mask=mask, scale=scale, implementation="cudnn")
    return heads.astype(jnp.float32)
