"""A frozen matrix and its trained change, whose sum is used without being formed.

Under LoRA, x (W + s A B) is x W + s (x A) B. In a table that has grown, only the last rows change.

A model is given the sum, as an ordinary array, and may do anything with it. But tx's projections
and embeddings know that array, and take its terms instead. Where nothing else reads the sum, the
compiler drops it, so a step holds neither a second W nor a gradient of that size.
"""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any, NoReturn, Self, TypeVar

import jax
import jax.numpy as jnp
from flax import struct
from flax.core import meta
from jaxtyping import Array, Float, Int

_ALPHA = 32  # s = α / rank, so that one learning rate suits many ranks (Hu et al., 2021).

# By the id of each sum that has been formed. It is kept here, so that no other array gets its id.
_sums: contextvars.ContextVar[dict[int, tuple[Array, "Sum"]] | None]
_sums = contextvars.ContextVar("sums", default=None)


class Sum(struct.PyTreeNode, meta.AxisMetadata[Array]):
    """As a Flax box, it passes through `jax.jit`, and `self.param` gives the sum."""

    base: Float[Array, "..."]

    def formed(self) -> Array:
        raise NotImplementedError

    def unbox(self) -> Array:
        total = self.formed()
        if (sums := _sums.get()) is not None:
            sums[id(total)] = total, self
        return total

    def replace_boxed(self, value: Any) -> NoReturn:
        raise TypeError("A module cannot change its weights as it runs.")

    def add_axis(self, index: int, params: Any) -> Self:
        return self

    def remove_axis(self, index: int, params: Any) -> Self:
        return self


class LowRankSum(Sum):
    """W + s A B. With more than two axes, W is the matrix reshaped."""

    down: Float[Array, "inputs rank"]
    up: Float[Array, "rank outputs"]

    @property
    def scale(self) -> float:
        return _ALPHA / len(self.up)

    def formed(self) -> Array:
        change = jnp.matmul(self.scale * self.down, self.up, precision="float32")
        return self.base + change.reshape(self.base.shape).astype(self.base.dtype)


class GrownTable(Sum):
    """A table with a change to its last rows, which are those of a vocabulary's new pieces."""

    change: Float[Array, "new_rows ..."]

    @property
    def old_rows(self) -> int:
        return len(self.base) - len(self.change)

    def formed(self) -> Array:
        return jnp.asarray(self.base).at[self.old_rows :].add(self.change)


Kind = TypeVar("Kind", bound=Sum)


@contextlib.contextmanager
def summed(weights: Any) -> Iterator[Any]:
    """The weights with each `Sum` as an array, whose terms are known within this context."""
    token = _sums.set({})
    try:
        yield jax.tree.map(lambda x: x.unbox() if is_sum(x) else x, weights, is_leaf=is_sum)
    finally:
        _sums.reset(token)


def terms_of(matrix: Any, kind: type[Kind]) -> Kind | None:
    """Those of which this very matrix is the sum, if it is one of this kind."""
    _, terms = (_sums.get() or {}).get(id(matrix), (None, None))
    return terms if isinstance(terms, kind) and terms.base.ndim == 2 else None


def rows_of(table: Float[Array, "rows width"], ids: Int[Array, "..."]) -> Float[Array, "... width"]:
    """table[ids]."""
    if not (grown := terms_of(table, GrownTable)):
        return jnp.asarray(table)[ids]
    new = ids - grown.old_rows
    change = jnp.asarray(grown.change)[jnp.maximum(new, 0)]
    return jnp.asarray(grown.base)[ids] + jnp.where(new[..., None] >= 0, change, 0)


def boxed(weights: Any) -> Any:
    """With the terms in place of each sum, so that they are still known within a transform.

    It is for tx's own modules. A plug-in might map a function over its weights.
    """
    return jax.tree.map(lambda x: terms_of(x, Sum) or x, weights) if _sums.get() else weights


def is_sum(x: Any) -> bool:
    return isinstance(x, Sum)
