"""A run's `metrics.jsonl`, in which damage to a line costs only that line.

Scripts read the log, so its lines hold nothing but figures. Their checksums lie in a file beside
it, eight bytes each, and each is written before its line.
"""

import contextlib
import json
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from tx.runtime.messages import warn
from tx.storage.checksums import checksum
from tx.storage.files import keep_copy, reading, write_whole

Figures = dict[str, Any]  # Of one line.

_CHECKSUM_BYTES = 8


class _Contents(NamedTuple):
    lines: list[bytes]  # Those that are intact.
    checksums: list[bytes]
    damaged: list[int]  # The numbers of the other lines.
    cut_line: bytes  # The last one, if it is still being written or a kill has cut it short.


class Appender(NamedTuple):
    lines: BinaryIO
    checksums: BinaryIO

    def append(self, figures: Figures) -> None:
        line = json.dumps(figures).encode()
        for file, content in (self.checksums, _checksum(line)), (self.lines, line + b"\n"):
            file.write(content)
            file.flush()

    def sync(self) -> None:
        for file in self.checksums, self.lines:
            os.fsync(file.fileno())


def read_log(path: Path) -> list[Figures]:
    return list(map(json.loads, _read(path).lines))


@contextlib.contextmanager
def continued_log(path: Path, is_kept: Callable[[Figures], bool]) -> Iterator[Appender]:
    """The log, open for more lines, with only those of its old ones that are to be kept."""
    lines, checksums, damaged, cut_line = _read(path)
    if damaged or cut_line:
        keep_copy(path)
    # Checksums are only ever added, so the two files agree wherever a kill comes between them.
    known = set(checksums)
    checksums += [each for each in map(_checksum, lines) if each not in known]
    write_whole(_checksums_path(path), b"".join(checksums))
    write_whole(path, b"".join(line + b"\n" for line in lines if is_kept(json.loads(line))))
    with path.open("ab") as log_file, _checksums_path(path).open("ab") as checksums_file:
        yield Appender(log_file, checksums_file)


def _read(path: Path) -> _Contents:
    text, packed = _content(path), _content(_checksums_path(path))
    starts = range(0, len(packed) - _CHECKSUM_BYTES + 1, _CHECKSUM_BYTES)
    checksums = [packed[start : start + _CHECKSUM_BYTES] for start in starts]
    # A line's first key parts it from the one before, even if their line end is damaged.
    *lines, last = re.split(rb'\r?\n|(?<=[^\n])(?=\{"step": )', text)
    cut_line = b"" if b"}" in last else last
    contents, known = _Contents([], checksums, [], cut_line), set(checksums)
    for number, line in enumerate(lines if cut_line else [*lines, last], 1):
        has_checksum = number <= len(checksums)  # Those of format 1 have none.
        if _checksum(line) in known or (not has_checksum and _holds_figures(line)):
            contents.lines.append(line)
        elif line:
            contents.damaged.append(number)
    if damaged := contents.damaged:
        more = f", as are {len(damaged) - 1:,} more" if len(damaged) > 1 else ""
        warn(f"Line {damaged[0]} of {path} is damaged, and is left out{more}.")
    return contents


def _holds_figures(line: bytes) -> bool:
    try:
        return isinstance(json.loads(line)["step"], int)
    except (ValueError, KeyError, TypeError):
        return False


def _content(path: Path) -> bytes:
    with reading(path):
        return path.read_bytes() if path.exists() else b""


def _checksum(line: bytes) -> bytes:
    return bytes.fromhex(checksum(line))


def _checksums_path(path: Path) -> Path:
    return path.with_suffix(".checksums")
