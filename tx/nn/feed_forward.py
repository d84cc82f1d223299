"""The position-wise feed-forward network (section 3.3)."""

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from tx.nn.linear import LinearParams, linear
from tx.nn.types import Hidden


def feed_forward(
    x: Hidden, inner: LinearParams, outer: LinearParams, dtype: DTypeLike = jnp.float32
) -> Hidden:
    """FFN(x) = ReLU(x W₁ + b₁) W₂ + b₂."""
    return linear(jax.nn.relu(linear(x, inner, dtype)), outer, dtype)
