"""The Transformer's equations, as pure functions on arrays.

All of them work under `jax.jit`, `jax.vmap`, `jax.grad` and `jax.jvp`.
"""

from tx.nn.attention import (
    attention,
    attention_weights,
    dot_products,
    merge_heads,
    split_heads,
    weighted_values,
)
from tx.nn.dropout import dropout, row_seeds
from tx.nn.feed_forward import GATED, feed_forward
from tx.nn.kernel import linear_attention, linear_step, linear_weights
from tx.nn.linear import linear
from tx.nn.local import local_attention
from tx.nn.losses import cross_entropy, output_logits, output_loss, r_drop_loss
from tx.nn.masks import causal_mask, distances, segment_mask
from tx.nn.norms import layer_norm, rms_norm
from tx.nn.positions import embed, fairseq_sinusoids, sinusoids
from tx.nn.recurrent import lstm, lstm_cell
from tx.nn.relative import alibi_bias, relative_bias, rotate
from tx.nn.types import Batch, DecodingState, Tokens, View

__all__ = [
    "GATED",
    "Batch",
    "DecodingState",
    "Tokens",
    "View",
    "alibi_bias",
    "attention",
    "attention_weights",
    "causal_mask",
    "cross_entropy",
    "distances",
    "dot_products",
    "dropout",
    "embed",
    "fairseq_sinusoids",
    "feed_forward",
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
    "row_seeds",
    "segment_mask",
    "sinusoids",
    "split_heads",
    "weighted_values",
]
