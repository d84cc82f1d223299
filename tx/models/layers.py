"""The sublayers that own parameters. Their equations are in `tx.nn`."""

import zlib
from typing import NamedTuple

import flax.linen as linen
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from tx import nn
from tx.config import ModelConfig
from tx.nn.linear import LinearParams
from tx.nn.norms import NormParams
from tx.nn.types import DecodingState, Heads, Hidden, Mask, RowKeys, Tokens


class KeysValues(NamedTuple):
    k: Heads
    v: Heads


class Layer(linen.Module):
    """A module that knows the model's settings and the type of its matmuls."""

    config: ModelConfig
    dtype: DTypeLike

    def linear_params(self, name: str, inputs: int, outputs: int) -> LinearParams:
        def init(key: Array) -> LinearParams:
            kernel = jax.nn.initializers.xavier_uniform()(key, (inputs, outputs))
            return {"kernel": kernel, "bias": jnp.zeros(outputs)}

        return self.param(name, init)

    def norm_params(self, name: str) -> NormParams:
        width = self.config.d_model
        return self.param(name, lambda _: NormParams(scale=jnp.ones(width), bias=jnp.zeros(width)))

    def dropout(self, x: Hidden, keys: RowKeys | None, site: str) -> Hidden:
        """Dropout when there are keys, that is, in training."""
        if keys is None or self.config.dropout == 0:
            return x
        path = "/".join((*self.path, site))
        return nn.dropout(x, self.config.dropout, keys, zlib.crc32(path.encode()))


class Sublayer(Layer):
    """A function with the residual connection, the dropout and the norm around it."""

    def setup(self) -> None:
        self.norm = self.norm_params("norm")

    def sublayer_input(self, x: Hidden) -> Hidden:
        return nn.layer_norm(x, self.norm) if self.config.norm_position == "pre" else x

    def add(self, x: Hidden, update: Hidden, keys: RowKeys | None) -> Hidden:
        update = self.dropout(update, keys, "output")
        if self.config.norm_position == "pre":
            return x + update
        return nn.add_norm(x, update, self.norm)


class FeedForward(Sublayer):
    def setup(self) -> None:
        super().setup()
        self.inner = self.linear_params("inner", self.config.d_model, self.config.d_ff)
        self.outer = self.linear_params("outer", self.config.d_ff, self.config.d_model)

    def __call__(self, x: Hidden, keys: RowKeys | None = None) -> Hidden:
        update = nn.feed_forward(self.sublayer_input(x), self.inner, self.outer, self.dtype)
        return self.add(x, update, keys)


class MultiHead(Sublayer):
    """MultiHead(Q, K, V) = Concat(head₁, …, headₙ) W, headᵢ = Attention(Q Wᵢ, K Wᵢ′, V Wᵢ″)."""

    def setup(self) -> None:
        super().setup()
        d_model, width = self.config.d_model, self.config.heads * self.config.head_width
        self.query = self.linear_params("query", d_model, width)
        self.key = self.linear_params("key", d_model, width)
        self.value = self.linear_params("value", d_model, width)
        self.output = self.linear_params("output", width, d_model)

    def project(self, x: Hidden, params: LinearParams) -> Heads:
        return nn.split_heads(nn.linear(x, params, self.dtype), self.config.heads)

    def keys_values(self, x: Hidden) -> KeysValues:
        return KeysValues(self.project(x, self.key), self.project(x, self.value))

    def attend(self, x: Hidden, memory: KeysValues, mask: Mask) -> Hidden:
        heads = nn.attention(self.project(x, self.query), memory.k, memory.v, mask)
        return nn.linear(nn.merge_heads(heads), self.output, self.dtype)


class CrossAttention(MultiHead):
    def __call__(
        self, x: Hidden, memory: KeysValues, mask: Mask, keys: RowKeys | None = None
    ) -> Hidden:
        return self.add(x, self.attend(self.sublayer_input(x), memory, mask), keys)


class SelfAttention(MultiHead):
    def __call__(
        self, x: Hidden, tokens: Tokens, causal: bool, keys: RowKeys | None = None
    ) -> Hidden:
        y = self.sublayer_input(x)
        mask = nn.causal_mask(tokens) if causal else nn.segment_mask(tokens, tokens)
        return self.add(x, self.attend(y, self.keys_values(y), mask), keys)

    def init_state(self, batch: int, beam: int, length: int) -> DecodingState:
        """A cache that holds the keys and values of all of a sentence's hypotheses.

        Each hypothesis has a mask over that cache, which marks its ancestors. So reordering the
        beam moves masks, and never copies the cache.
        """
        empty = jnp.zeros((batch, self.config.heads, length * beam, self.config.head_width))
        return DecodingState(
            KeysValues(empty, empty), jnp.zeros((batch, beam, length * beam), bool)
        )

    def step(
        self, x: Float[Array, "batch beam d_model"], state: DecodingState, position: Int[Array, ""]
    ) -> tuple[Float[Array, "batch beam d_model"], DecodingState]:
        y = self.sublayer_input(x)
        beam = x.shape[1]

        def write(cache: Array, new: Heads) -> Array:
            return jax.lax.dynamic_update_slice_in_dim(
                cache, new.swapaxes(1, 2), position * beam, 2
            )

        cache = jax.tree.map(write, state.sentences, self.keys_values(y))
        own_slot = position * beam + jnp.arange(beam)
        ancestors = state.hypotheses | jax.nn.one_hot(own_slot, cache.k.shape[2], dtype=bool)
        memory = KeysValues(cache.k.swapaxes(1, 2), cache.v.swapaxes(1, 2))
        update = self.attend(y, memory, ancestors[:, None])
        return self.add(x, update, None), DecodingState(cache, ancestors)
