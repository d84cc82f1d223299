"""Our Transformer as a folder that transformers loads as a `MarianMTModel`."""

from pathlib import Path

import numpy as np
from flax.traverse_util import flatten_dict

from tx.config import Config
from tx.data.vocabulary import Vocabulary
from tx.interop.bart_layout import name_of, to_bart
from tx.interop.family import ACTIVATIONS, OUTPUT_BIAS
from tx.interop.marian_layout import sines_first
from tx.nn.types import Params
from tx.runtime.messages import warn
from tx.storage.files import write_json

# What the format can hold, where that is not just the default.
_POSITIONS = 512  # At least. Marian's table has a fixed length.


def write_marian(config: Config, vocabulary: Vocabulary, params: Params, folder: Path) -> None:
    import safetensors.numpy

    model, decode, pieces = config.model, config.decode, vocabulary.pieces
    weights = {OUTPUT_BIAS: np.zeros(len(pieces), np.float32)} | flatten_dict(params)
    tensors = {
        name_of(path): np.ascontiguousarray(to_bart(path, sines_first(path, x)))
        for path, x in weights.items()
    }
    (folder / "model.safetensors").write_bytes(safetensors.numpy.save(tensors, {"format": "pt"}))
    for side, tokeniser in zip(("source", "target"), vocabulary.tokenisers, strict=True):
        (folder / f"{side}.spm").write_bytes(tokeniser)
    special = {
        "decoder_start_token_id": vocabulary.start_id,
        "eos_token_id": vocabulary.end_id,
        "forced_eos_token_id": vocabulary.end_id,
        "pad_token_id": pieces.index("<pad>"),
    }
    positions = max(_POSITIONS, decode.max_length)
    stack = {"attention_heads": model.heads, "ffn_dim": model.d_ff}
    prefix = "".join(f"{pieces[mark]} " for mark in vocabulary.marks)
    files = {
        "vocab.json": {piece: i for i, piece in enumerate(pieces)},
        "config.json": {
            "model_type": "marian",
            "architectures": ["MarianMTModel"],
            "vocab_size": len(pieces),
            "d_model": model.d_model,
            "encoder_layers": model.encoder_layers,
            "decoder_layers": model.decoder_layers,
            **{f"{name}_{key}": x for name in ("encoder", "decoder") for key, x in stack.items()},
            "activation_function": {v: k for k, v in ACTIVATIONS.items()}[model.activation],
            "dropout": model.dropout,
            **({"prefix": prefix} if prefix else {}),
            "scale_embedding": True,
            "max_position_embeddings": positions,
            **special,
        },
        "generation_config.json": {
            "num_beams": decode.beam,
            "max_length": decode.max_length,
            "bad_words_ids": [[i] for i in vocabulary.unwritable_ids],
            "min_new_tokens": 1,  # As in our search, a translation is not empty.
            "no_repeat_ngram_size": decode.no_repeat_ngram,
            **special,
        },
        "tokenizer_config.json": {
            "tokenizer_class": "MarianTokenizer",
            "source_lang": config.data.source,
            "target_lang": config.data.target,
            "model_max_length": positions,
            "clean_up_tokenization_spaces": False,
        },
    }
    for name, content in files.items():
        write_json(folder / name, content)
    if prefix:
        warn(f'As with OPUS-MT, begin each source with its target\'s token: "{prefix}…".')
