"""The Transformer's sublayers, which own the parameters. Their equations are in `tx.nn`."""

from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from tx import nn
from tx.config.parts import Choice
from tx.models.attentions import BiasOf
from tx.models.layer import Layer
from tx.nn.feed_forward import ACTIVATIONS, GATED
from tx.nn.linear import LinearParams
from tx.nn.types import DecodingState, Heads, Hidden, Mask, RowKeys, Tokens, Weights


class Sublayer(Layer):
    """A function with the residual connection, the dropout and the norm around it."""

    def setup(self) -> None:
        self.norm = self.norm_params("norm")

    def sublayer_input(self, x: Hidden) -> Hidden:
        return self.normalise(x, self.norm) if self.config.norm_position == "pre" else x

    def add(self, x: Hidden, update: Hidden, keys: RowKeys | None) -> Hidden:
        x = x if self.config.residual else jnp.zeros_like(x)
        update = self.dropout(update, keys, "output")
        if self.config.norm_position == "pre":
            return x + update
        return nn.add_norm(x, update, self.norm, self.normalise)


class FeedForward(Sublayer):
    def setup(self) -> None:
        super().setup()
        name, d_model, d_ff = self.config.activation, self.config.d_model, self.config.d_ff
        self.inner = self.linear_params("inner", d_model, d_ff)
        self.outer = self.linear_params("outer", d_ff, d_model)
        self.gated = self.linear_params("gated", d_model, d_ff) if name in GATED else None
        self.activation = ACTIVATIONS[GATED.get(name, name)]

    def __call__(self, x: Hidden, keys: RowKeys | None = None) -> Hidden:
        y = self.sublayer_input(x)
        update = nn.feed_forward(y, self.inner, self.outer, self.dtype, self.activation, self.gated)
        return self.add(x, update, keys)


class MultiHead(Sublayer):
    """MultiHead(Q, K, V) = Concat(head₁, …, headₙ) W, headᵢ = Attention(Q Wᵢ, K Wᵢ′, V Wᵢ″)."""

    def setup(self) -> None:
        super().setup()
        config, d_k = self.config, self.config.head_width
        self.query = self.linear_params("query", config.d_model, config.heads * d_k)
        self.key = self.linear_params("key", config.d_model, config.key_heads * d_k)
        self.value = self.linear_params("value", config.d_model, config.key_heads * d_k)
        self.output = self.linear_params("output", config.heads * d_k, config.d_model)

    def project(self, x: Hidden, params: LinearParams) -> Heads:
        return nn.split_heads(nn.linear(x, params, self.dtype), self.config.head_width)

    def keys_values(self, x: Hidden) -> tuple[Heads, Heads]:
        return self.project(x, self.key), self.project(x, self.value)

    def add_heads(self, x: Hidden, heads: Heads, keys: RowKeys | None) -> Hidden:
        return self.add(x, nn.linear(nn.merge_heads(heads), self.output, self.dtype), keys)

    def record(self, weights: Callable[[], Weights]) -> None:
        """Keeps the weights when a picture is being drawn. At other times they are not built."""
        if self.is_mutable_collection("attention") and not self.is_initializing():
            self.put_variable("attention", "weights", weights())


class CrossAttention(MultiHead):
    def __call__(
        self, x: Hidden, k: Heads, v: Heads, mask: Mask, keys: RowKeys | None = None
    ) -> Hidden:
        q, scale = self.project(self.sublayer_input(x), self.query), self.config.score_scale
        self.record(lambda: nn.attention_weights(q, k, mask, scale=scale))
        attention = nn.fused_attention if self.execution.fuses_attention else nn.attention
        return self.add_heads(x, attention(q, k, v, mask, scale=scale), keys)


class SelfAttention(MultiHead):
    attention: Choice
    causal: bool

    def setup(self) -> None:
        super().setup()
        self.variant = self.attention(self.config, self.execution)

    def __call__(self, x: Hidden, tokens: Tokens, bias: BiasOf, keys: RowKeys | None) -> Hidden:
        (q, k, v), variant = self.projections(x, tokens.positions), self.variant
        self.record(lambda: variant.weights(q, k, variant.whole_view(tokens, self.causal, bias)))
        return self.add_heads(x, variant(q, k, v, tokens, self.causal, bias), keys)

    def step(
        self,
        x: Float[Array, "batch beam d_model"],
        positions: Int[Array, " batch"],
        bias: BiasOf,
        state: DecodingState,
    ) -> tuple[Float[Array, "batch beam d_model"], DecodingState]:
        q, k, v = self.projections(x, positions[:, None])
        heads, state = self.variant.step(q, k, v, positions, state, bias)
        return self.add_heads(x, heads, None), state

    def projections(
        self, x: Hidden, positions: Int[Array, "batch #length"]
    ) -> tuple[Heads, Heads, Heads]:
        y = self.sublayer_input(x)
        q, (k, v) = self.project(y, self.query), self.keys_values(y)
        if self.config.positions == "rotary":
            q, k = nn.rotate(q, positions), nn.rotate(k, positions)
        return q, k, v
