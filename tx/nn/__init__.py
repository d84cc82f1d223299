"""The Transformer's equations, as pure functions on arrays."""

from tx.nn.attention import attention, attention_weights, fused_attention, merge_heads, split_heads
from tx.nn.dropout import dropout
from tx.nn.feed_forward import feed_forward
from tx.nn.linear import linear
from tx.nn.losses import cross_entropy, output_logits, output_loss, r_drop_loss
from tx.nn.masks import causal_mask, segment_mask
from tx.nn.norms import add_norm, layer_norm
from tx.nn.positions import embed, sinusoids

__all__ = [
    "add_norm",
    "attention",
    "attention_weights",
    "causal_mask",
    "cross_entropy",
    "dropout",
    "embed",
    "feed_forward",
    "fused_attention",
    "layer_norm",
    "linear",
    "merge_heads",
    "output_logits",
    "output_loss",
    "r_drop_loss",
    "segment_mask",
    "sinusoids",
    "split_heads",
]
