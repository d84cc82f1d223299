"""Attention by cuDNN's bfloat16 kernel, which stores no weights."""

import contextlib
import sys
import threading
from collections.abc import Iterator

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

_FUSED_FROM = 128  # Tokens. In shorter rows, the weights are no larger than Q and K.
_JAXS_KERNEL, _QUESTION = "jax._src.cudnn.fused_attention_stablehlo", "should_export_dbias"
_answering = threading.Lock()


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
    dtype, (q, k, v) = v.dtype, (x.astype(jnp.bfloat16) for x in (q, k, v))
    mask = jnp.broadcast_to(mask, (len(q), mask.shape[1], q.shape[1], k.shape[1]))
    with _no_gradient_of_the_mask():
        heads = jax.nn.dot_product_attention(
            q, k, v, mask=mask, scale=scale, implementation="cudnn"
        )
    return heads.astype(dtype)


@contextlib.contextmanager
def _no_gradient_of_the_mask() -> Iterator[None]:
    """JAX hands cuDNN the mask as a bias, and 0.10 has it compute that bias's gradient too.

    No argument turns that off, so we answer JAX's question ourselves, for this thread alone.
    """
    kernel, thread = sys.modules.get(_JAXS_KERNEL), threading.get_ident()
    with _answering:
        if not (ask := getattr(kernel, _QUESTION, None)):  # A later JAX tells a mask by itself.
            yield
            return
        setattr(kernel, _QUESTION, lambda *shapes: threading.get_ident() != thread and ask(*shapes))
        try:
            yield
        finally:
            setattr(kernel, _QUESTION, ask)
