"""What every vocabulary offers: text becomes ids here, and ids become text."""

import abc
import hashlib
import itertools
import re
from collections.abc import Sequence

SPACE_MARK = "\u2581"  # SentencePiece writes a space so, and would turn a real one into a space.
_BYTE = re.compile("<0x[0-9A-F]{2}>")


class Vocabulary(abc.ABC):
    """Owns the special ids, the number of embedding rows and the tokeniser of each side."""

    files: dict[str, bytes]  # All that a workdir must keep of it, by name.
    tokenisers: tuple[bytes, bytes]  # The SentencePiece models of the source and the target.
    pieces: list[str]  # What each id stands for.
    start_id: int
    end_id: int
    unknown_id: int  # Only an imported vocabulary needs it: ours spells anything in bytes.
    unwritable_ids: tuple[int, ...]

    @abc.abstractmethod
    def encode_source(self, texts: Sequence[str]) -> list[list[int]]:
        """The ids of each clean sentence, with the end token."""

    @abc.abstractmethod
    def encode_target(self, texts: Sequence[str]) -> list[list[int]]:
        """The ids of each clean sentence, with the end token."""

    @abc.abstractmethod
    def decode_target(self, ids: Sequence[int]) -> str:
        """One clean line, even if the ids spell a line end in bytes."""

    def lacking(self, text: str, side: int) -> str:
        """The characters of a source (side 0) or a target (side 1) that have no id."""
        return ""

    @property
    def size(self) -> int:
        return len(self.pieces)

    @property
    def checksum(self) -> str:
        return hashlib.sha256(b"".join(self.files.values())).hexdigest()

    def labels(self, ids: Sequence[int]) -> list[str]:
        """A name for each id of a sentence. The bytes of 傘 are "傘 1/3" and so on."""
        labels: list[str] = []
        pieces = (self.pieces[i] for i in ids)
        for are_bytes, run in itertools.groupby(pieces, lambda piece: bool(_BYTE.fullmatch(piece))):
            if are_bytes:
                text = bytes(int(piece[1:-1], 16) for piece in run).decode(errors="surrogateescape")
                labels += [label for character in text for label in _byte_labels(character)]
            else:
                labels += run
        return labels


def _byte_labels(character: str) -> list[str]:
    written = character.encode(errors="surrogateescape")
    if not character.isprintable():
        return [f"<0x{byte:02X}>" for byte in written]
    size = len(written)
    return [f"{character} {i}/{size}" for i in range(1, size + 1)] if size > 1 else [character]
