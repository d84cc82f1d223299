"""Many small arrays as one. Each array that passes between host and device costs the host time."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Int32


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Bundle:
    """A tree of int32 and float32 arrays, of JAX or of NumPy, whose bits lie in one row."""

    words: Int32[Any, "*devices words"]
    structure: Any = dataclasses.field(metadata={"static": True})
    leaves: tuple[tuple[tuple[int, ...], str], ...] = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(cls, tree: Any, devices: tuple[int, ...] = ()) -> "Bundle":
        """`devices` is the shape of any first axes that the arrays share, and that are kept."""
        arrays, structure = jax.tree.flatten(tree)
        leaves = tuple(
            (x.shape[len(devices) :], "int32" if x.dtype.kind == "i" else "float32") for x in arrays
        )
        rows = [
            x.astype(dtype, copy=False).reshape(*devices, -1).view("int32")
            for x, (_, dtype) in zip(arrays, leaves, strict=True)
        ]
        library: Any = np if isinstance(rows[0], np.ndarray) else jnp
        return cls(library.concatenate(rows, axis=-1), structure, leaves)

    def opened(self) -> Any:
        """The tree that one device has."""
        arrays, start = [], 0
        for shape, dtype in self.leaves:
            end = start + math.prod(shape)
            arrays.append(self.words[start:end].view(dtype).reshape(shape))
            start = end
        return jax.tree.unflatten(self.structure, arrays)
