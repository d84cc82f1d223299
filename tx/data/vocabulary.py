"""The joint SentencePiece vocabulary: text becomes ids here, and ids become text."""

import hashlib
import io
import itertools
from collections import Counter
from collections.abc import Sequence

import sentencepiece

from tx.data.text import clean

_RESERVED = 4 + 256  # The special ids, and one piece for each byte.
_ALPHABET = 128  # So many characters always get a piece, however small the size asked for.
SPACE_MARK = "\u2581"  # SentencePiece writes a space so, and would turn a real one into a space.


class Vocabulary:
    """Owns the special ids, the number of embedding rows and the tokeniser of each side."""

    def __init__(self, model: bytes) -> None:
        self.model, self.checksum = model, hashlib.sha256(model).hexdigest()
        self._pieces = pieces = sentencepiece.SentencePieceProcessor(model_proto=model)
        self.size: int = pieces.vocab_size()
        self.start_id: int = pieces.bos_id()
        self.end_id: int = pieces.eos_id()
        self.unwritable_ids: tuple[int, ...] = (pieces.pad_id(), pieces.unk_id(), pieces.bos_id())

    def pieces(self) -> list[str]:
        """What each id stands for."""
        return self._pieces.id_to_piece(list(range(self.size)))

    def labels(self, ids: Sequence[int]) -> list[str]:
        """A name for each id of a sentence. The bytes of 傘 are "傘 1/3" and so on."""
        labels: list[str] = []
        for are_bytes, run in itertools.groupby(ids, self._pieces.is_byte):
            pieces = self._pieces.id_to_piece(list(run))
            if are_bytes:
                written = bytes(int(piece[1:-1], 16) for piece in pieces)
                text = written.decode(errors="surrogateescape")
                pieces = [label for character in text for label in _byte_labels(character)]
            labels += pieces
        return labels

    def encode_source(self, texts: Sequence[str]) -> list[list[int]]:
        """The ids of each clean sentence, with the end token."""
        return self._encode(texts)

    def encode_target(self, texts: Sequence[str]) -> list[list[int]]:
        """The ids of each clean sentence, with the end token."""
        return self._encode(texts)

    def decode_target(self, ids: Sequence[int]) -> str:
        """One clean line, even if the ids spell a line end in bytes."""
        return clean(self._pieces.decode(list(ids)).replace("\0", ""))

    def _encode(self, texts: Sequence[str]) -> list[list[int]]:
        # Clean text holds no tab, so a tab's byte can stand in for the space mark's three.
        rows = self._pieces.encode([text.replace(SPACE_MARK, "\t") for text in texts], add_eos=True)
        tab, *mark = (self._pieces[f"<0x{byte:02X}>"] for byte in f"\t{SPACE_MARK}".encode())
        return [
            [i for id in row for i in (mark if id == tab else [id])] if SPACE_MARK in text else row
            for text, row in zip(texts, rows, strict=True)
        ]


def _byte_labels(character: str) -> list[str]:
    written = character.encode(errors="surrogateescape")
    if not character.isprintable():
        return [f"<0x{byte:02X}>" for byte in written]
    size = len(written)
    return [f"{character} {i}/{size}" for i in range(1, size + 1)] if size > 1 else [character]


def learn_vocabulary(sentences: Sequence[str], size: int) -> Vocabulary:
    """A BPE vocabulary of `size` pieces, or of as near to it as these sentences allow.

    Characters take at most two thirds of it. Rarer ones, like unseen ones, are written as bytes.
    """
    sentences = [sentence[:1000] for sentence in sentences]  # The trainer skips longer ones.
    counts = Counter("".join(sentences))
    room = max(_ALPHABET, (size - _RESERVED) * 2 // 3)
    rare = {ord(character): " " for character, _ in counts.most_common()[room:]}
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(sentence.translate(rare) for sentence in sentences),
        model_writer=model,
        model_type="bpe",
        vocab_size=max(min(size, 1_000_000), _RESERVED + min(len(counts.keys() | " "), room + 1)),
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
    return Vocabulary(model.getvalue())
