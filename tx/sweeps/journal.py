"""Optuna's journal file, with a checksum in each line. Lines of format 1 have none."""

import json
import os
from collections.abc import Generator
from pathlib import Path
from typing import Any

from optuna.storages.journal import JournalFileBackend

from tx.errors import WorkdirError
from tx.runtime.messages import warn
from tx.storage.checksums import sealed, unsealed
from tx.storage.files import keep_copy, reading, set_aside


class Journal(JournalFileBackend):
    """Open it under the study's lock: it sets a damaged file aside, and starts an empty one."""

    def __init__(self, path: Path, lock: Any) -> None:
        if path.exists():
            _clear_damage(path)
        super().__init__(str(path), lock)
        self._path, self._first_line = path, b""

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        self._check_is_same_file()
        super().append_logs(list(map(sealed, logs)))

    def read_logs(self, log_number_from: int) -> Generator[dict[str, Any], None, None]:
        self._check_is_same_file()
        try:
            for log in super().read_logs(log_number_from):
                yield unsealed(log, is_required=False)
        except ValueError:
            raise self._lost() from None

    def _check_is_same_file(self) -> None:
        """Another process may have set it aside. The first line holds its writer's random id."""
        with self._path.open("rb") as file:
            line = file.readline()
        if not line.startswith(self._first_line):
            raise self._lost()
        self._first_line = line

    def _lost(self) -> WorkdirError:
        return WorkdirError(
            f"{self._path} was damaged while the sweep ran. No trial is lost: run the same command."
        )


def _clear_damage(path: Path) -> None:
    with reading(path):
        content = path.read_bytes()
    *lines, cut_line = content.split(b"\n")
    for number, line in enumerate(lines, 1):
        try:
            unsealed(json.loads(line), is_required=False)
        except ValueError:
            warn(f"Line {number} of {path} is damaged, so it is made again from sweep.json.")
            set_aside(path, path.parent)
            return
    if cut_line:  # A full disk or a lost runtime can leave half a line.
        keep_copy(path)
        os.truncate(path, len(content) - len(cut_line))
