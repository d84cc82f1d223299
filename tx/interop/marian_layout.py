"""Where Marian keeps each of our weights, for importing and for exporting.

Marian's positions have all sines before all cosines. Nothing else tells the d_model features apart,
so putting them in that order, in every weight, gives the very same model.
"""

import numpy as np

from tx.interop.family import EMBEDDING, OUTPUT_BIAS, Path

_MODULES = {"self_attention": "self_attn", "cross_attention": "encoder_attn"}
_PROJECTIONS = {"query": "q_proj", "key": "k_proj", "value": "v_proj", "output": "out_proj"}
_FEED_FORWARD = {"inner": "fc1", "outer": "fc2", "norm": "final_layer_norm"}
_OUTER: dict[Path, str] = {EMBEDDING: "model.shared.weight", OUTPUT_BIAS: "final_logits_bias"}


def name_of(path: Path) -> str:
    if path in _OUTER:
        return _OUTER[path]
    layer, module, role, kind = path
    if module == "feed_forward":
        name = _FEED_FORWARD[role]
    else:
        name = _MODULES[module] + ("_layer_norm" if role == "norm" else f".{_PROJECTIONS[role]}")
    return f"model.{layer.replace('_', '.layers.')}.{name}.{'bias' if kind == 'bias' else 'weight'}"


def their_shape(path: Path, shape: tuple[int, ...]) -> tuple[int, ...]:
    return (1, *shape) if path == OUTPUT_BIAS else shape[:: -1 if "kernel" in path else 1]


def to_marian(path: Path, ours: np.ndarray) -> np.ndarray:
    if (axis := _feature_axis(path)) is not None:
        ours = ours.take(_sines_first(ours.shape[axis]), axis)
    theirs = ours.T if "kernel" in path else ours
    return np.ascontiguousarray(theirs).reshape(their_shape(path, ours.shape))


def from_marian(path: Path, theirs: np.ndarray) -> np.ndarray:
    ours = theirs[0] if path == OUTPUT_BIAS else theirs.T if "kernel" in path else theirs
    axis = _feature_axis(path)
    return ours if axis is None else ours.take(np.argsort(_sines_first(ours.shape[axis])), axis)


def _sines_first(d_model: int) -> np.ndarray:
    return np.concatenate([np.arange(0, d_model, 2), np.arange(1, d_model, 2)])


def _feature_axis(path: Path) -> int | None:
    """The axis that runs over d_model, if one does."""
    if path == EMBEDDING or {"norm", "output", "outer"} & set(path):
        return -1
    return 0 if "kernel" in path else None
