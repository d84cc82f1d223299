"""One checkpoint's folder, and whether it is whole, unfinished or damaged.

It holds `weights/` for inference, `training/` for resuming, and `progress.json`, which lists the
other files with their sizes and checksums. While tx writes or removes a checkpoint, that file is
`progress.json.partial`. So what a kill has left can be told from what has been damaged since.
"""

import dataclasses
import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tx.errors import UserError
from tx.storage.checksums import file_checksum, sealed, unsealed
from tx.storage.files import partial_path, reading, write_json
from tx.storage.progress import Progress, Validation

WEIGHTS, TRAINING, EVERYTHING = "weights", "training", ""


@dataclasses.dataclass(frozen=True)
class Damage:
    """What is wrong with a checkpoint. A failure to read it is no damage, and is raised instead."""

    path: Path
    fault: str

    def __str__(self) -> str:
        return f"{self.path} {self.fault}"


class CheckpointFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._record = path / "progress.json"
        self._marker = partial_path(self._record)

    def begin(self) -> None:
        self.path.mkdir(parents=True)
        self._marker.touch()

    def commit(self, progress: Progress) -> None:
        paths = sorted(p for p in self.path.rglob("*") if p.is_file() and p != self._marker)
        named = {path.relative_to(self.path).as_posix(): path for path in paths}
        sizes = {name: path.stat().st_size for name, path in named.items()}
        checksums = {name: file_checksum(path) for name, path in named.items()}
        self._write(progress, sizes, checksums)

    def amend(self, progress: Progress) -> None:
        if isinstance(record := self._read(), Damage):
            raise UserError(f"{record}. Train again to go on from an earlier checkpoint.")
        self._write(progress, *record[1:])

    def remove(self) -> None:
        if self.has_record():
            self._record.replace(self._marker)
        for entry in set(self.path.iterdir()) - {self._marker}:
            shutil.rmtree(entry) if entry.is_dir() and not entry.is_symlink() else entry.unlink()
        self._marker.unlink(missing_ok=True)
        self.path.rmdir()

    def has_record(self) -> bool:
        return self._record.exists()

    def is_unfinished(self) -> bool:
        """Whether tx is writing or removing it, or was killed at that."""
        with reading(self.path):
            try:
                names = {entry.name for entry in self.path.iterdir()}
            except FileNotFoundError:
                return True
            except NotADirectoryError:
                return False
        return not names or (self._marker.name in names and self._record.name not in names)

    def inspect(self, item: str) -> Progress | Damage:
        """Its progress, if the files of `item` have their sizes. It reads no array."""
        return self._check(item, compares_checksums=False)

    def verify(self, item: str) -> Progress | Damage:
        """Its progress, if the files of `item` have their sizes and checksums."""
        return self._check(item, compares_checksums=True)

    def _check(self, item: str, compares_checksums: bool) -> Progress | Damage:
        if isinstance(record := self._read(), Damage):
            return record
        progress, sizes, checksums = record
        sizes = {name: size for name, size in sizes.items() if name.startswith(item)}
        return next(self._faults(sizes, checksums if compares_checksums else {}), progress)

    def _faults(self, sizes: dict[str, int], checksums: dict[str, str]) -> Iterator[Damage]:
        for name, size in sizes.items():
            with reading(path := self.path / name):
                try:
                    if (found := path.stat().st_size) != size:
                        yield Damage(path, f"has {found:,} bytes, not {size:,}")
                    elif name in checksums and file_checksum(path) != checksums[name]:
                        yield Damage(path, "does not match its checksum")
                except (FileNotFoundError, NotADirectoryError):
                    yield Damage(path, "is missing")

    def _write(self, progress: Progress, sizes: dict[str, int], checksums: dict[str, str]) -> None:
        record = {"progress": dataclasses.asdict(progress), "files": sizes, "checksums": checksums}
        write_json(self._record, sealed(record))

    def _read(self) -> tuple[Progress, dict[str, int], dict[str, str]] | Damage:
        with reading(self._record):
            try:
                content = self._record.read_bytes()
            except (FileNotFoundError, NotADirectoryError):
                return Damage(self._record, "is missing")
        try:
            stored = json.loads(content)
            is_format_1 = set(stored) == {"progress", "files"}
            record = unsealed(stored, is_required=not is_format_1)
            progress = _progress(record["progress"])
            sizes = dict(record["files"])
        except (ValueError, KeyError, TypeError):
            return Damage(self._record, "is cut short or has changed")
        if progress.step != int(self.path.name):
            return Damage(self._record, f"is that of step {progress.step}")
        return progress, sizes, record.get("checksums", {})


def _progress(fields: Any) -> Progress:
    best = fields["best"] and Validation(*fields["best"])
    return Progress(**fields | {"best": best, "averaged_steps": tuple(fields["averaged_steps"])})
