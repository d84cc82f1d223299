"""The weights that a run does not train, which its checkpoints leave to one file beside them.

It is NumPy's archive, because that is written and read an array at a time. Orbax would hold several
copies of what may be most of the machine's memory.
"""

import os
from pathlib import Path
from typing import Any

import jax
import numpy as np

from tx.nn.types import Params
from tx.runtime.memory import aligned
from tx.storage.orbax_arrays import leaves_by_name


def write_frozen(path: Path, weights: Params) -> None:
    with path.open("wb") as file:
        np.savez(file, **leaves_by_name(weights, "/"))
        file.flush()
        os.fsync(file.fileno())


def read_frozen(path: Path, shapes: Params) -> Params:
    """The arrays in the structure of `shapes`. It raises ValueError if they do not fit that."""
    wanted = leaves_by_name(shapes, "/")
    with np.load(path) as archive:
        if set(archive) != set(wanted):
            raise ValueError("other names")
        leaves = [_fitted(archive[name], shape) for name, shape in wanted.items()]
    return jax.tree.unflatten(jax.tree.structure(shapes), leaves)


def _fitted(array: np.ndarray, shape: Any) -> np.ndarray:
    if array.dtype.kind == "V":  # The format has no name for bfloat16.
        array = array.view(shape.dtype)
    if array.shape != shape.shape:
        raise ValueError("other shapes")
    return aligned(array.astype(shape.dtype, copy=False))
