"""Where downloads, prepared corpora and compiled code are kept between runs."""

import os
from pathlib import Path

import platformdirs


def cache_folder(kind: str) -> Path:
    """The cache's folder for one kind of thing. It may not exist yet."""
    root = os.environ.get("TX_CACHE") or platformdirs.user_cache_dir("tx")
    return Path(root).expanduser().absolute() / kind
