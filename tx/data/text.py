"""Bytes → lines → clean text."""

import codecs
import gzip
import io
import re
import unicodedata
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, cast

import regex

from tx.errors import UserError

Pair = tuple[str, str]  # A source and its target.

MAX_LINE = 1_000_000  # Characters. It bounds the memory that a file without line ends can take.
_CHUNK = 1 << 16
_INVISIBLE = regex.compile(r"[\p{Default_Ignorable_Code_Point}\p{Cc} ]*")
_NO_BREAK_SPACE = re.compile(r"(?<=\S)([\u00a0\u202f])(?=\S)")
_NAME_THE_ENCODING = (
    "Save it as UTF-8, or name its encoding with --data.encoding (utf-16, cp1252, gb18030, ...)."
)


def clean(text: str) -> str:
    """NFC without byte-order marks, each run of white space one space, the ends trimmed.

    Text in which no character can be seen is blank.
    """
    text = " ".join(_composed(text).split())
    return "" if _INVISIBLE.fullmatch(text) else text


def clean_target(text: str) -> str:
    """As `clean`, but a no-break space between two other characters stays what it is."""
    if "\u00a0" not in text and "\u202f" not in text:
        return clean(text)
    parts = _NO_BREAK_SPACE.split(_composed(text).strip())
    parts[::2] = (" ".join(part.split()) for part in parts[::2])
    return clean(text) and "".join(parts)


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text.replace("\ufeff", ""))


def read_lines(
    path: Path, encoding: str = "utf-8", *, remedy: str = _NAME_THE_ENCODING
) -> Iterator[str]:
    """The lines of a file, as `stream_lines` gives them. A name that ends in .gz means gzip."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as stream:
            yield from stream_lines(cast(BinaryIO, stream), str(path), encoding, remedy=remedy)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise UserError(
            f"{path} is cut short, damaged or not gzip ({error}). Download or copy it again."
        ) from None
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None


def stream_lines(
    stream: BinaryIO, name: str, encoding: str = "utf-8", *, remedy: str = _NAME_THE_ENCODING
) -> Iterator[str]:
    """Every line as soon as it arrives, without its LF and not cleaned. Only LF ends a line.

    `remedy` is the advice for text that is not in this encoding.
    """
    decoder = codecs.getincrementaldecoder(encoding)()
    done, unended, more = 0, "", True

    def refuse(text_before: str, fault: str) -> UserError:
        number = done + text_before.count("\n") + 1
        return UserError(f"{name}, line {number}: {fault}")

    while more:
        chunk = cast(io.BufferedIOBase, stream).read1(_CHUNK)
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
