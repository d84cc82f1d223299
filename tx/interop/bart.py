"""What Marian and M2M-100 have in common: the settings and names of transformers' BART."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tx.interop.bart_layout import EMBEDDINGS, from_bart, name_of, their_shape
from tx.interop.family import Family, Path
from tx.interop.pretrained import Pretrained
from tx.interop.tensors import Tensors

_DEFAULTS = {
    "d_model": 1024,
    "encoder_layers": 12,
    "decoder_layers": 12,
    "encoder_attention_heads": 16,
    "decoder_attention_heads": 16,
    "encoder_ffn_dim": 4096,
    "decoder_ffn_dim": 4096,
    "dropout": 0.1,
    "max_position_embeddings": 1024,
    "tie_word_embeddings": True,
}


class BartLike(Family):
    def __init__(self, files: Pretrained, defaults: Mapping[str, Any]) -> None:
        super().__init__(files, {**_DEFAULTS, **defaults})
        self.tokeniser_settings = files.json("tokenizer_config.json", optional=True)

    def shape(self) -> dict[str, Any]:
        stated = self.stated
        for size in "attention_heads", "ffn_dim":
            if stated[f"encoder_{size}"] != stated[f"decoder_{size}"]:
                raise self.unsupported(f"another {size} in its encoder than in its decoder")
        return {
            "encoder_layers": stated["encoder_layers"],
            "decoder_layers": stated["decoder_layers"],
            "d_model": stated["d_model"],
            "heads": stated["encoder_attention_heads"],
            "d_ff": stated["encoder_ffn_dim"],
            "dropout": stated["dropout"],
            "activation": self.activation(stated["activation_function"]),
        }

    def embeddings(self, tensors: Tensors) -> tuple[np.ndarray, np.ndarray]:
        stated = self.stated
        shape = stated["vocab_size"], stated["d_model"]
        shared, output = tensors.take_embeddings(EMBEDDINGS, shape, stated["tie_word_embeddings"])
        if stated["scale_embedding"]:
            return shared, output
        return shared * np.float32(stated["d_model"] ** -0.5), output

    def weight(self, tensors: Tensors, path: Path, shape: tuple[int, ...]) -> np.ndarray:
        return from_bart(path, tensors.take(name_of(path), their_shape(path, shape)))

    def pieces(self, ids: Mapping[str, int], file: str) -> tuple[list[str], list[int]]:
        """A piece for each row of the embedding, and the rows that the tokeniser has none for."""
        by_id, rows = {i: piece for piece, i in ids.items()}, range(self.stated["vocab_size"])
        if "<unk>" not in ids or len(by_id) < len(ids) or any(i not in rows for i in by_id):
            raise self.unsupported(f"a {file} that does not fit its embeddings")
        return [by_id.get(i, f"<row {i}>") for i in rows], [i for i in rows if i not in by_id]
