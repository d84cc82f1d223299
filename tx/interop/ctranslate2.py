"""Our Transformer in CTranslate2's format."""

from pathlib import Path
from typing import Any

import numpy as np

from tx import nn
from tx.config import Config
from tx.config.sections import ModelConfig
from tx.data.vocabulary import Vocabulary, is_language_token
from tx.nn.types import Params
from tx.runtime.messages import warn

_POSITIONS = 1024  # CTranslate2 cuts its input at this length by default.
_SINUSOIDS = {"sinusoidal": nn.sinusoids, "fairseq": nn.fairseq_sinusoids}
_ACTIVATIONS = {"relu": "RELU", "gelu": "GELU", "gelu_tanh": "GELUTanh", "swish": "SWISH"}
_NEVER = -1e4  # A logit that half precision can still hold.


def write_ctranslate2(config: Config, vocabulary: Vocabulary, params: Params, folder: Path) -> None:
    from ctranslate2.specs import Activation, TransformerSpec

    model = config.model
    spec = TransformerSpec.from_config(
        (model.encoder_layers, model.decoder_layers),
        model.heads,
        pre_norm=model.norm_position == "pre",
        activation=Activation[_ACTIVATIONS[nn.GATED.get(model.activation, model.activation)]],
        ffn_glu=model.activation in nn.GATED,
        rms_norm=model.norm == "rms",
        relative_attention_bias=model.positions == "relative",
    )
    spec.config.layer_norm_epsilon = model.norm_epsilon
    for name, stack in ("encoder", spec.encoder), ("decoder", spec.decoder):
        _set_positions(stack, config, params.get(f"{name}_positions"))
        if model.norm_position == "pre":
            _set_norm(stack.layer_norm, params[f"{name}_norm"])
        for i, layer in enumerate(stack.layer):
            _set_layer(layer, params[f"{name}_{i}"], model)
    for table in (*spec.encoder.embeddings, spec.decoder.embeddings):
        table.weight = params["embedding"]
    output = params.get("embedding_output", {})
    spec.decoder.projection.weight = output.get("matrix", params["embedding"])
    if model.output_bias:  # Marian's padding, which was never trained, has a logit like any word's.
        spec.decoder.projection.bias = bias = np.array(output["bias"])
        bias[list(vocabulary.unwritable_ids)] = _NEVER
    left_to_the_user = _set_vocabulary(spec, vocabulary)
    spec.validate()
    spec.optimize()  # Stores the tied matrix once.
    spec.save(str(folder))
    for name, content in vocabulary.files.items():
        if content in vocabulary.tokenisers:
            (folder / name).write_bytes(content)
    if left_to_the_user:
        warn(f"In CTranslate2, {left_to_the_user}.")


def _set_vocabulary(spec: Any, vocabulary: Vocabulary) -> str:
    """Builds in what CTranslate2 can add to a source, and says what its user must add."""
    pieces, settings = vocabulary.pieces, spec.config
    spec.register_source_vocabulary(pieces)
    spec.register_target_vocabulary(pieces)
    settings.bos_token = settings.decoder_start_token = pieces[vocabulary.start_id]
    settings.eos_token, settings.add_source_eos = pieces[vocabulary.end_id], True
    *lead, _ = vocabulary.to_pieces("")
    if vocabulary.is_many_to_many:
        example = lead[0] if lead else next(iter(vocabulary.reserved))
        return (
            f"begin each source with its language's token, such as {example}, and give the "
            "target's token as its target_prefix"
        )
    if lead and is_language_token(lead[0]):  # The decoder has a start of its own.
        settings.add_source_bos, settings.bos_token = True, lead.pop(0)
    return f"begin each source with its task's pieces: {lead}" if lead else ""


def _set_positions(stack: Any, config: Config, own: Any) -> None:
    model = config.model
    if model.positions == "relative":
        for attention in (layer.self_attention for layer in stack.layer):
            attention.relative_attention_bias = own["relative"]
            attention.relative_attention_max_distance = np.int32(model.bucket_distance)
    else:
        places: Any = np.arange(max(_POSITIONS, config.decode.max_length))
        table = _SINUSOIDS[model.positions](places, model.d_model)
        stack.position_encodings.encodings = np.asarray(table)


def _set_layer(spec: Any, layer: Params, model: ModelConfig) -> None:
    # CTranslate2 fuses the projections that share an input.
    fused = [["query", "key", "value"], ["output"]]
    _set_sublayer(spec.self_attention, spec.self_attention.linear, layer["self_attention"], fused)
    spec.self_attention.queries_scale = model.score_scale
    if "cross_attention" in layer:
        fused = [["query"], ["key", "value"], ["output"]]
        _set_sublayer(spec.attention, spec.attention.linear, layer["cross_attention"], fused)
        spec.attention.queries_scale = model.score_scale
    linears, fused = [spec.ffn.linear_0, spec.ffn.linear_1], [["inner"], ["outer"]]
    if model.activation in nn.GATED:
        linears, fused = [*linears, spec.ffn.linear_0_noact], [*fused, ["gated"]]
    _set_sublayer(spec.ffn, linears, layer["feed_forward"], fused)


def _set_sublayer(spec: Any, linears: list[Any], sublayer: Params, fused: list[list[str]]) -> None:
    _set_norm(spec.layer_norm, sublayer["norm"])
    for linear, names in zip(linears, fused, strict=True):
        linear.weight = np.concatenate([sublayer[name]["kernel"].T for name in names])
        if "bias" in sublayer[names[0]]:
            linear.bias = np.concatenate([sublayer[name]["bias"] for name in names])


def _set_norm(spec: Any, norm: Params) -> None:
    spec.gamma = norm["scale"]
    if "bias" in norm:
        spec.beta = norm["bias"]
