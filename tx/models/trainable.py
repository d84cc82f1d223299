"""Which of a model's weights a run trains, and how those and the frozen ones make the whole.

Both parts are trees with the model's own names. A weight that is in both is adapted by LoRA (Hu et
al., 2021): the frozen tree has the matrix W, and the trained one has the factors of its change.
Or it is a frozen table whose vocabulary has grown, and the trained tree has its new rows' change.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Float

from tx.config.sections import TrainConfig
from tx.nn.types import Params
from tx.runtime.low_rank import GrownTable, LowRankSum, Sum, is_sum
from tx.runtime.memory import aligned


class Parts(NamedTuple):
    trained: Params
    frozen: Params


def split_shapes(shapes: Params, train: TrainConfig) -> Parts:
    """The shapes of the two parts, from those of the whole weights."""

    def factors(rows: int, columns: int) -> tuple[Any, Any]:
        down, up = (rows, train.lora), (train.lora, columns)
        return jax.ShapeDtypeStruct(down, np.float32), jax.ShapeDtypeStruct(up, np.float32)

    return _split(shapes, train, factors, jax.ShapeDtypeStruct)


def split(params: Params, train: TrainConfig) -> Parts:
    """The two parts as a run starts. B is zero, so they make the very model of `params`."""
    random = np.random.RandomState(train.seed)

    def factors(rows: int, columns: int) -> tuple[Any, Any]:
        down = random.uniform(-1, 1, (rows, train.lora)) / math.sqrt(rows)
        return down.astype(np.float32), np.zeros((train.lora, columns), np.float32)

    return _split(params, train, factors, np.zeros)


def joined(trained: Params, frozen: Params) -> Params:
    """The whole weights, with a `Sum` for each that is in both parts. Nothing is computed."""

    def adapted(w: Any, own: Params) -> Sum:
        return GrownTable(w, own["rows"]) if "rows" in own else LowRankSum(w, *_factors(own))

    return _combined(trained, frozen, adapted)


def merged(trained: Params, frozen: Params) -> Params:
    """The whole weights in NumPy. Only the adapted matrices are new arrays."""
    return jax.tree.map(_formed, joined(trained, frozen), is_leaf=is_sum)


def merged_mean(each: Sequence[Params], frozen: Params) -> Params:
    """The mean of the `merged` weights of several checkpoints that hold LoRA's factors.

    That is not the product of the factors' means. But side by side they are factors of a higher
    rank, whose scale of α / rank takes the mean.
    """

    def side_by_side(path: Any, *factors: np.ndarray) -> np.ndarray:
        if path[-1].key == "rows":
            return np.mean(factors, axis=0)
        return np.concatenate(factors, axis=1 if path[-2].key == "down" else 0)

    return merged(jax.tree.map_with_path(side_by_side, *each), frozen)


def _split(
    whole: Params, train: TrainConfig, factors: Callable[[int, int], Any], zeros: Callable[..., Any]
) -> Parts:
    kept = {name: part for name, part in whole.items() if name.startswith(train.freeze)}
    others = {name: part for name, part in whole.items() if name not in kept}
    adapters: dict[tuple[str, ...], Params] = {
        name: {"rows": zeros((train.new_rows, *x.shape[1:]), np.float32)}
        for name, x in flatten_dict(whole if train.lora else kept).items()
        if train.new_rows
        and name[0].startswith("embedding")
        and x.shape[:1] == whole["embedding"].shape[:1]
    }
    if not train.lora:
        return Parts(others | unflatten_dict(adapters), kept)
    for name, x in sorted(flatten_dict(others).items()):
        if _is_adapted(name, x):
            down, up = factors(*_as_matrix(x.shape))
            # As kernels, they are to an optimizer what any projection's weights are.
            adapters[name] = {"down": {"kernel": down}, "up": {"kernel": up}}
    return Parts(unflatten_dict(adapters), dict(whole))


def _factors(adapter: Params) -> tuple[Any, Any]:
    return adapter["down"]["kernel"], adapter["up"]["kernel"]


def _is_adapted(name: tuple[str, ...], x: Any) -> bool:
    """Tables are not, nor is whatever a plug-in keeps in a container of its own."""
    is_table = name[0].startswith("embedding") or name[0].endswith("_positions")
    return getattr(x, "ndim", 0) >= 2 and not is_table and name[-1] != "bias"


def _as_matrix(shape: tuple[int, ...]) -> tuple[int, int]:
    """Nothing tells which of several axes are inputs. This cut needs the smallest factors."""
    cuts = ((math.prod(shape[:i]), math.prod(shape[i:])) for i in range(1, len(shape)))
    return min(cuts, key=sum)


def _combined(trained: Any, frozen: Any, adapt: Callable[[Any, Params], Any]) -> Any:
    if not isinstance(frozen, Mapping):
        return adapt(frozen, trained)
    shared = (name for name in trained if name in frozen)
    return {**frozen, **trained} | {n: _combined(trained[n], frozen[n], adapt) for n in shared}


def _formed(x: Any) -> Float[np.ndarray, "..."]:
    if isinstance(x, GrownTable):
        old, new = np.split(x.base, [x.old_rows])
        return aligned(np.concatenate([old, new + x.change]))
    if not isinstance(x, LowRankSum):
        return x
    change = (np.float32(x.scale) * x.down) @ x.up
    base = np.asarray(x.base)
    return aligned(base + change.reshape(base.shape).astype(base.dtype, copy=False))
