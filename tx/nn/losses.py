"""The output layer and its cross-entropy, with label smoothing (sections 3.4 and 5.4)."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int, Scalar

from tx.nn.linear import matmul
from tx.nn.types import Embedding, Hidden
from tx.runtime.chunks import in_chunks
from tx.runtime.layout import transposed
from tx.runtime.low_rank import GrownTable, terms_of

Table: TypeAlias = Embedding | GrownTable
TokenLoss = Callable[[Array, Array], Array]  # Of logits and labels, such as `cross_entropy`.


def output_logits(
    x: Float[Array, "... d_model"], embedding: Embedding, dtype: DTypeLike = jnp.float32
) -> Float[Array, "... vocabulary"]:
    """logits = x Eᵀ: the embedding matrix transposed, with no bias."""
    return _logits(x, terms_of(embedding, GrownTable) or embedding, dtype)


def _logits(x: Array, table: Table, dtype: DTypeLike) -> Float[Array, "... vocabulary"]:
    if not isinstance(table, GrownTable):
        return matmul(x, table.T, dtype)
    change = matmul(x, table.change.T, dtype)
    before = [(0, 0)] * (x.ndim - 1) + [(table.old_rows, 0)]
    return matmul(x, table.base.T, dtype) + jnp.pad(change, before)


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

    def loss(x: Array, table: Table, labels: Array) -> Array:
        return token_loss(_logits(x, table, dtype).astype(jnp.float32), labels)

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

    def loss(x: Array, table: Table, labels: Array) -> Array:
        a, b = _logits(x.swapaxes(0, 1), table, dtype).astype(jnp.float32)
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

    def total(x: Array, table: Table, labels: Array, weights: Array) -> Scalar:
        return jnp.sum(weights * loss(x, table, labels))

    x, labels, weights = (a.reshape(labels.size, *a.shape[2:]) for a in (x, labels, weights))
    table = terms_of(embedding, GrownTable) or embedding
    return _sum_over_chunks(total, chunk, len(embedding), x, table, (labels, weights))


@partial(jax.custom_jvp, nondiff_argnums=(0, 1, 2))
def _sum_over_chunks(
    loss: Callable[..., Scalar], chunk: int | None, rows: int, x: Array, table: Table, targets: Any
) -> Scalar:
    def total(chunks: Any) -> Scalar:
        return jax.lax.map(lambda chunk: loss(chunk[0], table, *chunk[1]), chunks).sum()

    return _on_chunks(total, x, targets, chunk, rows)


@_sum_over_chunks.defjvp
def _sum_and_derivative(
    loss: Callable[..., Scalar], chunk: int | None, rows: int, primals: Any, tangents: Any
) -> tuple[Scalar, Scalar]:
    """Takes each chunk's gradient at once, so that logits are neither kept nor computed twice."""
    (x, table, targets), (x_tangent, table_tangent, _) = primals, tangents

    def add(total: Table, chunk: Any) -> tuple[Table, Any]:
        value, (dx, d_table) = jax.value_and_grad(loss, (0, 1))(chunk[0], table, *chunk[1])
        # Its product gives it as Eᵀ.
        return jax.tree.map(lambda a, d: a + transposed(d.T), total, d_table), (value, dx)

    def total(chunks: Any) -> tuple[Scalar, Array, Table]:
        d_table, (values, dx) = jax.lax.scan(add, jax.tree.map(jnp.zeros_like, table), chunks)
        return values.sum(), jax.lax.collapse(dx, 0, 2)[: len(x)], d_table

    value, dx, d_table = _on_chunks(total, x, targets, chunk, rows)
    terms = jax.tree.leaves(jax.tree.map(jnp.multiply, (dx, d_table), (x_tangent, table_tangent)))
    return value, reduce(jnp.add, (jnp.sum(term, dtype=value.dtype) for term in terms))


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
