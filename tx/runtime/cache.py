"""Where downloads, prepared corpora and compiled code are kept between runs."""

import contextlib
import hashlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path

import platformdirs
import xxhash
from filelock import FileLock

from tx.runtime.messages import warn

_CHECKSUMS = "checksums"


def cache_folder(kind: str) -> Path:
    """The cache's folder for one kind of thing. It may not exist yet."""
    root = os.environ.get("TX_CACHE") or platformdirs.user_cache_dir("tx")
    return Path(root).expanduser().absolute() / kind


def cached(kind: str, key: object, build: Callable[[Path], object]) -> Path:
    """The folder that `build` fills, made once for each `key`, even by processes that race.

    Its files are compared with their checksums each time, and made again if they are damaged.
    """
    folder = _entry(kind, key)
    if not _is_whole(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if not _is_whole(folder):
                if (folder / _CHECKSUMS).exists():
                    warn(f"The cache's {folder} is damaged, and is made again.")
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                build(folder)
                (unfinished := folder.with_suffix(".partial")).write_bytes(_checksums(folder))
                unfinished.replace(folder / _CHECKSUMS)
    return folder


def find_cached(kind: str, key: object) -> Path | None:
    """The folder that `cached` has made for this key, if it is there and whole."""
    return folder if _is_whole(folder := _entry(kind, key)) else None


def checksum(path: Path) -> str:
    """A hash of the file's bytes that is about as fast as reading them."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_64).hexdigest()


def trim(folder: Path, most_bytes: int) -> None:
    """Deletes the files below `folder` that were used longest ago, until the rest fit."""
    with contextlib.suppress(OSError):  # Another process is at it too, or the folder is read-only.
        files = {path: path.stat() for path in folder.rglob("*") if path.is_file()}
        excess = sum(status.st_size for status in files.values()) - most_bytes
        for path in sorted(files, key=lambda path: max(files[path].st_atime, files[path].st_mtime)):
            if excess <= 0:
                break
            path.unlink(missing_ok=True)
            excess -= files[path].st_size


def _entry(kind: str, key: object) -> Path:
    return cache_folder(kind) / hashlib.sha256(repr(key).encode()).hexdigest()[:32]


def _is_whole(folder: Path) -> bool:
    """The checksums are written last, so they also tell that the folder was finished."""
    try:
        return (folder / _CHECKSUMS).read_bytes() == _checksums(folder)
    except FileNotFoundError:
        return False


def _checksums(folder: Path) -> bytes:
    paths = sorted(p for p in folder.rglob("*") if p.is_file() and p != folder / _CHECKSUMS)
    lines = (f"{checksum(path)} {path.relative_to(folder).as_posix()}\n" for path in paths)
    return "".join(lines).encode()
