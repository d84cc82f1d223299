"""What tx has worked out about a corpus, kept in the cache so that the next launch need not.

A memo only saves time: where the cache cannot be read or written, the work is done again. It is
found only by the code that wrote it, so no old memo can hide a better reader.
"""

import contextlib
import functools
import importlib.metadata
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from tx.config import directions, languages, specs
from tx.runtime.cache import cached, checksum, find_cached

Memo = dict[str, Any]  # Each value is a NumPy array, or something that JSON can hold.

_LIBRARIES = (  # Those that have a say in what a file's pairs are, or in how they are judged.
    "langcodes language_data lxml numpy py3langid pyarrow python-calamine regex sentencex "
    "tensorflow-datasets translate-toolkit xopen"
)
# Taken on import, since the files may change under a process that goes on with the old code.
_CODE = [
    checksum(path)
    for path in (
        *sorted(Path(__file__).parent.rglob("[!.]*.py")),
        *(Path(str(module.__file__)) for module in (directions, languages, specs)),
    )
]


def remembered(kind: str, key: object, compute: Callable[[], Memo]) -> Memo:
    """What `compute` gives, which must follow from `key` and the code in `tx.data` alone."""
    if (memo := recall(kind, key)) is None:
        keep(kind, key, memo := compute())
    return memo


def recall(kind: str, key: object) -> Memo | None:
    with contextlib.suppress(OSError):
        if folder := find_cached(kind, (key, _CODE, _versions())):
            arrays = {path.stem: np.load(path) for path in folder.glob("*.npy")}
            return json.loads((folder / "values.json").read_bytes()) | arrays
    return None


def keep(kind: str, key: object, memo: Memo) -> None:
    arrays = {name: value for name, value in memo.items() if isinstance(value, np.ndarray)}

    def write(folder: Path) -> None:
        for name, array in arrays.items():
            np.save(folder / f"{name}.npy", array)
        values = {name: value for name, value in memo.items() if name not in arrays}
        (folder / "values.json").write_text(json.dumps(values))

    with contextlib.suppress(OSError):
        cached(kind, (key, _CODE, _versions()), write)


@functools.cache
def _versions() -> dict[str, str]:
    versions = {"python": sys.version}
    for name in _LIBRARIES.split():
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions
