"""Models with one vocabulary that predict together, by the mean of their probabilities."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from tx import nn
from tx.models.linen_dropout import linen_dropout
from tx.models.model import Model
from tx.nn.types import Batch, DecodingState, Params, Tokens


class Ensemble(NamedTuple):
    """Models that are bound to their weights. With one member, it computes just what that does."""

    members: list[Model]

    @classmethod
    def bound(cls, models: Sequence[Model], params: Sequence[Params]) -> "Ensemble":
        return cls([model.bind({"params": p}) for model, p in zip(models, params, strict=True)])

    @linen_dropout(None)
    def logits(self, batch: Batch) -> Float[Array, "batch length vocabulary"]:
        source, target = batch.source, batch.target
        return _mean([nn.output_logits(*each(source, target), each.dtype) for each in self.members])

    @linen_dropout(None)
    def init_state(self, source: Tokens, beam_size: int, cache_length: int) -> DecodingState:
        return DecodingState.joined(
            [each.init_state(source, beam_size, cache_length) for each in self.members]
        )

    @linen_dropout(None)
    def step(
        self, state: DecodingState, ids: Int[Array, "batch beam"], positions: Int[Array, " batch"]
    ) -> tuple[Float[Array, "batch beam vocabulary"], DecodingState]:
        own = zip(self.members, state.parts(), strict=True)
        logits, states = zip(*(each.step(part, ids, positions) for each, part in own), strict=True)
        return _mean(logits), DecodingState.joined(states)


def _mean(logits: Sequence[Float[Array, "... vocabulary"]]) -> Float[Array, "... vocabulary"]:
    if len(logits) == 1:
        return logits[0]
    # Pair by pair, because on a CPU a sum over the first axis of a stack is five times as slow.
    return functools.reduce(jnp.logaddexp, map(jax.nn.log_softmax, logits)) - math.log(len(logits))
