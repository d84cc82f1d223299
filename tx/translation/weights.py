"""Checks that some weights fit a model, keeps them from changing, and rounds them."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tx.errors import UserError
from tx.models import Model, param_shapes
from tx.nn.types import Params
from tx.runtime.low_rank import is_sum
from tx.storage.orbax_arrays import leaves_by_name

_REMEDY = "Give the config that these weights were made for."


def fitted(params: Any, model: Model) -> Params:
    """The weights as read-only NumPy arrays, of the types that a checkpoint holds.

    They are copies, unless nothing could change them: a training loop may reuse its buffers.
    """
    shapes = param_shapes(model)
    if any(map(is_sum, jax.tree.leaves(params, is_sum))):  # A run's own, while it validates.
        return params
    given, wanted = leaves_by_name(params, "/"), leaves_by_name(shapes, "/")
    if given.keys() == {f"params/{name}" for name in wanted}:
        raise UserError('`params` is all of Flax\'s variables. Give variables["params"].')
    if missing := [name for name in wanted if name not in given]:
        raise UserError(f"`params` lacks the model's {_first_of(missing)}. {_REMEDY}")
    if extra := [name for name in given if name not in wanted]:
        raise UserError(f"The model has no place for {_first_of(extra)} in `params`. {_REMEDY}")
    for name, array in given.items():
        if not isinstance(array, np.ndarray | np.generic | jax.Array):
            raise UserError(f"In `params`, {name} is a {type(array).__name__}, not an array.")
        if array.shape != wanted[name].shape:
            raise UserError(
                f"In `params`, {name} has the shape {array.shape}, and the model needs "
                f"{wanted[name].shape}. {_REMEDY}"
            )
    arrays = [_unchanging(given[name], shape.dtype) for name, shape in wanted.items()]
    return jax.tree.unflatten(jax.tree.structure(shapes), arrays)


def in_precision(params: Params, precision: str) -> Params:
    """The weights with their matrices in this type. Vectors and tables of positions stay."""

    def rounded(path: Any, array: Any) -> Any:
        is_multiplied = array.ndim > 1 and "_positions" not in jax.tree_util.keystr(path)
        return array.astype(jnp.dtype(precision)) if is_multiplied else array

    return params if precision == "float32" else jax.tree.map_with_path(rounded, params)


def read_only(array: np.ndarray) -> np.ndarray:
    """A view through which the array cannot be edited."""
    view = array.view()
    view.flags.writeable = False
    return view


def _unchanging(array: Any, dtype: np.dtype) -> np.ndarray:
    is_safe = isinstance(array, np.ndarray) and not array.flags.writeable and array.dtype == dtype
    return array if is_safe else read_only(np.array(array, dtype))


def _first_of(names: list[str]) -> str:
    return names[0] + f" and {len(names) - 1:,} more arrays" * (len(names) > 1)
