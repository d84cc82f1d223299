"""The Transformer's `init_state` and `step`, with no matmuls on padding or on ended hypotheses.

All but attention treats each token by itself, so it runs on packed rows. The states are those of
`incremental.py`, and the results differ only by rounding.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from tx.models import cache
from tx.models.attentions import FullAttention
from tx.models.context import Context, KeysValues
from tx.models.incremental import Start, Step
from tx.models.model import Model
from tx.models.module import Module
from tx.models.transformer import Transformer
from tx.nn.types import DecodingState, Heads, Hidden, Tokens
from tx.runtime.packing import Packing, packing


def can_pack(model: Model) -> bool:
    """A plug-in's state is its own affair, and may not bear a step that its sentence sits out."""
    return type(model) is Transformer and model.blueprint.has_built_in_layers


def init_state(
    model: Any, source: Tokens, beam_size: int, cache_length: int, tokens: int
) -> DecodingState:
    """The encoder reads all the sources as one row of `tokens`, in which they must fit."""
    packed = packing(source.segments > 0, tokens)
    numbers = jnp.broadcast_to(jnp.arange(len(source.ids))[:, None] + 1, source.ids.shape)
    row = jax.tree.map(lambda x: packed.pack(x)[None], source._replace(segments=numbers))
    start = _Start(model.decoder_positions, source, model.encode(row))
    start.packing = packed
    return start.state_of(model.decode, beam_size, cache_length)


def step(
    model: Any,
    state: DecodingState,
    ids: Int[Array, "batch beam"],
    positions: Int[Array, " batch"],
    packed: Packing,
) -> tuple[Float[Array, "rows vocabulary"], DecodingState]:
    """A hypothesis with no row writes only to a free place, so its sentence can wait a step."""
    whole = Step(model.decoder_positions, state, ids, positions)
    logits = model.embedding_output(model.decode(_Step(whole, packed)), model.embedding)
    return logits[0], whole.next_state()


def lengthened(state: DecodingState, places: int) -> DecodingState:
    """The state, with so many more free places in each cache."""
    memories, mask, caches = state.sentences
    parts = [cache.lengthened(part, places) for part in state._replace(sentences=caches).parts()]
    longer = DecodingState.joined(parts)
    return longer._replace(sentences=(memories, mask, longer.sentences))


class _Start(Start):
    packing: Packing

    def attend_to_source(self, sublayer: Module, q: Heads, keys_values: KeysValues) -> Heads:
        def unpacked(encoded: Hidden) -> tuple[Heads, Heads]:
            k, v = keys_values(encoded)
            return self.packing.unpack(k[0]), self.packing.unpack(v[0])

        return super().attend_to_source(sublayer, q, unpacked)


class _Step(Context):
    """The hypotheses stand in one row, and go back to their sentences only for attention."""

    def __init__(self, whole: Step, packed: Packing) -> None:
        tokens = (packed.pack(x)[None] for x in jnp.broadcast_arrays(*whole.tokens))
        super().__init__(Tokens(*tokens), whole.scheme)
        self.side, self._whole, self._packing = whole.side, whole, packed

    def run(self, layer: Module, x: Hidden) -> Hidden:
        return layer(x.astype(layer.dtype), self)

    def attend_to_self(self, attention: FullAttention, q: Heads, k: Heads, v: Heads) -> Heads:
        q, k, v = (self._packing.unpack(x[0]) for x in (q, k, v))
        return self._packing.pack(self._whole.attend_to_self(attention, q, k, v))[None]

    def attend_to_source(self, sublayer: Module, q: Heads, keys_values: KeysValues) -> Heads:
        heads = self._whole.attend_to_source(sublayer, self._packing.unpack(q[0]), keys_values)
        return self._packing.pack(heads)[None]
