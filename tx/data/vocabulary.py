"""What every vocabulary offers: text becomes ids here, and ids become text."""

import abc
import copy
import functools
import hashlib
import itertools
import re
from collections.abc import Iterable, Sequence
from typing import Any, Literal, Self, overload

from tx.config.languages import standard_name
from tx.data.text import clean, clean_target
from tx.errors import UserError

Side = Literal["source", "target"]

SPACE_MARK = "\u2581"  # SentencePiece writes a space so, and would turn a real one into a space.
_BYTE = re.compile("<0x[0-9A-F]{2}>")


def language_token(language: str) -> str:
    """As OPUS-MT spells it, so that transformers' tokeniser finds it in an exported model."""
    return f">>{language}<<"


def is_language_token(piece: str) -> bool:
    return piece == language_token(piece[2:-2])


def tag_token(tag: str) -> str:
    return f"<tag:{tag}>"


class Vocabulary(abc.ABC):
    """Turns text into the ids and subword pieces that a model reads, and ids back into text.

    Get one as `translator.vocabulary`. `encode`, `to_pieces` and `decode` each take one sentence
    or a list of them. Both languages share the ids. A vocabulary that tx learnt also splits both
    alike, but an imported one may not, so pass `side="target"` for translations.

    Attributes:
        pieces: The piece that each id stands for. "▁" in a piece is a space.
        size: The number of ids, which is also the number of the embedding's rows.
        start_id: The id that the decoder reads before the first token of a translation.
        end_id: The id that ends every sentence.
        unknown_id: The id for a character that an imported vocabulary lacks. A learnt one
            never gives it, as it spells such a character in bytes.

    Example:
        >>> vocabulary = tx.load("runs/demo").vocabulary
        >>> vocabulary.to_pieces("I am a student.")
        ['▁I', '▁a', 'm', '▁a', '▁student', '.', '</s>']
        >>> vocabulary.decode(vocabulary.encode("I am a student."))
        'I am a student.'
    """

    pieces: list[str]
    start_id: int
    end_id: int
    unknown_id: int
    unwritable_ids: tuple[int, ...]  # Decoding never chooses these.
    files: dict[str, bytes]  # All that a workdir must keep of it, by name.
    tokenisers: tuple[bytes, bytes]  # The SentencePiece models of the source and the target.
    reserved: dict[str, int]  # The ids of languages' tokens and of tags. No text gives one.
    marks: tuple[int, ...] = ()  # Those of them that this object puts before each source.
    target_marks: tuple[int, ...] = ()  # And before each target. The model is given them.
    is_many_to_many = False  # Whether it pairs any two `languages`, and must be told both.

    @property
    def size(self) -> int:
        """The number of ids."""
        return len(self.pieces)

    @overload
    def encode(self, text: str, side: Side = ...) -> list[int]: ...  # type: ignore[overload-overlap]
    @overload
    def encode(self, text: Iterable[str], side: Side = ...) -> list[list[int]]: ...
    def encode(self, text: str | Iterable[str], side: Side = "source") -> list[Any]:
        """Turns text into ids, exactly as training does.

        Args:
            text: A sentence, or several. Its white space and Unicode form are cleaned first.
            side: "source" or "target".

        Returns:
            The sentence's ids, or a list of them for each sentence. The last is `end_id`. A
            source begins with the model's task prefix or its target language's token, if any.
            In M2M-100 and NLLB, once the direction is chosen, each side begins with its own
            language's token.

        Example:
            >>> rows = vocabulary.encode(["我是学生。", "他是老师。"], side="target")
        """
        _check_side(side)
        if isinstance(text, str):
            return self.encode([text], side)[0]
        texts = list(text) if isinstance(text, Iterable) else [text]
        for wrong in (each for each in texts if not isinstance(each, str)):
            raise UserError(f"Give a string or a list of strings, not {wrong!r}.")
        if side == "source":
            return self.encode_source(list(map(clean, texts)))
        return self.encode_target(list(map(clean_target, texts)))

    @overload
    def to_pieces(self, text: str, side: Side = ...) -> list[str]: ...  # type: ignore[overload-overlap]
    @overload
    def to_pieces(self, text: Iterable[str], side: Side = ...) -> list[list[str]]: ...
    def to_pieces(self, text: str | Iterable[str], side: Side = "source") -> list[Any]:
        """Splits text into subword pieces: one for each id that `encode` gives.

        Args:
            text: A sentence, or several.
            side: "source" or "target".

        Returns:
            The sentence's pieces, or a list of them for each sentence.

        Example:
            >>> vocabulary.to_pieces("I am a student.")
            ['▁I', '▁a', 'm', '▁a', '▁student', '.', '</s>']
        """
        if isinstance(text, str):
            return self.to_pieces([text], side)[0]
        return [[self.pieces[i] for i in ids] for ids in self.encode(text, side)]

    def decode(self, ids: Iterable[Any], side: Side = "source") -> Any:
        """Turns ids back into text.

        A sentence ends at its first `end_id`, so padding after that does no harm. (A row of a
        training batch packs several sentences: pick one by its `segments`.) The special ids and
        a source's task prefix give no text.

        Args:
            ids: The ids of a sentence, or a row of them for each of several. Lists and NumPy or
                JAX arrays all do.
            side: "source" or "target".

        Returns:
            A string, or a list with one for each row. No ids at all give the empty string.

        Example:
            >>> best = translator.nbest(["I am a student."])[0][0]
            >>> vocabulary.decode(best.ids, side="target")
            '我是学生。'
        """
        _check_side(side)
        given = _as_list(ids)
        if given and all(isinstance(row, Iterable) and not isinstance(row, str) for row in given):
            return [self._decode_row(_as_list(row), side) for row in given]
        return self._decode_row(given, side)

    def _decode_row(self, ids: list[Any], side: Side) -> str:
        ids = list(itertools.takewhile(lambda i: i != self.end_id, ids))
        for wrong in (i for i in ids if not isinstance(i, int) or not 0 <= i < self.size):
            raise UserError(f"An id is a whole number from 0 to {self.size - 1}, not {wrong!r}.")
        silent = {self.start_id, self.unknown_id, *self.reserved.values()}
        written = [i for i in ids if i not in silent]
        return self.decode_source(written) if side == "source" else self.decode_target(written)

    # What each kind of vocabulary supplies. tx calls these itself, on text that is clean already.

    @abc.abstractmethod
    def encode_source(self, texts: Sequence[str]) -> list[list[int]]:
        """The ids of each clean source, with the end token. `encode` takes any text."""

    @abc.abstractmethod
    def encode_target(self, texts: Sequence[str]) -> list[list[int]]:
        """The ids of each clean target, with the end token. `encode` takes any text."""

    @abc.abstractmethod
    def decode_source(self, ids: Sequence[int]) -> str:
        """One source as a clean line, without its task prefix. `decode` also checks the ids."""

    @abc.abstractmethod
    def decode_target(self, ids: Sequence[int]) -> str:
        """One target as a clean line, even if the ids spell a line end in bytes."""

    @abc.abstractmethod
    def reserving(self, tokens: Sequence[str]) -> "Vocabulary":
        """With an id for each of these tokens too. New ids come after all the others."""

    @abc.abstractmethod
    def with_pieces(self, pieces: Sequence[str], tokenisers: tuple[bytes, bytes]) -> "Vocabulary":
        """With these pieces in this order, which these SentencePiece models give."""

    def pieces_beyond(self, other: "Vocabulary") -> list[str]:
        """Those that the other lacks."""
        known = set(other.pieces)
        return [piece for piece in self.pieces if piece not in known]

    def with_language(self, code: str) -> "Vocabulary":
        """With a token for this language too."""
        return self.reserving([language_token(code)])

    @property
    def language_tokens(self) -> dict[str, str]:
        """The piece of each of `languages`."""
        return {token[2:-2]: token for token in self.reserved if is_language_token(token)}

    @property
    def languages(self) -> list[str]:
        """Those that have a token. If any has, the model must be told the target's."""
        return list(self.language_tokens)

    def marking(
        self, target: str | None, tag: str | None = None, source: str | None = None
    ) -> Self:
        """A view that begins each sentence with its tokens for this direction and tag."""
        before_source, before_target = self.direction_tokens(source, target)
        marks, target_marks = (
            tuple(self.reserved[token] for token in tokens if token in self.reserved)
            for tokens in ([before_source, tag and tag_token(tag)], [before_target])
        )
        if (marks, target_marks) == (self.marks, self.target_marks):
            return self
        view = copy.copy(self)
        view.marks, view.target_marks, view.known_corpora = marks, target_marks, self.known_corpora
        return view

    def direction_tokens(
        self, source: str | None, target: str | None
    ) -> tuple[str | None, str | None]:
        """The token that tells the direction before a source, and the one before a target."""
        return language_token(standard_name(target)) if target and self.languages else None, None

    def lacking(self, text: str, side: int) -> str:
        """The characters of a source (side 0) or a target (side 1) that have no id."""
        return ""

    @property
    def checksum(self) -> str:
        """The SHA-256 of its files, which tells whether two vocabularies are the same."""
        return hashlib.sha256(b"".join(self.files.values())).hexdigest()

    @functools.cached_property
    def known_corpora(self) -> dict[object, Any]:
        """For tx's own use: what a `Translator` needs of each corpus that this object came with."""
        return {}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Vocabulary) and self.files == other.files

    def __hash__(self) -> int:
        return hash(self.checksum)

    def labels(self, ids: Sequence[int]) -> list[str]:
        """A label for each id, to show in a picture. The bytes of 傘 are "傘 1/3" and so on."""
        labels: list[str] = []
        pieces = (self.pieces[i] for i in ids)
        for are_bytes, run in itertools.groupby(pieces, lambda piece: bool(_BYTE.fullmatch(piece))):
            if are_bytes:
                text = bytes(int(piece[1:-1], 16) for piece in run).decode(errors="surrogateescape")
                labels += [label for character in text for label in _byte_labels(character)]
            else:
                labels += run
        return labels


def _check_side(side: str) -> None:
    if side not in ("source", "target"):
        raise UserError(f'The side is "source" or "target", not {side!r}.')


def _as_list(ids: Any) -> list[Any]:
    """Arrays and their scalars become Python's lists and numbers."""
    ids = ids.tolist() if hasattr(ids, "tolist") else ids
    if isinstance(ids, str | bytes) or not isinstance(ids, Iterable):
        raise UserError(f"Give a list of ids, or a list of such lists, not {ids!r}.")
    return [each.tolist() if hasattr(each, "tolist") else each for each in ids]


def _byte_labels(character: str) -> list[str]:
    written = character.encode(errors="surrogateescape")
    if not character.isprintable():
        return [f"<0x{byte:02X}>" for byte in written]
    size = len(written)
    return [f"{character} {i}/{size}" for i in range(1, size + 1)] if size > 1 else [character]
