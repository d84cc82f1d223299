"""The tensors in safetensors files, read a block of rows at a time, in float32."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes  # noqa: F401  With it, NumPy knows bfloat16.
import numpy as np

from tx.errors import UserError

_BLOCK = 2**22  # Values.
_FLOATS = "F64", "F32", "F16", "BF16"


class StoredTensor(NamedTuple):
    model: str
    file: Path
    name: str
    shape: tuple[int, ...]
    dtype: str

    def blocks(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Each block, with the rows that it holds."""
        if self.dtype not in _FLOATS:
            raise UserError(
                f"{self.model} has {self.name} in {self.dtype}, and tx reads no quantised weights. "
                "Import the model that it was made from."
            )
        step = max(_BLOCK // math.prod(self.shape[1:]), 1)
        for start in range(0, self.shape[0], step):
            rows = slice(start, min(start + step, self.shape[0]))
            # The file is mapped, and what has been read counts as memory until it is closed.
            with _opened(self.model, self.file) as stored:
                block = stored.get_slice(self.name)[rows]
            yield rows, block.astype(np.float32, copy=False)


def stored_tensors(model: str, file: Path) -> dict[str, StoredTensor]:
    """What the file's header lists. No value is read yet."""
    with _opened(model, file) as stored:
        names = stored.keys()
        views = {name: stored.get_slice(name) for name in names}
        return {
            name: StoredTensor(model, file, name, tuple(view.get_shape()), view.get_dtype())
            for name, view in views.items()
        }


@contextlib.contextmanager
def _opened(model: str, file: Path) -> Iterator[Any]:
    import safetensors

    try:
        with safetensors.safe_open(file, "numpy") as stored:
            yield stored
    except (safetensors.SafetensorError, OSError, TypeError) as error:
        raise UserError(f"Cannot read {file.name} of {model}: {error}.") from None
