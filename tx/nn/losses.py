"""The output layer and its cross-entropy, with label smoothing (sections 3.4 and 5.4)."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int, Scalar

from tx.nn.linear import matmul
from tx.nn.types import Embedding, Hidden
from tx.runtime.chunks import in_chunks
from tx.runtime.layout import transposed

TokenLoss = Callable[[Array, Array], Array]  # Of logits and labels, such as `cross_entropy`.


def output_logits(
    x: Float[Array, "... d_model"], embedding: Embedding, dtype: DTypeLike = jnp.float32
) -> Float[Array, "... vocabulary"]:
    """logits = x Eᵀ: the embedding matrix transposed, with no bias."""
    return matmul(x, embedding.T, dtype)


def cross_entropy(
    logits: Float[Array, "... vocabulary"], labels: Int[Array, "..."], smoothing: float = 0.0
) -> Float[Array, "..."]:
    """The cross-entropy of each token in nats, with label smoothing.

    It is −Σᵢ qᵢ log softmax(logits)ᵢ, with q = (1 − ε) · onehot(label) + ε / vocabulary.

    Args:
        logits: [..., vocabulary].
        labels: The right ids, [...].
        smoothing: ε, the share of the label's probability that is spread evenly.

    Example:
        >>> tx.nn.cross_entropy(jnp.zeros((1, 4)), jnp.array([2]))  # log 4
        Array([1.3862944], dtype=float32)
    """
    size = logits.shape[-1]
    q = (1 - smoothing) * jax.nn.one_hot(labels, size) + smoothing / size
    return jax.nn.logsumexp(logits, axis=-1) - jnp.sum(q * logits, axis=-1)


def symmetric_kl(
    a: Float[Array, "... vocabulary"], b: Float[Array, "... vocabulary"]
) -> Float[Array, "..."]:
    """½ (KL(p ‖ q) + KL(q ‖ p)) = ½ Σᵢ (pᵢ − qᵢ)(aᵢ − bᵢ), with p, q = softmax(a), softmax(b)."""
    return jnp.sum((jax.nn.softmax(a) - jax.nn.softmax(b)) * (a - b), axis=-1) / 2


def output_loss(
    x: Hidden,
    embedding: Embedding,
    labels: Int[Array, "batch length"],
    weights: Float[Array, "batch length"],
    token_loss: TokenLoss = cross_entropy,
    dtype: DTypeLike = jnp.float32,
    chunk: int | None = None,
) -> Scalar:
    """Σ weights · token_loss(x Eᵀ, labels), holding only `chunk` tokens' logits at a time.

    By default the chunk suits the platform. The logits are rounded to `dtype`, and `token_loss`
    gets them as float32. The weights count as constants: no derivative passes through them.
    """

    def loss(x: Array, embedding: Embedding, labels: Array) -> Array:
        return token_loss(output_logits(x, embedding, dtype).astype(jnp.float32), labels)

    return _weighted_sum(loss, x.astype(dtype), embedding, labels, weights, chunk)


def r_drop_loss(
    x: Float[Array, "batch length 2 d_model"],
    embedding: Embedding,
    labels: Int[Array, "batch length"],
    weights: Float[Array, "batch length"],
    consistency: float,
    token_loss: TokenLoss = cross_entropy,
    dtype: DTypeLike = jnp.float32,
    chunk: int | None = None,
) -> Scalar:
    """The mean `output_loss` of two passes, plus `consistency` · their KL (Liang et al., 2021)."""

    def loss(x: Array, embedding: Embedding, labels: Array) -> Array:
        a, b = output_logits(x.swapaxes(0, 1), embedding, dtype).astype(jnp.float32)
        mean = (token_loss(a, labels) + token_loss(b, labels)) / 2
        return mean + consistency * symmetric_kl(a, b)

    return _weighted_sum(loss, x.astype(dtype), embedding, labels, weights, chunk)


@jax.named_scope("output_loss")
def _weighted_sum(
    loss: Callable[..., Array],
    x: Array,
    embedding: Embedding,
    labels: Array,
    weights: Array,
    chunk: int | None,
) -> Scalar:
    """Σ weights · loss(x, embedding, labels), `chunk` tokens at a time."""

    def total(x: Array, embedding: Embedding, labels: Array, weights: Array) -> Scalar:
        return jnp.sum(weights * loss(x, embedding, labels))

    x, labels, weights = (a.reshape(labels.size, *a.shape[2:]) for a in (x, labels, weights))
    return _sum_over_chunks(total, chunk, x, embedding, (labels, weights))


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _sum_over_chunks(
    loss: Callable[..., Scalar], chunk: int | None, x: Array, embedding: Embedding, targets: Any
) -> Scalar:
    def total(chunks: Any) -> Scalar:
        return jax.lax.map(lambda chunk: loss(chunk[0], embedding, *chunk[1]), chunks).sum()

    return _on_chunks(total, x, targets, chunk, len(embedding))


@_sum_over_chunks.defjvp
def _sum_and_derivative(
    loss: Callable[..., Scalar], chunk: int | None, primals: Any, tangents: Any
) -> tuple[Scalar, Scalar]:
    """Takes each chunk's gradient at once, so that logits are neither kept nor computed twice."""
    (x, embedding, targets), (x_tangent, embedding_tangent, _) = primals, tangents

    def add(total: Embedding, chunk: Any) -> tuple[Embedding, Any]:
        value, (dx, d_embedding) = jax.value_and_grad(loss, (0, 1))(chunk[0], embedding, *chunk[1])
        return total + transposed(d_embedding.T), (value, dx)  # Its product gives it as Eᵀ.

    def total(chunks: Any) -> tuple[Scalar, Array, Embedding]:
        d_embedding, (values, dx) = jax.lax.scan(add, jnp.zeros_like(embedding), chunks)
        return values.sum(), jax.lax.collapse(dx, 0, 2)[: len(x)], d_embedding

    value, dx, d_embedding = _on_chunks(total, x, targets, chunk, len(embedding))
    terms = dx * x_tangent, d_embedding * embedding_tangent
    return value, jnp.add(*(jnp.sum(term, dtype=value.dtype) for term in terms))


def _on_chunks(
    function: Callable[[Any], Any], x: Array, targets: Any, chunk: int | None, vocab_size: int
) -> Any:
    """`function((x, targets))`, with their tokens split along a new first axis."""

    def with_count(chunks: int) -> Any:
        def split(a: Array) -> Array:
            a = jnp.pad(a, [(0, -len(a) % chunks)] + [(0, 0)] * (a.ndim - 1))
            return a.reshape(chunks, -1, *a.shape[1:])

        return function(jax.tree.map(split, (x, targets)))

    if chunk:
        return with_count(math.ceil(len(x) / chunk))
    return in_chunks(with_count, math.prod(x.shape[:-1]), vocab_size)
