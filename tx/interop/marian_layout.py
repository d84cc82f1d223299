"""The order of the d_model features in Marian and Pegasus, for importing and for exporting.

Their positions have all sines before all cosines. Nothing else tells the features apart, so putting
them in that order, in every weight, gives the very same model.
"""

from typing import Any

import numpy as np
from jaxtyping import Float

from tx import nn
from tx.interop.family import EMBEDDING, OUTPUT_MATRIX, Path

_ON_THE_LAST_AXIS = {"norm", "encoder_norm", "decoder_norm", "output", "outer"}


def sines_first(path: Path, ours: np.ndarray) -> np.ndarray:
    """One of our weights, with its features in Marian's order."""
    axis = _feature_axis(path)
    return ours if axis is None else ours.take(_order(ours.shape[axis]), axis)


def interleaved(path: Path, weight: np.ndarray) -> np.ndarray:
    """The inverse of `sines_first`."""
    axis = _feature_axis(path)
    return weight if axis is None else weight.take(np.argsort(_order(weight.shape[axis])), axis)


def position_table(length: int, d_model: int) -> Float[np.ndarray, "length d_model"]:
    places: Any = np.arange(length)
    return sines_first(EMBEDDING, np.asarray(nn.sinusoids(places, d_model)))


def _order(d_model: int) -> np.ndarray:
    return np.concatenate([np.arange(0, d_model, 2), np.arange(1, d_model, 2)])


def _feature_axis(path: Path) -> int | None:
    """The axis that runs over d_model, if one does."""
    if path in (EMBEDDING, OUTPUT_MATRIX) or _ON_THE_LAST_AXIS & set(path):
        return -1
    return 0 if "kernel" in path else None
