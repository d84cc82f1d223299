"""Models with one vocabulary that predict together, by the mean of their probabilities."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from tx import nn
from tx.models import packed
from tx.models.linen_dropout import linen_dropout
from tx.models.model import Model
from tx.nn.types import Batch, DecodingState, Params, Tokens
from tx.runtime.packing import Packing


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
    def init_state(
        self, source: Tokens, beam_size: int, cache_length: int, tokens: int | None = None
    ) -> DecodingState:
        """With `tokens`, the encoder reads the sources as one row of that length."""
        sizes = source, beam_size, cache_length
        return DecodingState.joined(
            [
                packed.init_state(each, *sizes, tokens) if tokens else each.init_state(*sizes)
                for each in self.members
            ]
        )

    @linen_dropout(None)
    def step(
        self,
        state: DecodingState,
        ids: Int[Array, "batch beam"],
        positions: Int[Array, " batch"],
        packing: Packing | None = None,
    ) -> tuple[Float[Array, "*rows vocabulary"], DecodingState]:
        """With a `packing`, only the hypotheses in it are computed, and have logits."""
        steps = [
            packed.step(each, *inputs, packing) if packing else each.step(*inputs)
            for each, part in zip(self.members, state.parts(), strict=True)
            for inputs in [(part, ids, positions)]
        ]
        logits, states = zip(*steps, strict=True)
        return _mean(logits), DecodingState.joined(states)


def with_longer_caches(state: DecodingState, places: int) -> DecodingState:
    """The state of an ensemble whose members all `packed.can_pack`, with more free places."""
    return DecodingState.joined([packed.lengthened(part, places) for part in state.parts()])


def _mean(logits: Sequence[Float[Array, "... vocabulary"]]) -> Float[Array, "... vocabulary"]:
    if len(logits) == 1:
        return logits[0]
    # Pair by pair, because on a CPU a sum over the first axis of a stack is five times as slow.
    return functools.reduce(jnp.logaddexp, map(jax.nn.log_softmax, logits)) - math.log(len(logits))
