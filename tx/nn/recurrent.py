"""The long short-term memory (Hochreiter and Schmidhuber, 1997), for the baseline."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from tx.nn.linear import LinearParams, matmul
from tx.nn.types import Tokens


class LstmState(NamedTuple):
    h: Float[Array, "... width"]
    c: Float[Array, "... width"]


def lstm_cell(gates: Float[Array, "... 4*width"], c: Float[Array, "... width"]) -> LstmState:
    """c′ = σ(f) c + σ(i) tanh(g) and h′ = σ(o) tanh(c′), given [i f g o] = x W + h U + b."""
    i, f, g, o = jnp.split(gates, 4, axis=-1)
    c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
    return LstmState(jax.nn.sigmoid(o) * jnp.tanh(c), c)


def lstm(
    x: Float[Array, "batch length inputs"],
    tokens: Tokens,
    params: LinearParams,
    dtype: DTypeLike = jnp.float32,
    *,
    reverse: bool = False,
) -> Float[Array, "batch length width"]:
    """h at each position. Every sentence of a row starts from a state of zeros."""
    w, u = jnp.split(params["kernel"], [x.shape[-1]])
    goes_on = tokens.segments == jnp.roll(tokens.segments, -1 if reverse else 1, axis=1)

    def advance(state: LstmState, inputs: Any) -> tuple[LstmState, Array]:
        from_x, goes_on = inputs
        h, c = (part * goes_on[:, None] for part in state)
        state = lstm_cell(from_x + matmul(h, u), c)
        return state, state.h

    zeros = jnp.zeros((len(x), len(u)))
    inputs = matmul(x.swapaxes(0, 1), w, dtype) + params["bias"], goes_on.T
    return jax.lax.scan(advance, LstmState(zeros, zeros), inputs, reverse=reverse)[1].swapaxes(0, 1)
