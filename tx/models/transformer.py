"""The encoder-decoder Transformer of Vaswani et al. (2017), figure 1."""

from typing import Any

import flax.linen as linen
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from tx import nn
from tx.models.layers import Cache, CrossAttention, FeedForward, Layer, SelfAttention
from tx.nn.types import DecodingState, Embedding, Hidden, Mask, RowKeys, Tokens, Weights


class EncoderLayer(Layer):
    def setup(self) -> None:
        self.self_attention = SelfAttention(self.config, self.execution)
        self.feed_forward = FeedForward(self.config, self.execution)

    def __call__(self, x: Hidden, source: Tokens, keys: RowKeys | None) -> Hidden:
        x = self.self_attention(x, source, causal=False, keys=keys)
        return self.feed_forward(x, keys)


class DecoderLayer(Layer):
    def setup(self) -> None:
        self.self_attention = SelfAttention(self.config, self.execution)
        self.cross_attention = CrossAttention(self.config, self.execution)
        self.feed_forward = FeedForward(self.config, self.execution)

    def __call__(
        self, x: Hidden, target: Tokens, encoded: Hidden, mask: Mask, keys: RowKeys | None
    ) -> Hidden:
        x = self.self_attention(x, target, causal=True, keys=keys)
        x = self.cross_attention(x, self.cross_attention.keys_values(encoded), mask, keys)
        return self.feed_forward(x, keys)

    def step(
        self, x: Hidden, state: DecodingState, memory: Cache, mask: Mask
    ) -> tuple[Hidden, DecodingState]:
        x, state = self.self_attention.step(x, state)
        return self.feed_forward(self.cross_attention(x, memory.read(), mask)), state


class Transformer(Layer):
    """One embedding matrix serves the source, the target and the output."""

    vocab_size: int

    def setup(self) -> None:
        config = self.config
        normal = jax.nn.initializers.normal(config.d_model**-0.5)
        self.embedding = self.param("embedding", normal, (self.vocab_size, config.d_model))
        wrap: Any = linen.remat if self.execution.rematerialises else lambda layer: layer
        encoder, decoder = wrap(EncoderLayer), wrap(DecoderLayer)
        self.encoder = [encoder(config, self.execution) for _ in range(config.encoder_layers)]
        self.decoder = [decoder(config, self.execution) for _ in range(config.decoder_layers)]
        # Under pre-norm, nothing else normalises a stack's output.
        self.encoder_norm, self.decoder_norm = (
            self.norm_params(name) if config.norm_position == "pre" else None
            for name in ("encoder_norm", "decoder_norm")
        )

    def encode(self, source: Tokens, keys: RowKeys | None = None) -> Hidden:
        x = self.dropout(nn.embed(source.ids, source.positions, self.embedding), keys, "source")
        for layer in self.encoder:
            x = layer(x, source, keys)
        return nn.layer_norm(x, self.encoder_norm) if self.encoder_norm else x

    def __call__(
        self, source: Tokens, target: Tokens, keys: RowKeys | None = None
    ) -> tuple[Hidden, Embedding]:
        """The teacher-forced pass, up to the two factors of the logits: see `nn.output_loss`."""
        encoded, mask = self.encode(source, keys), nn.segment_mask(target, source)
        x = self.dropout(nn.embed(target.ids, target.positions, self.embedding), keys, "target")
        for layer in self.decoder:
            x = layer(x, target, encoded, mask, keys)
        return nn.layer_norm(x, self.decoder_norm) if self.decoder_norm else x, self.embedding

    def attention_weights(self, source: Tokens, target: Tokens) -> dict[str, Weights]:
        """Each kind of attention's weights. The collection "attention" must be mutable."""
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

    def init_state(self, source: Tokens, beam: int, room: int) -> DecodingState:
        """The state before the first step, for one sentence a row.

        It has room for `room` tokens of a sentence's hypotheses, where a shared prefix counts once.
        """
        encoded, mask = self.encode(source), source.segments[:, None, None, :] > 0
        memories = [Cache.of(layer.cross_attention.keys_values(encoded)) for layer in self.decoder]
        states = [layer.self_attention.init_state(len(mask), beam, room) for layer in self.decoder]
        return _joined(memories, mask, states)

    def step(
        self, state: DecodingState, ids: Int[Array, "batch beam"], positions: Int[Array, " batch"]
    ) -> tuple[Float[Array, "batch beam vocabulary"], DecodingState]:
        """The logits of the token that follows `ids`. The beam takes the place of the length."""
        (memories, mask, caches), hypotheses, overflowed = state
        states = [DecodingState(*own, overflowed) for own in zip(caches, hypotheses, strict=True)]
        x = nn.embed(ids, positions[:, None], self.embedding)
        for i, layer in enumerate(self.decoder):
            x, states[i] = layer.step(x, states[i], memories[i], mask)
        x = nn.layer_norm(x, self.decoder_norm) if self.decoder_norm else x
        return nn.output_logits(x, self.embedding, self.dtype), _joined(memories, mask, states)


def _joined(memories: list[Cache], mask: Mask, layers: list[DecodingState]) -> DecodingState:
    caches, hypotheses, overflowed = zip(*layers, strict=True)
    return DecodingState((memories, mask, caches), hypotheses, jnp.stack(overflowed).any(axis=0))
