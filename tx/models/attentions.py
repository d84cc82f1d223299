"""The values of `model.attention`: what self-attention does between its projections."""

from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array, Int

from tx import nn
from tx.errors import UserError
from tx.models.cache import empty_tree, with_new_tokens
from tx.models.module import Blueprint, Module
from tx.nn.types import Bias, DecodingState, Distances, Heads, Mask, Tokens, View, Weights
from tx.runtime.fused_attention import fused_attention, suits_kernel

BiasFunction = Callable[[Distances], Bias] | None  # What relative positions add to the scores.


def full_attention(blueprint: Blueprint, q: Heads, k: Heads, v: Heads, mask: Mask) -> Heads:
    """`nn.attention` over whole rows, by a fused kernel where the device has one."""
    scale = blueprint.config.score_scale
    if blueprint.fuses_attention and suits_kernel(q, k):
        return fused_attention(q, k, v, mask, scale)
    return nn.attention(q, k, v, mask, scale=scale)


class FullAttention(Module):
    """The paper's self-attention between its projections, and the base of an `attention` plug-in.

    Override `weights`: training, decoding and pictures all follow from it. A variant that must not
    build the weights also has its own `__call__`, and perhaps its own `init_state` and `step`.

    Example:
        >>> class Sharper(tx.FullAttention):
        ...     gain: float = 2.0
        ...
        ...     def weights(self, q, k, view):
        ...         return super().weights(self.gain * q, k, view)
        >>> tx.register("attention", "sharper", Sharper)
    """

    def weights(self, q: Heads, k: Heads, view: View) -> Weights:
        """Returns how much each query takes of each value: [batch, heads, queries, keys].

        Args:
            q: [batch, queries, heads, d_k].
            k: [batch, keys, kv_heads, d_k]. In decoding they are a cache, in no particular order.
            view: Which keys each query may see, and how far away they are.
        """
        return nn.attention_weights(q, k, view.mask, scale=view.scale, bias=view.bias)

    def __call__(
        self, q: Heads, k: Heads, v: Heads, tokens: Tokens, causal: bool, bias: BiasFunction
    ) -> Heads:
        """Returns the heads for whole rows, which may hold several sentences."""
        view = self.whole_view(tokens, causal, bias)
        if type(self) is FullAttention and not bias:
            return full_attention(self.blueprint, q, k, v, view.mask)
        return nn.weighted_values(self.weights(q, k, view), v)

    def init_state(self, batch: int, beam_size: int, cache_length: int) -> DecodingState:
        """Returns an empty cache, with space for `cache_length` tokens of each sentence."""
        return empty_tree(
            batch, beam_size, cache_length, self.config.key_heads, self.config.head_width
        )

    def step(
        self,
        q: Heads,
        k: Heads,
        v: Heads,
        positions: Int[Array, " batch"],
        state: DecodingState,
        bias: BiasFunction,
    ) -> tuple[Heads, DecodingState]:
        """Returns the heads for one more token of each hypothesis, and the new state."""
        tree, ancestors, _ = state = with_new_tokens(
            state.sentences, state.hypotheses, k, v, positions
        )
        distances = nn.distances(positions[:, None], tree.positions)
        k, v = tree.cache.read()
        weights = self.weights(q, k, self._view(ancestors[:, None], distances, bias))
        return nn.weighted_values(weights, v), state

    def whole_view(self, tokens: Tokens, causal: bool, bias: BiasFunction) -> View:
        """Returns how the tokens of whole rows stand to each other."""
        mask = (nn.causal_mask if causal else nn.segment_mask)(tokens, tokens)
        return self._view(mask, nn.distances(tokens.positions, tokens.positions), bias)

    def _view(self, mask: Mask, distances: Distances, bias: BiasFunction) -> View:
        return View(mask, distances, self.config.score_scale, bias(distances) if bias else None)


class LocalAttention(FullAttention):
    """Only tokens within `model.window` are seen, and only those stay in the cache."""

    def weights(self, q: Heads, k: Heads, view: View) -> Weights:
        is_near = abs(view.distances) <= self.config.window
        return super().weights(q, k, view._replace(mask=view.mask & is_near))

    def __call__(
        self, q: Heads, k: Heads, v: Heads, tokens: Tokens, causal: bool, bias: BiasFunction
    ) -> Heads:
        window, scale = self.config.window, self.config.score_scale
        return nn.local_attention(q, k, v, tokens, window, causal=causal, scale=scale, bias=bias)

    def init_state(self, batch: int, beam_size: int, cache_length: int) -> DecodingState:
        return super().init_state(
            batch, beam_size, min(cache_length, (self.config.window + 1) * beam_size)
        )

    def step(
        self,
        q: Heads,
        k: Heads,
        v: Heads,
        positions: Int[Array, " batch"],
        state: DecodingState,
        bias: BiasFunction,
    ) -> tuple[Heads, DecodingState]:
        is_near = state.sentences.positions >= positions[:, None] - self.config.window
        state = state._replace(hypotheses=state.hypotheses & is_near[:, None])
        return super().step(q, k, v, positions, state, bias)


class LinearAttention(FullAttention):
    """A hypothesis keeps one running sum, whatever its length."""

    def weights(self, q: Heads, k: Heads, view: View) -> Weights:
        return nn.linear_weights(q, k, view.mask)

    def __call__(
        self, q: Heads, k: Heads, v: Heads, tokens: Tokens, causal: bool, bias: BiasFunction
    ) -> Heads:
        if bias:
            raise UserError("Linear attention has no scores to which positions could add a bias.")
        return nn.linear_attention(q, k, v, tokens, causal=causal)

    def init_state(self, batch: int, beam_size: int, cache_length: int) -> DecodingState:
        d_k = self.config.head_width
        sums = jnp.zeros((batch, beam_size, self.config.key_heads, d_k, d_k + 1))
        return DecodingState((), sums, jnp.zeros(batch, bool))

    def step(
        self,
        q: Heads,
        k: Heads,
        v: Heads,
        positions: Int[Array, " batch"],
        state: DecodingState,
        bias: BiasFunction,
    ) -> tuple[Heads, DecodingState]:
        heads, sums = nn.linear_step(q, k, v, state.hypotheses)
        return heads, state._replace(hypotheses=sums)
