"""The vocabulary that tx learns: one SentencePiece model for both sides."""

import io
import math
from collections import Counter
from collections.abc import Sequence

import sentencepiece

from tx.data.spm_schema import CONTROL, empty_model
from tx.data.text import clean_target
from tx.data.vocabulary import SPACE_MARK, Vocabulary

FILE = "sentencepiece.model"
_RESERVED = 4 + 256  # The special ids, and one piece for each byte.
_ALPHABET = 128  # So many characters always get a piece, however small the size asked for.


class JointVocabulary(Vocabulary):
    """A vocabulary that tx learnt. It changes no character, and spells rare ones in bytes."""

    def __init__(self, model: bytes) -> None:
        self.files, self.tokenisers = {FILE: model}, (model, model)
        self._tokeniser = tokeniser = sentencepiece.SentencePieceProcessor(model_proto=model)
        self.pieces = tokeniser.id_to_piece(list(range(tokeniser.vocab_size())))
        self.start_id, self.end_id = tokeniser.bos_id(), tokeniser.eos_id()
        self.unknown_id = tokeniser.unk_id()
        added = filter(tokeniser.is_control, range(_RESERVED, self.size))
        self.reserved = {self.pieces[i]: i for i in added}
        special = tokeniser.pad_id(), self.unknown_id, self.start_id
        self.unwritable_ids = *special, *self.reserved.values()

    def reserving(self, tokens: Sequence[str]) -> Vocabulary:
        if not (new := [token for token in tokens if token not in self.reserved]):
            return self
        added = empty_model()
        for token in new:
            added.pieces.add(piece=token, type=CONTROL)
        # Protocol buffers merge messages that follow each other, and so append to a list.
        return JointVocabulary(self.files[FILE] + added.SerializeToString())

    def with_pieces(self, pieces: Sequence[str], tokenisers: tuple[bytes, bytes]) -> Vocabulary:
        return JointVocabulary(tokenisers[0])  # Its ids are SentencePiece's own.

    def encode_source(self, texts: Sequence[str]) -> list[list[int]]:
        rows = self._encode(texts)
        return [[*self.marks, *row] for row in rows] if self.marks else rows

    def encode_target(self, texts: Sequence[str]) -> list[list[int]]:
        return self._encode(texts)

    def decode_source(self, ids: Sequence[int]) -> str:
        return self.decode_target(ids)

    def decode_target(self, ids: Sequence[int]) -> str:
        return clean_target(self._tokeniser.decode(list(ids)).replace("\0", ""))

    def _encode(self, texts: Sequence[str]) -> list[list[int]]:
        # Clean text holds no tab, so a tab's byte can stand in for the space mark's three.
        rows = self._tokeniser.encode(
            [text.replace(SPACE_MARK, "\t") for text in texts], add_eos=True
        )
        tab, *mark = (self._tokeniser[f"<0x{byte:02X}>"] for byte in f"\t{SPACE_MARK}".encode())
        return [
            [i for id in row for i in (mark if id == tab else [id])] if SPACE_MARK in text else row
            for text, row in zip(texts, rows, strict=True)
        ]


def suited_size(sentences: Sequence[str]) -> int:
    """Room for the alphabet, and for as many subwords as this much text can teach a model."""
    size = _RESERVED + 1.5 * len(set("".join(sentences))) + suited_subwords(sentences)
    return 128 * math.ceil(size / 128)


def suited_subwords(sentences: Sequence[str]) -> float:
    return 4 * math.sqrt(sum(map(len, sentences)))


def learn_vocabulary(sentences: Sequence[str], size: int) -> Vocabulary:
    """A BPE vocabulary of `size` pieces, or of as near to it as these sentences allow.

    Characters take at most two thirds of it. Rarer ones, like unseen ones, are written as bytes.
    """
    sentences = [sentence[:1000] for sentence in sentences]  # The trainer skips longer ones.
    alphabet = set(text := "".join(sentences))
    max_characters = max(_ALPHABET, (size - _RESERVED) * 2 // 3)
    rare = {}
    if len(alphabet) > max_characters:
        rare = {ord(each): " " for each, _ in Counter(text).most_common()[max_characters:]}
    del text  # The trainer needs the memory.
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(each.translate(rare) if rare else each for each in sentences),
        model_writer=model,
        model_type="bpe",
        vocab_size=max(
            min(size, 1_000_000), _RESERVED + min(len(alphabet | {" "}), max_characters + 1)
        ),
        hard_vocab_limit=False,
        character_coverage=1.0,
        byte_fallback=True,
        normalization_rule_name="identity",  # The default rewrites full-width punctuation.
        pad_id=0,
        unk_id=1,
        bos_id=2,
        eos_id=3,
        minloglevel=2,
    )
    return JointVocabulary(model.getvalue())
