"""Bytes → lines → clean text."""

import codecs
import contextlib
import io
import re
import unicodedata
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, BinaryIO, cast

import regex

from tx.errors import UserError

Pair = tuple[str, str]  # A source and its target.
File = Path | zipfile.Path

MAX_LINE = 1_000_000  # Characters. It bounds the memory that a file without line ends can take.
MAX_WHOLE = 200_000_000  # Bytes, unpacked, of a file in a format that is not read as a stream.
COMPRESSIONS = (".gz", ".bz2", ".xz", ".zst")
_CHUNK = 1 << 16
_INVISIBLE = regex.compile(r"[\p{Default_Ignorable_Code_Point}\p{Cc} ]*")
_NO_BREAK_SPACE = re.compile(r"(?<=\S)([\u00a0\u202f])(?=\S)")
LIST_EACH = "give each as its own `data.train` (in Python, as a list)"  # How corpora are joined.
NAME_THE_ENCODING = (
    "Save it as UTF-8, or name its encoding with `data.encoding` (utf-16, cp1252, gb18030, ...)."
)


def clean(text: str) -> str:
    """NFC without byte-order marks, each run of white space one space, the ends trimmed.

    Text in which no character can be seen is blank.
    """
    text = " ".join((text if text.isascii() else _composed(text)).split())
    if "!" <= text < "\x7f":  # Its first character can be seen. This is far quicker to tell.
        return text
    return "" if _INVISIBLE.fullmatch(text) else text


def clean_target(text: str) -> str:
    """As `clean`, but a no-break space between two other characters stays what it is."""
    if "\u00a0" not in text and "\u202f" not in text:
        return clean(text)
    parts = _NO_BREAK_SPACE.split(_composed(text).strip())
    parts[::2] = (" ".join(part.split()) for part in parts[::2])
    return clean(text) and "".join(parts)


def reversed_pair(pair: Pair) -> Pair:
    """A clean pair the other way round. Only a target keeps its no-break spaces."""
    return clean(pair[1]), pair[0]


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text.replace("\ufeff", ""))


def compression(path: File) -> str:
    """The end of the name that says how the file is compressed, or nothing."""
    return next((suffix for suffix in COMPRESSIONS if path.name.lower().endswith(suffix)), "")


def read_chunks(path: File) -> Iterator[bytes]:
    """The bytes of a file, unpacked if its name ends in one of `COMPRESSIONS`."""
    packing = compression(path).lstrip(".")
    try:
        with contextlib.ExitStack() as stack:
            stream: IO[bytes] = stack.enter_context(path.open("rb"))
            if packing:
                from xopen import xopen

                stream = stack.enter_context(xopen(stream, "rb", threads=0, format=packing))
            yield from _chunks(stream)
    except Exception as error:  # Each decompressor has its own, with no other base in common.
        if isinstance(error, OSError) and error.strerror:
            raise UserError(f"Cannot read {path}: {error.strerror}.") from None
        raise UserError(
            f"{path} is cut short, damaged or not packed as its name says ({error}). "
            "Download or copy it again."
        ) from None


def _chunks(stream: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: cast(io.BufferedIOBase, stream).read1(_CHUNK), b"")


def read_whole(path: File, remedy: str) -> bytes:
    """All the bytes of a file. `remedy` is the advice for one of over `MAX_WHOLE`."""
    content = io.BytesIO()
    for chunk in read_chunks(path):
        content.write(chunk)
        if content.tell() > MAX_WHOLE:
            raise UserError(f"{path} holds over {MAX_WHOLE:,} bytes, too many to load. {remedy}")
    return content.getvalue()


def read_lines(
    path: File, encoding: str = "utf-8", *, remedy: str = NAME_THE_ENCODING
) -> Iterator[str]:
    """The lines of a file, which may be compressed, as `stream_lines` gives them."""
    return _lines(read_chunks(path), str(path), encoding, remedy)


def stream_lines(
    stream: BinaryIO, name: str, encoding: str = "utf-8", *, remedy: str = NAME_THE_ENCODING
) -> Iterator[str]:
    """Every line as soon as it arrives, without its LF and not cleaned. Only LF ends a line.

    `remedy` is the advice for text that is not in this encoding.
    """
    return _lines(_chunks(stream), name, encoding, remedy)


def _lines(chunks: Iterator[bytes], name: str, encoding: str, remedy: str) -> Iterator[str]:
    decoder = codecs.getincrementaldecoder(encoding)()
    done, unended, more = 0, "", True

    def refuse(text_before: str, fault: str) -> UserError:
        number = done + text_before.count("\n") + 1
        return UserError(f"{name}, line {number}: {fault}")

    while more:
        chunk = next(chunks, b"")
        more = bool(chunk)
        try:
            text = decoder.decode(chunk, final=not more)
        except UnicodeError as error:
            good = error.object[: error.start] if isinstance(error, UnicodeDecodeError) else b""
            before = good.decode(encoding, "replace")
            raise refuse(before, f"this is not {encoding} text. {remedy}") from None
        if "\0" in text:  # UTF-16 and binary files can pass for UTF-8, but for these.
            before = text.partition("\0")[0]
            raise refuse(before, f"a NUL byte, so this is not {encoding} text. {remedy}")
        lines = (unended + text).split("\n")
        if len(lines[0]) > MAX_LINE:  # The others lie within one chunk.
            raise refuse(
                "", f"over {MAX_LINE:,} characters. Give one sentence a line, ended by LF."
            )
        unended = lines.pop()
        done += len(lines)
        yield from lines
    if not done and "\r" in unended.strip():
        raise refuse("", "the lines end in CR alone. Save the file with LF or CRLF line ends.")
    if unended:
        yield unended
