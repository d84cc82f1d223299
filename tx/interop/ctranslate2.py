"""Our Transformer in CTranslate2's format."""

from pathlib import Path
from typing import Any

import numpy as np

from tx import nn
from tx.config import Config
from tx.data.vocabulary import Vocabulary
from tx.nn.types import Params

_POSITIONS = 1024  # CTranslate2 cuts its input at this length by default.


def write_ctranslate2(config: Config, vocabulary: Vocabulary, params: Params, folder: Path) -> None:
    from ctranslate2.specs import TransformerSpec

    model = config.model
    layers = model.encoder_layers, model.decoder_layers
    spec = TransformerSpec.from_config(layers, model.heads, pre_norm=model.norm_position == "pre")
    positions = nn.sinusoids(np.arange(max(_POSITIONS, config.decode.max_length)), model.d_model)  # type: ignore[arg-type]
    for name, stack in ("encoder", spec.encoder), ("decoder", spec.decoder):
        stack.position_encodings.encodings = np.asarray(positions)
        if model.norm_position == "pre":
            _set_norm(stack.layer_norm, params[f"{name}_norm"])
        for i, layer in enumerate(stack.layer):
            _set_layer(layer, params[f"{name}_{i}"])
    for table in (*spec.encoder.embeddings, spec.decoder.embeddings, spec.decoder.projection):
        table.weight = params["embedding"]
    spec.config.add_source_eos = True
    for mark in vocabulary.marks:  # The language's token. The decoder has a start of its own.
        spec.config.add_source_bos, spec.config.bos_token = True, vocabulary.pieces[mark]
    spec.register_source_vocabulary(vocabulary.pieces)
    spec.register_target_vocabulary(vocabulary.pieces)
    spec.validate()
    spec.optimize()  # Stores the tied matrix once.
    spec.save(str(folder))
    for name, content in vocabulary.files.items():
        (folder / name).write_bytes(content)


def _set_layer(spec: Any, layer: Params) -> None:
    # CTranslate2 fuses the projections that share an input.
    fused = [["query", "key", "value"], ["output"]]
    _set_sublayer(spec.self_attention, spec.self_attention.linear, layer["self_attention"], fused)
    if "cross_attention" in layer:
        fused = [["query"], ["key", "value"], ["output"]]
        _set_sublayer(spec.attention, spec.attention.linear, layer["cross_attention"], fused)
    linears = [spec.ffn.linear_0, spec.ffn.linear_1]
    _set_sublayer(spec.ffn, linears, layer["feed_forward"], [["inner"], ["outer"]])


def _set_sublayer(spec: Any, linears: list[Any], sublayer: Params, fused: list[list[str]]) -> None:
    _set_norm(spec.layer_norm, sublayer["norm"])
    for linear, names in zip(linears, fused, strict=True):
        linear.weight = np.concatenate([sublayer[name]["kernel"].T for name in names])
        linear.bias = np.concatenate([sublayer[name]["bias"] for name in names])


def _set_norm(spec: Any, norm: Params) -> None:
    spec.gamma, spec.beta = norm["scale"], norm["bias"]
