"""Writes that a kill cannot spoil, and reads whose failure names the file."""

import contextlib
import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tx.errors import UserError


def write_json(path: Path, value: object) -> None:
    write_whole(path, (json.dumps(value, indent=2) + "\n").encode())


def read_json(path: Path) -> Any:
    with reading(path):
        return json.loads(path.read_bytes())


def write_whole(path: Path, content: bytes) -> None:
    """Replaces the file in one move, so that a kill or a full disk leaves the old one whole."""
    if path.exists() and path.read_bytes() == content:
        return
    partial = path.with_name(f"{path.name}.partial")
    with partial.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


@contextlib.contextmanager
def new_folder(flag: str, name: str | os.PathLike[str]) -> Iterator[Path]:
    """A folder to fill, which then appears under this name, whole or not at all."""
    folder = Path(name).expanduser().resolve()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"--{flag}={name} is in use. Give a new or empty folder.")
    nearest = next(place for place in (folder, *folder.parents) if place.exists())
    with tempfile.TemporaryDirectory(dir=nearest) as scratch:
        (partial := Path(scratch, "model")).mkdir()
        yield partial
        if nearest == folder:  # It may be a mount point, or the current directory: it must stay.
            for entry in sorted(partial.iterdir(), key=lambda entry: entry.name == "config.json"):
                entry.replace(folder / entry.name)
        else:
            folder.parent.mkdir(parents=True, exist_ok=True)
            partial.replace(folder)


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, RuntimeError) as error:
        cause = getattr(error, "strerror", "it is damaged")
        raise UserError(f"Cannot read {path}: {cause}. Restore it from a copy.") from None


@contextlib.contextmanager
def parsing(flag: str, path: Path, kind: str) -> Iterator[None]:
    """For a file of this kind that the user wrote, and named with this flag."""
    try:
        yield
    except OSError as error:
        raise UserError(f"Cannot read --{flag}={path}: {error.strerror}.") from None
    except UserError as error:
        raise UserError(f"In --{flag}={path}: {error}") from None
    except ValueError as error:
        raise UserError(f"--{flag}={path} is not {kind} in UTF-8: {error}.") from None
