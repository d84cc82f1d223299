"""Has Orbax write and read a large model in little more memory than its arrays take.

By default it copies every array before writing, and holds all the compressed bytes at once as well.
Orbax is slow to import, so that is done where it is used.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from tx.runtime.memory import aligned

_CHUNK_BYTES = 8 * 2**20  # Compressed as one.
_FILE_BYTES = 32 * 2**20  # Chunks wait in memory until they fill a file.
_READ_TOGETHER = 2**23  # Values.


class _Uncopied(np.ndarray):
    """Orbax guards against changes during a save in the background, and ours waits for its end."""

    def __deepcopy__(self, memo: Any) -> "_Uncopied":
        return self


def save_arguments(arrays: dict[str, Any]) -> Any:
    import orbax.checkpoint as ocp

    views = {k: x.view(_Uncopied) if isinstance(x, np.ndarray) else x for k, x in arrays.items()}
    chunked = dict.fromkeys(arrays, ocp.SaveArgs(chunk_byte_size=_CHUNK_BYTES))
    return ocp.args.PyTreeSave(views, chunked, ocdbt_target_data_file_size=_FILE_BYTES)


@functools.cache
def type_handlers() -> Any:
    """Orbax's own, except that NumPy arrays are read in turns, and come `aligned`.

    All of a CPU's devices then share the one copy of a model.
    """
    from orbax.checkpoint import type_handlers as handlers

    class InTurns(handlers.NumpyHandler):
        async def deserialize(self, infos: Sequence[Any], args: Any = None) -> list[np.ndarray]:
            sizes = [math.prod(each.shape) for each in await self.metadata(infos)]
            arrays: dict[int, np.ndarray] = {}
            for turn in _turns(sizes):
                own = [infos[i] for i in turn], args and [args[i] for i in turn]
                arrays.update(zip(turn, map(aligned, await super().deserialize(*own)), strict=True))
            return [arrays[i] for i in range(len(infos))]

    usual = ((kind, handlers.get_type_handler(kind)) for kind in (int, float, np.number, jax.Array))
    return handlers.create_type_handler_registry(*usual, (np.ndarray, InTurns()))


def _turns(sizes: Sequence[int]) -> Iterator[list[int]]:
    """The largest first: an array is there twice for a moment, and the others are not there yet."""
    turn, total = [], 0
    for i in sorted(range(len(sizes)), key=sizes.__getitem__, reverse=True):
        turn.append(i)
        if (total := total + sizes[i]) >= _READ_TOGETHER:
            yield turn
            turn, total = [], 0
    if turn:
        yield turn
