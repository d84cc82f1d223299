"""What a layer is told about its tokens, when it reads whole rows at once."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as linen
import jax
import jax.numpy as jnp

from tx import nn
from tx.errors import UserError
from tx.models.attentions import FullAttention, full_attention
from tx.models.detached import Detached, may_share_trace
from tx.models.module import Module
from tx.models.positions import Positions
from tx.nn.types import Heads, Hidden, Seeds, Tokens
from tx.runtime.full_sharding import gathered, kept, pieces_of

KeysValues = Callable[[Hidden], tuple[Heads, Heads]]  # Projects the encoder's output.


class Context:
    """What one stack's layers share. A layer hands it on to its sublayers.

    This one is for whole rows, as in training. In decoding, a layer gets a subclass that keeps the
    caches, and x has one token of each hypothesis: [batch, beam, d_model].

    Attributes:
        tokens: The ids, segments and positions of the stack's input. Segment 0 is padding.
        scheme: The stack's `tx.Positions`.
        seeds: Dropout's seed for each row, for `self.dropout`. None outside training.
        side: "source" in the encoder, and "target" in the decoder.

    Example:
        >>> x = x + self.dropout(self.feed_forward.transform(x, context), context.seeds, "again")
    """

    def __init__(
        self,
        tokens: Tokens,
        scheme: Positions,
        seeds: Seeds | None = None,
        source: Tokens | None = None,
        encoded: Hidden | None = None,
    ) -> None:
        self.tokens, self.scheme, self.seeds = tokens, scheme, seeds
        self.side = "source" if source is None else "target"
        self._source, self._encoded = source, encoded
        self._source_mask = None if source is None else nn.segment_mask(tokens, source)

    def run(self, layer: Module, x: Hidden) -> Hidden:
        """Applies one layer, and notes its input for `translator.hidden_states`.

        x is rounded to the model's `dtype`, which tx's own sublayers then keep.
        """
        if not layer.is_initializing():  # `init` is to give only the weights.
            layer.sow("hidden", self.side, x.astype(jnp.float32))
        x = x.astype(layer.dtype)
        if layer.blueprint.rematerialises and not layer.is_initializing():
            return linen.remat(self._apply)(layer, x)
        return self._apply(layer, x)

    def run_all(self, layers: Sequence[Module], x: Hidden) -> Hidden:
        """Applies the layers of a stack in turn."""
        are_alike = all(map(self._may_share_trace, layers))
        if are_alike and (pieces := pieces_of([layer.variables["params"] for layer in layers])):
            return self._gather_and_run(layers, pieces, x)
        for layer in layers:
            x = kept(self.run(layer, x))
        return x

    def _gather_and_run(self, layers: Sequence[Module], pieces: list[Any], x: Hidden) -> Hidden:
        """For weights that are split among the devices. In a loop, only one layer's are whole."""
        rows = self.tokens, self.seeds, self._source, self._encoded
        scheme = Detached.of(self.scheme)

        @functools.partial(jax.checkpoint, prevent_cse=False)
        def run(x: Hidden, layer: Detached) -> tuple[Hidden, Hidden]:
            whole = layer.with_params(gathered(layer.variables["params"]))
            return kept(_shared_layer(whole, scheme, kept(x), *rows)), x

        each = (Detached.of(a).with_params(b) for a, b in zip(layers, pieces, strict=True))
        stack = jax.tree.map(lambda *leaves: jnp.stack(leaves), *each)
        x, inputs = jax.lax.scan(run, x.astype(layers[0].dtype), stack)
        for layer, own in zip(layers, inputs, strict=True):
            layer.sow("hidden", self.side, own.astype(jnp.float32))
        return x

    def _may_share_trace(self, layer: Module) -> bool:
        return type(self) is Context and may_share_trace(layer, self.scheme)

    def _apply(self, layer: Module, x: Hidden) -> Hidden:
        if not self._may_share_trace(layer):
            return layer(x, self)
        rows = self.tokens, self.seeds, self._source, self._encoded
        return _shared_layer(Detached.of(layer), Detached.of(self.scheme), x, *rows)

    def attend_to_self(self, attention: FullAttention, q: Heads, k: Heads, v: Heads) -> Heads:
        """Returns the heads of self-attention, by the variant that is given."""
        tokens, causal, bias = self.tokens, self.scheme.causal, self.scheme.bias_function()
        q, k = self.scheme.rotate(q, k, tokens.positions)
        if _is_drawing(attention):
            weights = attention.weights(q, k, attention.whole_view(tokens, causal, bias))
            attention.sow("attention", "encoder" if self.side == "source" else "decoder", weights)
        return attention(q, k, v, tokens, causal, bias)

    def attend_to_source(self, sublayer: Module, q: Heads, keys_values: KeysValues) -> Heads:
        """Returns the heads of cross-attention. `keys_values` projects the encoder's output."""
        if self._encoded is None or self._source_mask is None:
            raise UserError("Only a layer with is_decoder has a source to attend to.")
        (k, v), mask, scale = (
            keys_values(self._encoded.astype(q.dtype)),
            self._source_mask,
            sublayer.config.score_scale,
        )
        if _is_drawing(sublayer):
            sublayer.sow("attention", "cross", nn.attention_weights(q, k, mask, scale=scale))
        return full_attention(sublayer.blueprint, q, k, v, mask)


@jax.jit
def _shared_layer(
    layer: Detached, scheme: Detached, x: Hidden, tokens: Tokens, *rows: Any
) -> Hidden:
    """JAX traces, differentiates and lowers this once for all the layers of a stack."""
    return layer.bound()(x, Context(tokens, scheme.bound(), *rows))


def _is_drawing(module: Module) -> bool:
    """At other times, the weights need not be built."""
    return module.is_mutable_collection("attention") and not module.is_initializing()
