"""The Transformer's equations, as pure functions on arrays."""

from tx.nn.attention import (
    attention,
    attention_weights,
    dot_products,
    fused_attention,
    merge_heads,
    split_heads,
    weighted_values,
)
from tx.nn.dropout import dropout
from tx.nn.feed_forward import feed_forward
from tx.nn.kernel import linear_attention, linear_step, linear_weights
from tx.nn.linear import linear
from tx.nn.local import local_attention
from tx.nn.losses import cross_entropy, output_logits, output_loss, r_drop_loss
from tx.nn.masks import causal_mask, distances, segment_mask
from tx.nn.norms import add_norm, layer_norm, rms_norm
from tx.nn.positions import embed, sinusoids
from tx.nn.recurrent import lstm, lstm_cell
from tx.nn.relative import alibi_bias, relative_bias, rotate
from tx.nn.types import DecodingState, Tokens, View

__all__ = [
    "DecodingState",
    "Tokens",
    "View",
    "add_norm",
    "alibi_bias",
    "attention",
    "attention_weights",
    "causal_mask",
    "cross_entropy",
    "distances",
    "dot_products",
    "dropout",
    "embed",
    "feed_forward",
    "fused_attention",
    "layer_norm",
    "linear",
    "linear_attention",
    "linear_step",
    "linear_weights",
    "local_attention",
    "lstm",
    "lstm_cell",
    "merge_heads",
    "output_logits",
    "output_loss",
    "r_drop_loss",
    "relative_bias",
    "rms_norm",
    "rotate",
    "segment_mask",
    "sinusoids",
    "split_heads",
    "weighted_values",
]
