"""A corpus's clean pairs in a temporary file, so that one launch parses the corpus only once."""

import contextlib
import itertools
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from typing import IO

import numpy as np
from jaxtyping import Bool

from tx.data.text import Pair
from tx.runtime.cache import cache_folder

_BLOCK = 1 << 20  # Bytes.


def as_lines(pairs: Iterable[Pair]) -> bytes:
    """Clean text holds neither tabs nor line ends."""
    return "".join([f"{source}\t{target}\n" for source, target in pairs]).encode()


class CleanCopy:
    """The file has no name, so it goes with this object, or with a process that is killed.

    It lies in the cache, because the usual place for temporary files may be memory.
    """

    def __init__(self) -> None:
        self.is_whole = False  # Not so if the cache is read-only or full.
        with contextlib.suppress(OSError):
            (folder := cache_folder("corpora")).mkdir(parents=True, exist_ok=True)
            self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
            self._close = weakref.finalize(self, _close, self._file)
            self.is_whole = True

    def add(self, lines: bytes) -> None:
        try:
            if self.is_whole:
                self._file.write(lines)
                self._file.flush()
        except OSError:
            self.discard()

    def discard(self) -> None:
        if self.is_whole:
            self.is_whole = False
            self._close()

    def pairs(self, chosen: Bool[np.ndarray, " pairs"]) -> Iterator[Pair]:
        lines = itertools.chain.from_iterable(self._blocks())
        for line in itertools.compress(lines, chosen.tobytes()):
            source, _, target = line[:-1].decode().partition("\t")
            yield source, target

    def _blocks(self) -> Iterator[list[bytes]]:
        self._file.seek(0)
        while lines := self._file.readlines(_BLOCK):
            place = self._file.tell()
            yield lines
            self._file.seek(place)  # Another iterator may have read in between.


def _close(file: IO[bytes]) -> None:
    with contextlib.suppress(OSError):  # It tries once more to write what did not fit.
        file.close()
