"""The sublayers that own parameters. Their equations are in `tx.nn`."""

import zlib
from typing import NamedTuple

import flax.linen as linen
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from tx import nn
from tx.config import ModelConfig
from tx.nn.linear import LinearParams
from tx.nn.norms import NormParams
from tx.nn.types import DecodingState, Heads, Hidden, Mask, RowKeys, Tokens


class KeysValues(NamedTuple):
    k: Heads
    v: Heads


class Cache(NamedTuple):
    """Keys and values that are read at every step, laid out as their matmuls want them."""

    k: Float[Array, "batch heads d_k length"]
    v: Float[Array, "batch heads length d_k"]

    @classmethod
    def of(cls, memory: KeysValues) -> "Cache":
        return cls(memory.k.transpose(0, 2, 3, 1), memory.v.swapaxes(1, 2))

    def read(self) -> KeysValues:
        return KeysValues(self.k.transpose(0, 3, 1, 2), self.v.swapaxes(1, 2))


class Execution(NamedTuple):
    """How a model is computed. Apart from rounding, this changes no result."""

    dtype: DTypeLike = jnp.float32  # Of the matmuls' inputs.
    fuses_attention: bool = False
    rematerialises: bool = False


class Layer(linen.Module):
    """A module that knows the model's settings, and how it is to be computed."""

    config: ModelConfig
    execution: Execution

    @property
    def dtype(self) -> DTypeLike:
        return self.execution.dtype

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
        attention = nn.fused_attention if self.execution.fuses_attention else nn.attention
        q = self.project(x, self.query)
        if self.is_mutable_collection("attention") and not self.is_initializing():
            self.put_variable("attention", "weights", nn.attention_weights(q, memory.k, mask))
        heads = attention(q, memory.k, memory.v, mask)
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

    def init_state(self, batch: int, beam: int, room: int) -> DecodingState:
        """One cache for the keys and values of `room` tokens from all of a sentence's hypotheses.

        Each hypothesis has a mask over that cache, which marks its ancestors. So reordering the
        beam moves masks and never copies the cache, and a shared prefix is held once.
        """
        empty = jnp.zeros((batch, room, self.config.heads, self.config.head_width))
        ancestors = jnp.zeros((batch, beam, room), bool)
        return DecodingState(Cache.of(KeysValues(empty, empty)), ancestors, jnp.zeros(batch, bool))

    def step(
        self, x: Float[Array, "batch beam d_model"], state: DecodingState
    ) -> tuple[Float[Array, "batch beam d_model"], DecodingState]:
        y = self.sublayer_input(x)
        batch, beam, room = state.hypotheses.shape
        # The new tokens take places that are no hypothesis's ancestor, or no longer.
        is_free = ~state.hypotheses.any(axis=1)
        rows, places = jnp.arange(batch)[:, None], jax.lax.top_k(is_free.astype("f"), beam)[1]
        old, new = state.sentences, self.keys_values(y)
        cache = Cache(old.k.at[rows, :, :, places].set(new.k), old.v.at[rows, :, places].set(new.v))
        ancestors = state.hypotheses | jax.nn.one_hot(places, room, dtype=bool)
        update = self.attend(y, cache.read(), ancestors[:, None])
        return self.add(x, update, None), DecodingState(
            cache, ancestors, is_free.sum(axis=1) < beam
        )
