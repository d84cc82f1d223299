"""T5's tokenizer.json, all that transformers saves from version 5 on, as a SentencePiece model."""

import base64
from typing import Any

from google.protobuf import descriptor_pb2, message_factory, text_format

# The fields of SentencePiece's format that are needed here. The classes that come with that
# library import only beside the very newest protobuf.
_SCHEMA = """
name: "model.proto"
message_type {
  name: "Piece"
  field { name: "piece" number: 1 type: TYPE_STRING }
  field { name: "score" number: 2 type: TYPE_FLOAT }
  field { name: "type" number: 3 type: TYPE_INT32 }
}
message_type {
  name: "Normalizer"
  field { name: "precompiled_charsmap" number: 2 type: TYPE_BYTES }
}
message_type {
  name: "Model"
  field { name: "pieces" number: 1 type: TYPE_MESSAGE type_name: ".Piece" label: LABEL_REPEATED }
  field { name: "normalizer_spec" number: 3 type: TYPE_MESSAGE type_name: ".Normalizer" }
}
"""
_NORMAL, _UNKNOWN, _CONTROL = 1, 2, 3
_SPECIAL = {"<pad>": _CONTROL, "</s>": _CONTROL, "<unk>": _UNKNOWN}


def as_sentencepiece(described: dict[str, Any]) -> bytes:
    """The bytes of the spiece.model that splits text as this tokenizer.json does."""
    schema = text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto())
    model: Any = message_factory.GetMessages([schema])["Model"]()
    for piece, score in described["model"]["vocab"]:
        if not piece.startswith("<extra_id_"):
            model.pieces.add(piece=piece, score=score, type=_SPECIAL.get(piece, _NORMAL))
    normaliser = described.get("normalizer") or {}
    for step in normaliser.get("normalizers", [normaliser]):
        if charsmap := step.get("precompiled_charsmap"):
            model.normalizer_spec.precompiled_charsmap = base64.b64decode(charsmap)
    return model.SerializeToString()
