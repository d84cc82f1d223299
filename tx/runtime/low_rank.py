"""A matrix W + s A B that is multiplied without being formed: x W + s (x A) B.

A model is given the sum, as an ordinary array, and may do anything with it. But the product behind
tx's projections knows that array, and takes its terms instead. Where nothing else reads the sum,
the compiler drops it, so a step holds neither a second W nor a gradient of that size.
"""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
from flax import struct
from flax.core import meta
from jaxtyping import Array, Float

_ALPHA = 32  # s = α / rank, so that one learning rate suits many ranks (Hu et al., 2021).

# By the id of each sum that has been formed. It is kept here, so that no other array gets its id.
_sums: contextvars.ContextVar[dict[int, tuple[Array, "LowRankSum"]] | None]
_sums = contextvars.ContextVar("sums", default=None)


class LowRankSum(struct.PyTreeNode, meta.AxisMetadata[Array]):
    """W + s A B. As a Flax box, it passes through `jax.jit`, and `self.param` gives the sum."""

    base: Float[Array, "..."]  # With more than two axes, it is the matrix reshaped.
    down: Float[Array, "inputs rank"]
    up: Float[Array, "rank outputs"]

    @property
    def scale(self) -> float:
        return _ALPHA / len(self.up)

    def unbox(self) -> Array:
        change = jnp.matmul(self.scale * self.down, self.up, precision="float32")
        total = self.base + change.reshape(self.base.shape).astype(self.base.dtype)
        if (sums := _sums.get()) is not None:
            sums[id(total)] = total, self
        return total

    def replace_boxed(self, value: Any) -> NoReturn:
        raise TypeError("A module cannot change its weights as it runs.")

    def add_axis(self, index: int, params: Any) -> "LowRankSum":
        return self

    def remove_axis(self, index: int, params: Any) -> "LowRankSum":
        return self


@contextlib.contextmanager
def summed(weights: Any) -> Iterator[Any]:
    """The weights with each `LowRankSum` as an array, whose terms are known within this context."""
    token = _sums.set({})
    try:
        yield jax.tree.map(lambda x: x.unbox() if is_sum(x) else x, weights, is_leaf=is_sum)
    finally:
        _sums.reset(token)


def terms_of(matrix: Any) -> LowRankSum | None:
    """Those of which this very matrix is the sum, if it is one."""
    _, terms = (_sums.get() or {}).get(id(matrix), (None, None))
    return terms if terms and terms.base.ndim == 2 else None


def boxed(weights: Any) -> Any:
    """With the terms in place of each sum, so that they are still known within a transform.

    It is for tx's own modules. A plug-in might map a function over its weights.
    """
    return jax.tree.map(lambda x: terms_of(x) or x, weights) if _sums.get() else weights


def is_sum(x: Any) -> bool:
    return isinstance(x, LowRankSum)
