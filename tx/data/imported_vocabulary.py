"""A published model's vocabulary: its tokenisers, its numbering, and its task or languages."""

import json
from collections.abc import Callable, Sequence
from typing import NotRequired, TypedDict

from sentencepiece import SentencePieceProcessor

from tx.config.language_codes import code_for
from tx.data.text import clean_target
from tx.data.vocabulary import SPACE_MARK, Vocabulary

FILES = "vocabulary.json", "source.spm", "target.spm"


class Numbering(TypedDict):
    """Ids are the model's own, and need not be those of its SentencePiece files."""

    pieces: list[str]
    start_id: int
    end_id: int
    unknown_id: int  # The model may write it, and it then stands for nothing.
    unwritable_ids: list[int]
    source_prefix: list[int]  # T5's task, or Marian's language token.
    reserved: NotRequired[list[str]]  # The pieces that are languages' tokens and tags.
    # Only of a model that pairs any two languages, as NLLB does: the reserved piece of each code.
    languages: NotRequired[dict[str, str]]


class ImportedVocabulary(Vocabulary):
    """The vocabulary of an imported model, with a SentencePiece model for each side."""

    def __init__(self, numbering: Numbering, source: bytes, target: bytes) -> None:
        written = json.dumps(numbering, ensure_ascii=False).encode()
        self.files = dict(zip(FILES, (written, source, target), strict=True))
        self.tokenisers = source, target
        self.pieces = numbering["pieces"]
        self.start_id, self.end_id = numbering["start_id"], numbering["end_id"]
        self.unwritable_ids = tuple(numbering["unwritable_ids"])
        self.unknown_id, self._prefix = numbering["unknown_id"], numbering["source_prefix"]
        self._ids = {piece: i for i, piece in enumerate(self.pieces)}
        self._numbering = numbering
        self.reserved = {token: self._ids[token] for token in numbering.get("reserved", ())}
        self.unwritable_ids += tuple(self.reserved.values())
        self.is_many_to_many = "languages" in numbering
        own = {model: SentencePieceProcessor(model_proto=model) for model in {source, target}}
        self._source, self._target = own[source], own[target]

    @classmethod
    def read(cls, content_of: Callable[[str], bytes]) -> "ImportedVocabulary":
        numbering, source, target = map(content_of, FILES)
        return cls(json.loads(numbering), source, target)

    def reserving(self, tokens: Sequence[str]) -> Vocabulary:
        if not (new := [token for token in tokens if token not in self.reserved]):
            return self
        numbering = self._numbering.copy()
        numbering["pieces"] = self.pieces + [token for token in new if token not in self._ids]
        numbering["reserved"] = [*self.reserved, *new]
        return ImportedVocabulary(numbering, *self.tokenisers)

    def with_pieces(self, pieces: Sequence[str], tokenisers: tuple[bytes, bytes]) -> Vocabulary:
        ids, old = {piece: i for i, piece in enumerate(pieces)}, self._numbering

        def renumbered(old_ids: Sequence[int]) -> list[int]:
            return [ids[self.pieces[i]] for i in old_ids if self.pieces[i] in ids]

        numbering = old.copy()
        numbering["pieces"] = list(pieces)
        for name in "start_id", "end_id", "unknown_id":
            numbering[name] = ids[self.pieces[old[name]]]
        for rows in "unwritable_ids", "source_prefix":
            numbering[rows] = renumbered(old[rows])
        if self.reserved:
            numbering["reserved"] = [token for token in self.reserved if token in ids]
        if self.is_many_to_many:
            numbering["languages"] = {c: x for c, x in old["languages"].items() if x in ids}
        return ImportedVocabulary(numbering, *tokenisers)

    def with_language(self, code: str) -> Vocabulary:
        if not self.is_many_to_many:
            return super().with_language(code)
        numbering, tokens = self._numbering.copy(), self.language_tokens
        token = code if "_" in code else f"__{code}__"  # As in NLLB, or as in M2M-100.
        numbering["languages"] = tokens | {code: token}
        numbering["pieces"], numbering["reserved"] = [*self.pieces, token], [*self.reserved, token]
        return ImportedVocabulary(numbering, *self.tokenisers)

    @property
    def language_tokens(self) -> dict[str, str]:
        return self._numbering["languages"] if self.is_many_to_many else super().language_tokens

    def direction_tokens(
        self, source: str | None, target: str | None
    ) -> tuple[str | None, str | None]:
        if not self.is_many_to_many:
            return super().direction_tokens(source, target)
        tokens = self.language_tokens
        return (
            source and tokens[code_for(source, tuple(tokens), "data.source")],
            target and tokens[code_for(target, tuple(tokens), "data.target")],
        )

    def encode_source(self, texts: Sequence[str]) -> list[list[int]]:
        return [[*self.marks, *self._prefix, *ids] for ids in self._encode(self._source, texts)]

    def encode_target(self, texts: Sequence[str]) -> list[list[int]]:
        return [[*self.target_marks, *ids] for ids in self._encode(self._target, texts)]

    def decode_source(self, ids: Sequence[int]) -> str:
        prefix = [i for i in self._prefix if i != self.unknown_id]  # As `decode` leaves it.
        has_prefix = list(ids[: len(prefix)]) == prefix
        return self._decode(self._source, ids[len(prefix) :] if has_prefix else ids)

    def decode_target(self, ids: Sequence[int]) -> str:
        return self._decode(self._target, ids)

    def lacking(self, text: str, side: int) -> str:
        pieces = (self._source, self._target)[side].encode(text, out_type=str)
        return "".join(piece.strip(SPACE_MARK) for piece in pieces if piece not in self._ids)

    def _encode(self, tokeniser: SentencePieceProcessor, texts: Sequence[str]) -> list[list[int]]:
        rows = tokeniser.encode(list(texts), out_type=str)
        return [[*(self._ids.get(p, self.unknown_id) for p in row), self.end_id] for row in rows]

    def _decode(self, tokeniser: SentencePieceProcessor, ids: Sequence[int]) -> str:
        silent = self.unknown_id, self.end_id, *self.target_marks
        pieces = [self.pieces[i] for i in ids if i not in silent]
        # A piece that only the other side's tokeniser knows comes back with its space mark.
        return clean_target(tokeniser.decode(pieces).replace(SPACE_MARK, " ").replace("\0", ""))
