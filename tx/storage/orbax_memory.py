"""Has Orbax write and read a large model in little more memory than its arrays take.

By default it copies every array before writing, and holds all the compressed bytes at once as well.
Orbax is slow to import, so that is done where it is used.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

_CHUNK_BYTES = 8 * 2**20  # Compressed as one.
_FILE_BYTES = 32 * 2**20  # Chunks wait in memory until they fill a file.
_READ_TOGETHER = 16  # Arrays.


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
    """Orbax's own, except that NumPy arrays are read a few at a time."""
    from orbax.checkpoint import type_handlers as handlers

    class InTurns(handlers.NumpyHandler):
        async def deserialize(self, infos: Sequence[Any], args: Any = None) -> list[np.ndarray]:
            arrays: list[np.ndarray] = []
            for start in range(0, len(infos), _READ_TOGETHER):
                turn = slice(start, start + _READ_TOGETHER)
                arrays += await super().deserialize(infos[turn], args and args[turn])
            return arrays

    usual = ((kind, handlers.get_type_handler(kind)) for kind in (int, float, np.number, jax.Array))
    return handlers.create_type_handler_registry(*usual, (np.ndarray, InTurns()))
