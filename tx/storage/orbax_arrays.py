"""Trees of NumPy arrays, written and read by Orbax in a folder of any name."""

import contextlib
import functools
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np

from tx.runtime.hosts import host_index
from tx.storage.orbax_memory import save_arguments, type_handlers
from tx.storage.orbax_noise import quiet_orbax, wait_for_stragglers

# TensorStore takes a backslash for a slash, keeps .__lock for itself and needs UTF-8. Orbax
# takes a path for a glob pattern, and a name that ends in gs: for a bucket.
_MISREAD = re.compile(r"[\\*?\[\ud800-\udfff]|\.__lock/|gs:/")


def write_arrays(path: Path, tree: Any) -> None:
    _call_orbax(_save, path, leaves_by_name(tree))


def read_arrays(path: Path, shapes: Any, is_part: bool = False) -> Any:
    """The arrays in the structure of `shapes`. It raises ValueError if they do not fit that.

    If that `is_part`, the folder may hold others too.
    """
    wanted = leaves_by_name(shapes)
    arrays = _call_orbax(functools.partial(_restore, is_part), path, wanted) if wanted else {}
    if any(key not in arrays or np.shape(arrays[key]) != x.shape for key, x in wanted.items()):
        raise ValueError("other shapes")
    leaves = [np.asarray(arrays[key], x.dtype) for key, x in wanted.items()]
    return jax.tree.unflatten(jax.tree.structure(shapes), leaves)


def _save(path: Path, arrays: dict[str, Any]) -> None:
    _checkpointer().save(path, save_arguments(arrays))


def _restore(is_part: bool, path: Path, wanted: dict[str, Any]) -> Any:
    import orbax.checkpoint as ocp

    as_numpy = dict.fromkeys(wanted, ocp.RestoreArgs(restore_type=np.ndarray))
    restore = ocp.args.PyTreeRestore(wanted, as_numpy, partial_restore=is_part)
    return _checkpointer().restore(path, restore)


def _call_orbax(method: Callable[..., Any], path: Path, argument: Any) -> Any:
    """In a thread of its own, because Orbax replaces the event loop of the thread that calls it.

    It is also imported there: a new run need not wait for that, and no Ctrl-C can cut it short.
    """
    with _safe_name(path) as name, quiet_orbax(), ThreadPoolExecutor(1) as thread:
        try:
            return thread.submit(method, name, argument).result()
        except Exception as error:
            failure = _plain_error(error)
        if isinstance(failure, OSError):
            wait_for_stragglers()
        raise failure


@contextlib.contextmanager
def _safe_name(path: Path) -> Iterator[Path]:
    """The same place, through a link elsewhere if the libraries would misread its path."""
    path = path.resolve()  # They would also cancel a .. against a link before it.
    if not _MISREAD.search(path.as_posix()):
        yield path
        return
    with tempfile.TemporaryDirectory() as elsewhere:
        (link := Path(elsewhere, "checkpoint")).symlink_to(path.parent, target_is_directory=True)
        yield link / path.name


def _plain_error(error: BaseException) -> BaseException:
    """TensorStore reports a failure of the disk as a ValueError, and Orbax may wrap that."""
    if code := re.search(r"os_error_code='(\d+)'", f"{error} {error.__cause__}"):
        return OSError(int(code[1]), os.strerror(int(code[1])))
    return error.__cause__ if isinstance(error.__cause__, OSError | ValueError) else error


def leaves_by_name(tree: Any, separator: str = ".") -> dict[str, Any]:
    """The leaves under flat names, so that a checkpoint does not depend on the tree's classes."""
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator=separator): x for path, x in leaves}


def _checkpointer() -> Any:
    import orbax.checkpoint as ocp

    host = host_index()  # Each host holds whole arrays, and waits for no other.
    alone = ocp.options.MultiprocessingOptions(primary_host=host, active_processes={host})
    handler = ocp.PyTreeCheckpointHandler(
        multiprocessing_options=alone, type_handler_registry=type_handlers()
    )
    return ocp.Checkpointer(handler, multiprocessing_options=alone)
