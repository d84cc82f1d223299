"""Flax modules that own the weights and call `tx.nn`. The built-in ones are registered here."""

from tx.config.registry import register
from tx.models import norms, positions
from tx.models.attentions import FullAttention, LinearAttention, LocalAttention
from tx.models.building import (
    STACKS,
    build_model,
    count_parameters,
    frozen_count,
    init_params,
    param_shapes,
    parameter_counts,
    with_values,
)
from tx.models.lstm import Lstm
from tx.models.model import Model
from tx.models.transformer import DenseNetwork, Transformer, TransformerLayer

__all__ = [
    "STACKS",
    "Model",
    "build_model",
    "count_parameters",
    "frozen_count",
    "init_params",
    "param_shapes",
    "parameter_counts",
    "with_values",
]

register("arch", "transformer", Transformer)
register("arch", "lstm", Lstm)
register("layer", "transformer", TransformerLayer)
register("feed_forward", "dense", DenseNetwork)
register("attention", "full", FullAttention)
register("attention", "local", LocalAttention)
register("attention", "linear", LinearAttention)
register("norm", "layer", norms.LayerNorm)
register("norm", "rms", norms.RmsNorm)
register("norm", "none", norms.NoNorm)
register("positions", "sinusoidal", positions.Sinusoidal)
register("positions", "fairseq", positions.Fairseq)
register("positions", "none", positions.Positions)
register("positions", "learned", positions.Learned)
register("positions", "rotary", positions.Rotary)
register("positions", "relative", positions.Relative)
register("positions", "alibi", positions.Alibi)
