"""The recurrent baseline: a bidirectional encoder, and the decoder of Luong et al. (2015)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from tx import nn
from tx.models.model import AttentionMaps, Model
from tx.nn.linear import LinearParams
from tx.nn.recurrent import LstmState
from tx.nn.types import DecodingState, Embedding, Hidden, Seeds, Tokens


class Memory(NamedTuple):
    keys: Float[Array, "batch source d_ff"]
    values: Float[Array, "batch source d_ff"]


class Carry(NamedTuple):
    layers: list[LstmState]
    output: Float[Array, "batch beam d_model"]  # Input feeding: the next step reads it.


class Lstm(Model):
    """States are `d_ff` wide; in the encoder, each direction has half of that."""

    def setup(self) -> None:
        super().setup()
        config = self.config
        d_model, width = config.d_model, config.d_ff
        self.encoder = [
            [
                self._cell_params(f"encoder_{i}_{way}", width if i else d_model, width // 2)
                for way in ("forward", "backward")
            ]
            for i in range(config.encoder_layers)
        ]
        self.decoder = [
            self._cell_params(f"decoder_{i}", width if i else 2 * d_model, width)
            for i in range(config.decoder_layers)
        ]
        self.bridge = self.linear_params("decoder_bridge", width, width)
        self.key = self.linear_params("decoder_key", width, width)
        self.output = self.linear_params("decoder_output", 2 * width, d_model)
        self.decoder_norm = self.part("norm")  # A tanh alone would bound the tied logits.

    def encode(self, source: Tokens, seeds: Seeds | None = None) -> Hidden:
        x = self.dropout(nn.embed(source.ids, self.embedding), seeds, "source")
        for i, (forward, backward) in enumerate(self.encoder):
            forwards = nn.lstm(x, source, forward, self.dtype)
            backwards = nn.lstm(x, source, backward, self.dtype, reverse=True)
            x = self.dropout(jnp.concatenate([forwards, backwards], axis=-1), seeds, f"encoder_{i}")
        return x

    def __call__(
        self, source: Tokens, target: Tokens, seeds: Seeds | None = None
    ) -> tuple[Hidden, Embedding]:
        x, _ = self._teacher_forced(source, target, seeds)
        return self.decoder_norm(self.dropout(x, seeds, "output")), self.embedding

    def init_state(self, source: Tokens, beam_size: int, cache_length: int) -> DecodingState:
        memory, mask = self._memory(source, None), source.segments[:, None, :] > 0
        first = self._first(self._bridged(memory, mask.repeat(beam_size, axis=1)))
        return DecodingState((memory, mask), first, jnp.zeros(len(mask), bool))

    def step(
        self, state: DecodingState, ids: Int[Array, "batch beam"], positions: Int[Array, " batch"]
    ) -> tuple[Float[Array, "batch beam vocabulary"], DecodingState]:
        x, keeps = nn.embed(ids, self.embedding), [1.0] * len(self.decoder)
        memory, mask = state.sentences
        carry, _ = self._advance(state.hypotheses, x, memory, mask, keeps)
        logits = nn.output_logits(self.decoder_norm(carry.output), self.embedding)
        return logits, state._replace(hypotheses=carry)

    def attention_weights(self, source: Tokens, target: Tokens) -> AttentionMaps:
        return {"cross": self._teacher_forced(source, target, None)[1][:, None, None]}

    def _teacher_forced(
        self, source: Tokens, target: Tokens, seeds: Seeds | None
    ) -> tuple[Hidden, Float[Array, "batch target source"]]:
        memory, mask = self._memory(source, seeds), nn.segment_mask(target, source)[:, 0]
        x = self.dropout(nn.embed(target.ids, self.embedding), seeds, "target")
        bridged = self._bridged(memory, mask)
        ones = jnp.ones_like(bridged)
        keeps = [self.dropout(ones, seeds, f"decoder_{i}") for i in range(len(self.decoder))]

        def advance(carry: Carry, inputs: Any) -> tuple[Carry, Any]:
            x, bridged, is_first, mask, keeps = inputs
            carry = jax.tree.map(lambda *a: jnp.where(is_first, *a), self._first(bridged), carry)
            carry, weights = self._advance(carry, x, memory, mask, keeps)
            return carry, (carry.output[:, 0], weights[:, 0])

        inputs = x, bridged, (target.positions == 0)[..., None], mask, keeps
        by_position = jax.tree.map(lambda a: a.swapaxes(0, 1)[:, :, None], inputs)
        _, (x, weights) = jax.lax.scan(advance, self._first(bridged[:, :1]), by_position)
        return x.swapaxes(0, 1), weights.swapaxes(0, 1)

    def _advance(
        self,
        carry: Carry,
        x: Float[Array, "batch beam d_model"],
        memory: Memory,
        mask: Bool[Array, "batch #beam source"],
        keeps: list[Any],  # What dropout multiplies each layer's output by.
    ) -> tuple[Carry, Float[Array, "batch beam source"]]:
        """h = LSTM([x; last output]), a = softmax(h Kᵀ / √d), output = tanh([h; a V] W + b)."""
        x, layers = jnp.concatenate([x, carry.output], axis=-1), []
        for params, (h, c), keep in zip(self.decoder, carry.layers, keeps, strict=True):
            layers.append(nn.lstm_cell(nn.linear(jnp.concatenate([x, h], axis=-1), params), c))
            x = layers[-1].h * keep
        weights = nn.attention_weights(x[:, :, None], memory.keys[:, :, None], mask[:, None])
        context = nn.weighted_values(weights, memory.values[:, :, None])[:, :, 0]
        output = jnp.tanh(nn.linear(jnp.concatenate([x, context], axis=-1), self.output))
        return Carry(layers, output), weights[:, 0]

    def _memory(self, source: Tokens, seeds: Seeds | None) -> Memory:
        encoded = self.encode(source, seeds)
        return Memory(nn.linear(encoded, self.key, self.dtype), encoded)

    def _bridged(self, memory: Memory, mask: Bool[Array, "batch n source"]) -> Array:
        """The decoder's first h: tanh(m W + b), where m is the mean of its source's states."""
        mean = (mask / jnp.maximum(mask.sum(axis=-1, keepdims=True), 1)) @ memory.values
        return jnp.tanh(nn.linear(mean, self.bridge, self.dtype))

    def _first(self, h: Float[Array, "batch beam d_ff"]) -> Carry:
        layers = [LstmState(h, jnp.zeros_like(h))] * len(self.decoder)
        return Carry(layers, jnp.zeros((*h.shape[:2], self.config.d_model)))

    def _cell_params(self, name: str, inputs: int, width: int) -> LinearParams:
        def init(key: Array) -> LinearParams:
            kernel = jax.nn.initializers.xavier_uniform()(key, (inputs + width, 4 * width))
            # The forget gate starts open (Jozefowicz et al., 2015).
            return {"kernel": kernel, "bias": jnp.zeros(4 * width).at[width : 2 * width].set(1)}

        return self.param(name, init)
