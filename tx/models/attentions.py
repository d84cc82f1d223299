"""The values of `model.attention`: what self-attention does between its projections."""

from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array, Int

from tx import nn
from tx.models.cache import empty_tree, grown
from tx.models.layer import Layer
from tx.nn.types import Bias, DecodingState, Distances, Heads, Mask, Tokens, View, Weights

BiasOf = Callable[[Distances], Bias] | None  # What relative positions add to the scores.


class FullAttention(Layer):
    """The paper's attention, and the base of every other.

    Training, decoding and pictures all follow from `weights`. A variant that must not build those
    also has its own `__call__` and, if it keeps no cache, its own `init_state` and `step`.
    """

    def weights(self, q: Heads, k: Heads, view: View) -> Weights:
        """How much each query takes of each value."""
        return nn.attention_weights(q, k, view.mask, scale=view.scale, bias=view.bias)

    def __call__(
        self, q: Heads, k: Heads, v: Heads, tokens: Tokens, causal: bool, bias: BiasOf
    ) -> Heads:
        """Attention over whole rows, which may hold several sentences."""
        view = self.whole_view(tokens, causal, bias)
        if self.execution.fuses_attention and type(self) is FullAttention and not bias:
            return nn.fused_attention(q, k, v, view.mask, scale=view.scale)
        return nn.weighted_values(self.weights(q, k, view), v)

    def init_state(self, batch: int, beam: int, room: int) -> DecodingState:
        return empty_tree(batch, beam, room, self.config.key_heads, self.config.head_width)

    def step(
        self,
        q: Heads,
        k: Heads,
        v: Heads,
        positions: Int[Array, " batch"],
        state: DecodingState,
        bias: BiasOf,
    ) -> tuple[Heads, DecodingState]:
        """Attention for one more token of each hypothesis. The beam takes the length's place."""
        tree, ancestors, _ = state = grown(state.sentences, state.hypotheses, k, v, positions)
        apart = nn.distances(positions[:, None], tree.positions)
        k, v = tree.cache.read()
        weights = self.weights(q, k, self._view(ancestors[:, None], apart, bias))
        return nn.weighted_values(weights, v), state

    def whole_view(self, tokens: Tokens, causal: bool, bias: BiasOf) -> View:
        mask = (nn.causal_mask if causal else nn.segment_mask)(tokens, tokens)
        return self._view(mask, nn.distances(tokens.positions, tokens.positions), bias)

    def _view(self, mask: Mask, apart: Distances, bias: BiasOf) -> View:
        return View(mask, apart, self.config.score_scale, bias(apart) if bias else None)


class LocalAttention(FullAttention):
    """Only tokens within `model.window` are seen, and only those stay in the cache."""

    def weights(self, q: Heads, k: Heads, view: View) -> Weights:
        is_near = abs(view.distances) <= self.config.window
        return super().weights(q, k, view._replace(mask=view.mask & is_near))

    def __call__(
        self, q: Heads, k: Heads, v: Heads, tokens: Tokens, causal: bool, bias: BiasOf
    ) -> Heads:
        window, scale = self.config.window, self.config.score_scale
        return nn.local_attention(q, k, v, tokens, window, causal=causal, scale=scale, bias=bias)

    def init_state(self, batch: int, beam: int, room: int) -> DecodingState:
        return super().init_state(batch, beam, min(room, (self.config.window + 1) * beam))

    def step(
        self,
        q: Heads,
        k: Heads,
        v: Heads,
        positions: Int[Array, " batch"],
        state: DecodingState,
        bias: BiasOf,
    ) -> tuple[Heads, DecodingState]:
        is_near = state.sentences.positions >= positions[:, None] - self.config.window
        state = state._replace(hypotheses=state.hypotheses & is_near[:, None])
        return super().step(q, k, v, positions, state, bias)


class LinearAttention(FullAttention):
    """A hypothesis keeps one running sum, whatever its length."""

    def weights(self, q: Heads, k: Heads, view: View) -> Weights:
        return nn.linear_weights(q, k, view.mask)

    def __call__(
        self, q: Heads, k: Heads, v: Heads, tokens: Tokens, causal: bool, bias: BiasOf
    ) -> Heads:
        return nn.linear_attention(q, k, v, tokens, causal=causal)

    def init_state(self, batch: int, beam: int, room: int) -> DecodingState:
        d_k = self.config.head_width
        sums = jnp.zeros((batch, beam, self.config.key_heads, d_k, d_k + 1))
        return DecodingState((), sums, jnp.zeros(batch, bool))

    def step(
        self,
        q: Heads,
        k: Heads,
        v: Heads,
        positions: Int[Array, " batch"],
        state: DecodingState,
        bias: BiasOf,
    ) -> tuple[Heads, DecodingState]:
        heads, sums = nn.linear_step(q, k, v, state.hypotheses)
        return heads, state._replace(hypotheses=sums)
