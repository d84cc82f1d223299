"""T5's tokenizer.json, all that transformers saves from version 5 on, as a SentencePiece model."""

import base64
from typing import Any

from tx.data.spm_schema import CONTROL, NORMAL, UNKNOWN, empty_model

_SPECIAL = {"<pad>": CONTROL, "</s>": CONTROL, "<unk>": UNKNOWN}


def as_sentencepiece(described: dict[str, Any]) -> bytes:
    """The bytes of the spiece.model that splits text as this tokenizer.json does."""
    model = empty_model()
    for piece, score in described["model"]["vocab"]:
        if not piece.startswith("<extra_id_"):
            model.pieces.add(piece=piece, score=score, type=_SPECIAL.get(piece, NORMAL))
    normaliser = described.get("normalizer") or {}
    for step in normaliser.get("normalizers", [normaliser]):
        if charsmap := step.get("precompiled_charsmap"):
            model.normalizer_spec.precompiled_charsmap = base64.b64decode(charsmap)
    return model.SerializeToString()
