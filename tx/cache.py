"""Where downloads, prepared corpora and compiled code are kept between runs."""

import hashlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path

import platformdirs
from filelock import FileLock

_SIZES = "sizes"


def cache_folder(kind: str) -> Path:
    """The cache's folder for one kind of thing. It may not exist yet."""
    root = os.environ.get("TX_CACHE") or platformdirs.user_cache_dir("tx")
    return Path(root).expanduser().absolute() / kind


def cached(kind: str, key: object, build: Callable[[Path], object]) -> Path:
    """The folder that `build` fills, made once for each `key`, even by processes that race."""
    folder = cache_folder(kind) / hashlib.sha256(repr(key).encode()).hexdigest()[:32]
    if not _is_whole(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if not _is_whole(folder):
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                build(folder)
                (folder / _SIZES).write_text(_sizes(folder))
    return folder


def _is_whole(folder: Path) -> bool:
    """The sizes are written last, and also show a file that a power cut has shortened."""
    try:
        return (folder / _SIZES).read_text() == _sizes(folder)
    except FileNotFoundError:
        return False


def _sizes(folder: Path) -> str:
    paths = sorted(path for path in folder.iterdir() if path.name != _SIZES)
    return repr([(path.name, path.stat().st_size) for path in paths])
