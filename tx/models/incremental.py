"""The contexts in which the decoder reads one token at a time, and keeps the rest in caches.

The state has an entry for each attention that the decoder calls, in the order of the calls. So
layers can be wired in any way, and need no code of their own for decoding.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array, Int

from tx import nn
from tx.models.attentions import FullAttention
from tx.models.cache import Cache, in_type
from tx.models.context import Context, KeysValues
from tx.models.module import Module
from tx.models.positions import Positions
from tx.nn.types import DecodingState, Heads, Hidden, Mask, Tokens


class _OneToken(Context):
    def __init__(
        self, scheme: Positions, ids: Int[Array, "batch beam"], positions: Int[Array, " batch"]
    ) -> None:
        super().__init__(Tokens(ids, jnp.ones_like(ids), positions[:, None]), scheme)
        self.side = "target"
        self._states: list[DecodingState] = []  # Of self-attention.

    def run(self, layer: Module, x: Hidden) -> Hidden:
        return layer(x.astype(layer.dtype), self)

    def _joined(self, memories: list[Cache], mask: Mask) -> DecodingState:
        nothing = DecodingState((), (), jnp.zeros(len(mask), bool))  # There may be no attention.
        state = DecodingState.joined(self._states or [nothing])
        return state._replace(sentences=(memories, mask, state.sentences))


class Start(_OneToken):
    """A dry run of the decoder, which finds the caches that it needs. Its output is not used."""

    def __init__(self, scheme: Positions, source: Tokens, encoded: Hidden) -> None:
        zeros = jnp.zeros(len(source.ids), jnp.int32)
        super().__init__(scheme, zeros[:, None], zeros)
        self._encoded: Hidden = encoded
        self._mask = source.segments[:, None, None, :] > 0
        self._memories: list[Cache] = []  # Of cross-attention: projected once, for the whole beam.

    def state_of(
        self, decode: Callable[[Context], Hidden], beam_size: int, cache_length: int
    ) -> DecodingState:
        self._sizes = len(self._mask), beam_size, cache_length
        decode(self)
        return self._joined(self._memories, self._mask)

    def attend_to_self(self, attention: FullAttention, q: Heads, k: Heads, v: Heads) -> Heads:
        self._states.append(in_type(attention.init_state(*self._sizes), v.dtype))
        return q

    def attend_to_source(self, sublayer: Module, q: Heads, keys_values: KeysValues) -> Heads:
        self._memories.append(Cache.of(*keys_values(self._encoded.astype(q.dtype))))
        return q


class Step(_OneToken):
    """One more token of each hypothesis. The beam takes the place of the length."""

    def __init__(
        self,
        scheme: Positions,
        state: DecodingState,
        ids: Int[Array, "batch beam"],
        positions: Int[Array, " batch"],
    ) -> None:
        super().__init__(scheme, ids, positions)
        self._memories, self._mask, caches = state.sentences
        self._next_cache = iter(state._replace(sentences=caches).parts())
        self._next_memory = iter(self._memories)

    def attend_to_self(self, attention: FullAttention, q: Heads, k: Heads, v: Heads) -> Heads:
        positions, bias = self.tokens.positions, self.scheme.bias_function()
        q, k = self.scheme.rotate(q, k, positions)
        heads, state = attention.step(q, k, v, positions[:, 0], next(self._next_cache), bias)
        self._states.append(state)
        return heads

    def attend_to_source(self, sublayer: Module, q: Heads, keys_values: KeysValues) -> Heads:
        k, v = next(self._next_memory).read()
        return nn.attention(q, k, v, self._mask, scale=sublayer.config.score_scale)

    def next_state(self) -> DecodingState:
        return self._joined(self._memories, self._mask)
