"""Where downloads, prepared corpora and compiled code are kept between runs."""

import hashlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path

import platformdirs
from filelock import FileLock


def cache_folder(kind: str) -> Path:
    """The cache's folder for one kind of thing. It may not exist yet."""
    root = os.environ.get("TX_CACHE") or platformdirs.user_cache_dir("tx")
    return Path(root).expanduser().absolute() / kind


def cached(kind: str, key: object, build: Callable[[Path], object]) -> Path:
    """The folder that `build` fills, made once for each `key`, even by processes that race."""
    folder = cache_folder(kind) / hashlib.sha256(repr(key).encode()).hexdigest()[:32]
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if not folder.exists():
                partial = folder.with_suffix(".partial")
                shutil.rmtree(partial, ignore_errors=True)
                partial.mkdir()
                build(partial)
                partial.rename(folder)
    return folder
