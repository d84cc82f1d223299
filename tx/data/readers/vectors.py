"""Files of word vectors, in a stream: word2vec's text and binary formats, GloVe, fastText's .vec.

gensim's readers hold every word in memory; these keep only the ones that are wanted.
"""

import gzip
import itertools
import re
import zlib
from collections.abc import Container, Iterator
from pathlib import Path
from typing import IO

import numpy as np
from jaxtyping import Float

from tx.data.text import MAX_LINE, clean
from tx.errors import UserError

Vector = Float[np.ndarray, " width"]

_HEADER = re.compile(rb"(?:\xef\xbb\xbf)?(\d+)[ \t]+([1-9]\d{0,4})\s*")  # Words, and their width.
_WORD = re.compile(rb"[^ \t]*")
_NUMBER = re.compile(rb"[-+]?\.?\d[\d.eE+-]*")
_FORMATS = (
    "Give an unzipped word2vec, GloVe or fastText .vec file in UTF-8 with LF or CRLF line ends; "
    "name word2vec's binary format .bin."
)


def read_vectors(path: Path, wanted: Container[str]) -> dict[str, Vector]:
    """The first vector of each wanted word."""
    name = path.name.lower()
    read = _binary if name.removesuffix(".gz").endswith(".bin") else _text
    vectors: dict[str, Vector] = {}
    try:
        with gzip.open(path) if name.endswith(".gz") else path.open("rb") as stream:
            for word, vector in read(stream, path, wanted):  # type: ignore[arg-type]
                if not np.isfinite(vector).all():
                    raise UserError(f"{path}: the vector of {word!r} is not finite.")
                vectors.setdefault(word, vector)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise UserError(f"{path} is cut short or damaged ({error}). Download it again.") from None
    return vectors


def _text(stream: IO[bytes], path: Path, wanted: Container[str]) -> Iterator[tuple[str, Vector]]:
    numbered = enumerate(iter(lambda: stream.readline(MAX_LINE), b""), 1)
    lines: Iterator[tuple[int, bytes]] = (
        (number, line) for number, line in numbered if not line.isspace()
    )
    number, line = next(lines, (1, b""))
    if header := _HEADER.fullmatch(line):
        promised, width = map(int, header.groups())
    else:  # GloVe has no header.
        numbers = itertools.takewhile(_NUMBER.fullmatch, reversed(line.split()[1:]))
        promised, width = None, len(list(numbers))
        if width < 2 or b"\r" in line.strip():
            raise UserError(f"{path}, line {number}: not a word and its numbers. {_FORMATS}")
        lines = itertools.chain([(number, line)], lines)
    count = 0
    for number, line in lines:
        count += 1
        word = _decode(_WORD.match(line)[0])  # type: ignore[index]
        if word in wanted or not line.endswith(b"\n"):  # A file that broke off shows at its end.
            *words, vector = _parse(line, width, f"{path}, line {number}")
            if word in wanted and len(words) == 1:  # Not "new york", when "new" is wanted.
                yield word, vector
    if promised not in (None, count):
        raise UserError(f"{path} has {count:,} words, but its header says {promised:,}. {_FORMATS}")


def _parse(line: bytes, width: int, where: str) -> list:
    """A line's words, and then its vector."""
    fields = line.split()
    try:
        if len(fields) <= width or len(line) == MAX_LINE:
            raise ValueError
        return [*fields[:-width], np.array(fields[-width:], np.float32)]
    except ValueError:
        raise UserError(f"{where}: not a word and {width} numbers. {_FORMATS}") from None


def _binary(stream: IO[bytes], path: Path, wanted: Container[str]) -> Iterator[tuple[str, Vector]]:
    header = _HEADER.fullmatch(stream.readline(100))
    if not header:
        raise UserError(f"{path} is not in word2vec's binary format. From fastText, give the .vec.")
    count, width = map(int, header.groups())
    for index in range(count):
        letters = itertools.islice(iter(lambda: stream.read(1), b" "), 1000)
        word, values = _decode(b"".join(letters)), stream.read(4 * width)
        if len(values) < 4 * width:
            raise UserError(
                f"{path} ends after {index:,} of its {count:,} words. Download it again."
            )
        if word in wanted:
            yield word, np.frombuffer(values, "<f4")
    if stream.read(100).strip():
        raise UserError(f"{path} goes on after the {count:,} words of its header. {_FORMATS}")


def _decode(word: bytes) -> str:
    return clean(word.decode(errors="replace"))  # word2vec cuts long words inside a character.
