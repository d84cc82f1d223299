"""Converts between SentencePiece and tokenizer.json, which is all that transformers 5 saves."""

import base64
import re
from collections.abc import Container, Iterator, Sequence
from typing import Any

from tx.data.spm_edits import parsed
from tx.data.spm_schema import BPE, BYTE, CONTROL, NORMAL, UNKNOWN, empty_model
from tx.data.vocabulary import SPACE_MARK
from tx.runtime.messages import warn

_SPECIAL = {"<s>": CONTROL, "<pad>": CONTROL, "</s>": CONTROL, "<unk>": UNKNOWN}
_SENTINEL = re.compile(r"<(extra_id_|row )\d+>")
_BYTES = frozenset(f"<0x{byte:02X}>" for byte in range(256))


def as_sentencepiece(described: dict[str, Any]) -> bytes:
    """The bytes of the SentencePiece file that this tokenizer.json was made from, or its equal."""
    model, own = empty_model(), described["model"]
    added = {each["content"] for each in described.get("added_tokens", ())}
    if "merges" in own:
        model.trainer_spec.model_type, scored = BPE, _scored_by_merges(own, added - _SPECIAL.keys())
    else:
        scored = list(own["vocab"])
        while _SENTINEL.fullmatch(
            scored[-1][0]
        ):  # A piece's place is its id, so only from the end.
            scored.pop()
    types = dict(_SPECIAL)
    if {piece for piece, _ in scored} >= _BYTES:  # mT5 spells in bytes, which transformers forgets.
        model.trainer_spec.byte_fallback, types = True, types | dict.fromkeys(_BYTES, BYTE)
    for piece, score in scored:
        model.pieces.add(piece=piece, score=score, type=types.get(piece, NORMAL))
    normaliser = described.get("normalizer") or {}
    for step in normaliser.get("normalizers", [normaliser]):
        if charsmap := step.get("precompiled_charsmap"):
            model.normalizer_spec.precompiled_charsmap = base64.b64decode(charsmap)
    return model.SerializeToString()


def as_tokenizer_json(sentencepiece: bytes, pieces: Sequence[str]) -> dict[str, Any]:
    """It splits text as this model does, and numbers it by `pieces`. Further pieces are special."""
    model, words = parsed(sentencepiece), set(pieces) - _SPECIAL.keys()
    scores = {each.piece: each.score for each in model.pieces if each.piece in words}
    if model.trainer_spec.model_type == BPE:
        best_first = sorted(scores, key=scores.__getitem__, reverse=True)
        own = {
            "type": "BPE",
            "vocab": {piece: i for i, piece in enumerate(pieces)},
            "merges": [" ".join(pair) for piece in best_first for pair in _splits(piece, scores)],
            "unk_token": "<unk>",
            "fuse_unk": True,
        }
    else:
        vocab = [(piece, scores.get(piece, 0.0)) for piece in pieces]
        own = {"type": "Unigram", "vocab": vocab, "unk_id": pieces.index("<unk>")}
    charsmap = base64.b64encode(model.normalizer_spec.precompiled_charsmap).decode()
    spaces = {"type": "Metaspace", "replacement": SPACE_MARK, "prepend_scheme": "always"}
    whole = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": i, "content": piece, "special": True, **whole}
            for i, piece in enumerate(pieces)
            if piece not in scores
        ],
        "normalizer": {"type": "Precompiled", "precompiled_charsmap": charsmap}
        if charsmap
        else None,
        "pre_tokenizer": spaces,
        "decoder": spaces,
        "model": own,
    }


def _splits(piece: str, pieces: Container[str]) -> Iterator[tuple[str, str]]:
    """The pairs of pieces that SentencePiece's BPE joins into this one."""
    halves = ((piece[:i], piece[i:]) for i in range(1, len(piece)))
    return ((left, right) for left, right in halves if left in pieces and right in pieces)


def _scored_by_merges(bpe: dict[str, Any], added: set[str]) -> list[tuple[str, float]]:
    """SentencePiece makes the piece with the highest score first, where this lists its merges."""
    ranks: dict[str, int] = {}
    for merge in bpe["merges"]:  # "a b" in older files, and ["a", "b"] in newer ones.
        ranks.setdefault("".join(merge).replace(" ", ""), len(ranks))
    pieces = bpe["vocab"].keys() - added
    if sum(1 for piece in pieces for _ in _splits(piece, pieces)) > len(bpe["merges"]):
        warn(
            "This tokenizer.json was not made from a SentencePiece model, so tx may split some "
            "words otherwise than transformers does."
        )
    return [(piece, -ranks.get(piece, len(ranks))) for piece in bpe["vocab"] if piece in pieces]
