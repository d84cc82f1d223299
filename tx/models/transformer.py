"""The encoder-decoder Transformer of Vaswani et al. (2017), figure 1."""

from typing import Any

import flax.linen as linen
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from tx import nn
from tx.config.parts import Choice
from tx.models.attentions import BiasOf
from tx.models.cache import Cache
from tx.models.layer import Layer
from tx.models.model import AttentionMaps, Model
from tx.models.output import Output
from tx.models.positions import Positions
from tx.models.sublayers import CrossAttention, FeedForward, SelfAttention
from tx.nn.norms import NormParams
from tx.nn.types import DecodingState, Embedding, Hidden, Mask, RowKeys, Tokens


class EncoderLayer(Layer):
    attention: Choice

    def setup(self) -> None:
        self.self_attention = SelfAttention(self.config, self.execution, self.attention, False)
        self.feed_forward = FeedForward(self.config, self.execution)

    def __call__(self, x: Hidden, source: Tokens, bias: BiasOf, keys: RowKeys | None) -> Hidden:
        return self.feed_forward(self.self_attention(x, source, bias, keys), keys)


class DecoderLayer(Layer):
    attention: Choice

    def setup(self) -> None:
        causal = self.config.causal_mask
        self.self_attention = SelfAttention(self.config, self.execution, self.attention, causal)
        self.cross_attention = CrossAttention(self.config, self.execution)
        self.feed_forward = FeedForward(self.config, self.execution)

    def __call__(
        self,
        x: Hidden,
        target: Tokens,
        bias: BiasOf,
        encoded: Hidden,
        mask: Mask,
        keys: RowKeys | None,
    ) -> Hidden:
        x = self.self_attention(x, target, bias, keys)
        x = self.cross_attention(x, *self.cross_attention.keys_values(encoded), mask, keys)
        return self.feed_forward(x, keys)

    def step(
        self,
        x: Hidden,
        positions: Int[Array, " batch"],
        bias: BiasOf,
        state: DecodingState,
        memory: Cache,
        mask: Mask,
    ) -> tuple[Hidden, DecodingState]:
        x, state = self.self_attention.step(x, positions, bias, state)
        return self.feed_forward(self.cross_attention(x, *memory.read(), mask)), state


class Transformer(Model):
    def setup(self) -> None:
        super().setup()
        config, shared = self.config, (self.config, self.execution)
        wrap: Any = linen.remat if self.execution.rematerialises else lambda layer: layer
        encoder, decoder = wrap(EncoderLayer), wrap(DecoderLayer)
        self.encoder = [encoder(*shared, self.attention) for _ in range(config.encoder_layers)]
        self.decoder = [decoder(*shared, self.attention) for _ in range(config.decoder_layers)]
        self.encoder_positions = Positions(*shared, causal=False)
        self.decoder_positions = Positions(*shared, causal=config.causal_mask)
        self.embedding_output = Output(*shared, self.vocab_size)
        # Under pre-norm, nothing else normalises a stack's output.
        self.encoder_norm, self.decoder_norm = (
            self.norm_params(name) if config.norm_position == "pre" else None
            for name in ("encoder_norm", "decoder_norm")
        )

    def encode(self, source: Tokens, keys: RowKeys | None = None) -> Hidden:
        x, bias = self.encoder_positions(nn.embed(source.ids, self.embedding), source.positions)
        x = self.dropout(x, keys, "source")
        for layer in self.encoder:
            x = layer(x, source, bias, keys)
        return self._output(x, self.encoder_norm)

    def __call__(
        self, source: Tokens, target: Tokens, keys: RowKeys | None = None
    ) -> tuple[Hidden, Embedding]:
        encoded, mask = self.encode(source, keys), nn.segment_mask(target, source)
        x, bias = self.decoder_positions(nn.embed(target.ids, self.embedding), target.positions)
        x = self.dropout(x, keys, "target")
        for layer in self.decoder:
            x = layer(x, target, bias, encoded, mask, keys)
        return self.embedding_output.factors(self._output(x, self.decoder_norm), self.embedding)

    def init_state(self, source: Tokens, beam: int, room: int) -> DecodingState:
        encoded, mask = self.encode(source), source.segments[:, None, None, :] > 0
        memories = [Cache.of(*each.cross_attention.keys_values(encoded)) for each in self.decoder]
        variants = [layer.self_attention.variant for layer in self.decoder]
        return _joined(memories, mask, [v.init_state(len(mask), beam, room) for v in variants])

    def step(
        self, state: DecodingState, ids: Int[Array, "batch beam"], positions: Int[Array, " batch"]
    ) -> tuple[Float[Array, "batch beam vocabulary"], DecodingState]:
        memories, mask, caches = state.sentences
        states = state._replace(sentences=caches).parts()
        x, bias = self.decoder_positions(nn.embed(ids, self.embedding), positions[:, None])
        for i, layer in enumerate(self.decoder):
            x, states[i] = layer.step(x, positions, bias, states[i], memories[i], mask)
        logits = self.embedding_output(self._output(x, self.decoder_norm), self.embedding)
        return logits, _joined(memories, mask, states)

    def attention_weights(self, source: Tokens, target: Tokens) -> AttentionMaps:
        self(source, target)
        sublayers = {
            "encoder": [layer.self_attention for layer in self.encoder],
            "decoder": [layer.self_attention for layer in self.decoder],
            "cross": [layer.cross_attention for layer in self.decoder],
        }
        return {
            kind: jnp.stack([each.get_variable("attention", "weights") for each in stack], axis=1)
            for kind, stack in sublayers.items()
        }

    def _output(self, x: Hidden, norm: NormParams | None) -> Hidden:
        return self.normalise(x, norm) if norm else x


def _joined(memories: list[Cache], mask: Mask, layers: list[DecodingState]) -> DecodingState:
    state = DecodingState.joined(layers)
    return state._replace(sentences=(memories, mask, state.sentences))
