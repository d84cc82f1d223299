"""Where transformers keeps each of our weights in Marian, Pegasus and M2M-100.

All three descend from its BART, and share that model's names.
"""

import numpy as np

from tx.interop.family import EMBEDDING, OUTPUT_BIAS, OUTPUT_MATRIX, Path

STACKS = "model.encoder", "model.decoder"
# Tied weights are stored under any of their names.
EMBEDDINGS = ["model.shared.weight", *(f"{stack}.embed_tokens.weight" for stack in STACKS)]

_MODULES = {"self_attention": "self_attn", "cross_attention": "encoder_attn"}
_PROJECTIONS = {"query": "q_proj", "key": "k_proj", "value": "v_proj", "output": "out_proj"}
_FEED_FORWARD = {"inner": "fc1", "outer": "fc2", "norm": "final_layer_norm"}
_OUTER: dict[Path, str] = {
    EMBEDDING: EMBEDDINGS[0],
    OUTPUT_MATRIX: "lm_head.weight",
    OUTPUT_BIAS: "final_logits_bias",
}


def name_of(path: Path) -> str:
    if path in _OUTER:
        return _OUTER[path]
    (stack, part), kind = path[0].split("_"), "bias" if path[-1] == "bias" else "weight"
    if part == "norm":
        return f"model.{stack}.layer_norm.{kind}"
    _, module, role, _ = path
    if module == "feed_forward":
        name = _FEED_FORWARD[role]
    else:
        name = _MODULES[module] + ("_layer_norm" if role == "norm" else f".{_PROJECTIONS[role]}")
    return f"model.{stack}.layers.{part}.{name}.{kind}"


def their_shape(path: Path, shape: tuple[int, ...]) -> tuple[int, ...]:
    return (1, *shape) if path == OUTPUT_BIAS else shape[:: -1 if "kernel" in path else 1]


def to_bart(path: Path, ours: np.ndarray) -> np.ndarray:
    return ours[None] if path == OUTPUT_BIAS else ours.T if "kernel" in path else ours


def from_bart(path: Path, theirs: np.ndarray) -> np.ndarray:
    return theirs[0] if path == OUTPUT_BIAS else theirs.T if "kernel" in path else theirs
