"""Our Transformer as a folder that transformers loads, as whichever of its families can hold it."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from flax.traverse_util import flatten_dict

from tx.config import Config
from tx.data.vocabulary import Vocabulary
from tx.interop import bart_layout, t5_layout
from tx.interop.family import ACTIVATIONS, EMBEDDING, OUTPUT_BIAS
from tx.interop.family import Path as WeightPath
from tx.interop.m2m import PAD_ID
from tx.interop.marian_layout import position_table, sines_first
from tx.interop.tokeniser_export import source_prefix, tokeniser_files
from tx.nn.feed_forward import GATED
from tx.nn.types import Params
from tx.runtime.messages import warn
from tx.storage.files import write_json

Weights = dict[WeightPath, np.ndarray]
Converted = tuple[dict[str, Any], dict[str, np.ndarray]]  # config.json's own part, and the tensors.

_POSITIONS = 512  # At least. A table of positions has a fixed length.
_THEIR_ACTIVATIONS = {ours: theirs for theirs, ours in ACTIVATIONS.items()}


class Architecture(NamedTuple):
    """A family of transformers. The declarations of the settings say which variants it can hold."""

    class_name: str
    needs: dict[str, Any]  # The variants that it cannot do without.
    convert: Callable[[Config, Weights], Converted]


def write_transformers(
    model_type: str, config: Config, vocabulary: Vocabulary, params: Params, folder: Path
) -> None:
    import safetensors.numpy

    architecture, decode = ARCHITECTURES[model_type], config.decode
    settings, tensors = architecture.convert(config, flatten_dict(params))
    special = {
        "decoder_start_token_id": vocabulary.start_id,
        "eos_token_id": vocabulary.end_id,
        "pad_token_id": vocabulary.pieces.index("<pad>"),
    }
    prefix, given = source_prefix(vocabulary), vocabulary.target_marks
    task = f"translation_{config.data.source}_to_{config.data.target}"
    files: dict[str, Any] = tokeniser_files(config, vocabulary, _positions(config))
    files["config.json"] = {
        "model_type": model_type,
        "architectures": [architecture.class_name],
        "vocab_size": vocabulary.size,
        "d_model": config.model.d_model,
        "tie_word_embeddings": config.model.tie_output,
        **({"prefix": prefix} if prefix else {}),
        **special,
        **settings,
    }
    if prefix and config.data.source and config.data.target:
        files["config.json"]["task_specific_params"] = {task: {"prefix": prefix}}
    files["generation_config.json"] = {
        "num_beams": decode.beam,
        "max_length": 1 + vocabulary.is_many_to_many + decode.max_length,  # It counts the start.
        "bad_words_ids": [[i] for i in vocabulary.unwritable_ids],
        "min_new_tokens": 1 + vocabulary.is_many_to_many,  # As ours, a translation is not empty.
        "no_repeat_ngram_size": decode.no_repeat_ngram,
        "forced_eos_token_id": vocabulary.end_id,
        **({"forced_bos_token_id": given[0]} if given else {}),
        **special,
    }
    for name, content in files.items():
        if isinstance(content, bytes):
            (folder / name).write_bytes(content)
        else:
            write_json(folder / name, content)
    tensors = {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}
    safetensors.numpy.save_file(tensors, file := folder / "model.safetensors", {"format": "pt"})
    shutil.copymode(folder / "config.json", file)  # safetensors lets only the owner read.
    if prefix:
        warn(f'In transformers, begin each source as tx does: "{prefix}…".')
    if vocabulary.is_many_to_many and not (vocabulary.marks and given):
        warn(
            "In transformers, give the tokeniser its src_lang, and generate a forced_bos_token_id."
        )


def _positions(config: Config) -> int:
    return max(_POSITIONS, config.decode.max_length)


def _as_bart(config: Config, weights: Weights) -> Converted:
    model = config.model
    stack = {"attention_heads": model.heads, "ffn_dim": model.d_ff}
    settings = {
        "encoder_layers": model.encoder_layers,
        "decoder_layers": model.decoder_layers,
        **{f"{name}_{key}": x for name in ("encoder", "decoder") for key, x in stack.items()},
        "activation_function": _THEIR_ACTIVATIONS[model.activation],
        "dropout": model.dropout,
        "scale_embedding": True,
        "max_position_embeddings": _positions(config),
    }
    tensors = {bart_layout.name_of(p): bart_layout.to_bart(p, x) for p, x in weights.items()}
    if not model.tie_output:  # In transformers, that unties the two stacks' embeddings as well.
        tensors |= dict.fromkeys(bart_layout.EMBEDDINGS, weights[EMBEDDING])
    return settings, tensors


def _as_marian(config: Config, weights: Weights) -> Converted:
    weights = {OUTPUT_BIAS: np.zeros(config.data.vocab_size, np.float32)} | weights
    return _as_bart(config, {path: sines_first(path, x) for path, x in weights.items()})


def _as_pegasus(config: Config, weights: Weights) -> Converted:
    """Pegasus is Marian with pre-norm. M2M-100 is pre-norm too, but has other sinusoids."""
    settings, tensors = _as_marian(config, weights)
    table = position_table(_positions(config), config.model.d_model)
    return settings, tensors | {f"{s}.embed_positions.weight": table for s in bart_layout.STACKS}


def _as_m2m(config: Config, weights: Weights) -> Converted:
    settings, tensors = _as_bart(config, weights)
    # tx drops neither layers nor attention. In a vocabulary that it learnt, PAD_ID is never read.
    undropped = dict.fromkeys(["encoder_layerdrop", "decoder_layerdrop", "attention_dropout"], 0.0)
    return settings | undropped | {"pad_token_id": PAD_ID}, tensors


def _as_t5(config: Config, weights: Weights) -> Converted:
    """T5 scales no input, and its output by 1 / √d_model if that is tied."""
    model = config.model
    is_gated = model.activation in GATED
    activation = _THEIR_ACTIVATIONS[GATED.get(model.activation, model.activation)]
    kind = "gated-" * is_gated + activation
    settings = {
        "num_layers": model.encoder_layers,
        "num_decoder_layers": model.decoder_layers,
        "num_heads": model.heads,
        "d_kv": model.head_width,
        "d_ff": model.d_ff,
        "dropout_rate": model.dropout,
        "layer_norm_epsilon": model.norm_epsilon,
        "relative_attention_num_buckets": model.buckets,
        "relative_attention_max_distance": model.bucket_distance,
        "feed_forward_proj": "gated-gelu" if kind == "gated-gelu_new" else kind,
        "dense_act_fn": activation,
    }
    weights = weights | {EMBEDDING: weights[EMBEDDING] * np.float32(model.d_model**0.5)}
    return settings, {
        t5_layout.name_of(path, is_gated): x.T if "kernel" in path else x
        for path, x in weights.items()
    }


_PRE_NORM = {"model.norm_position": "pre"}
_OF_T5 = {
    "model.norm": "rms",
    "model.positions": "relative",
    "model.attention_scale": "one",
    "model.biases": False,
}
ARCHITECTURES = {  # By their model_type.
    "marian": Architecture("MarianMTModel", {}, _as_marian),
    "pegasus": Architecture("PegasusForConditionalGeneration", _PRE_NORM, _as_pegasus),
    "m2m_100": Architecture(
        "M2M100ForConditionalGeneration", _PRE_NORM | {"model.positions": "fairseq"}, _as_m2m
    ),
    "t5": Architecture("T5ForConditionalGeneration", _PRE_NORM | _OF_T5, _as_t5),
}
