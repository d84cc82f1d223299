"""A JAX profiler trace of a few training steps."""

import contextlib
import itertools
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax

from tx.runtime.hosts import host_index
from tx.runtime.messages import say
from tx.storage.files import local_path
from tx.storage.outputs import check_writable, output_path, scratch_folder

_TRACED = range(3, 8)  # Calls of this launch. The first ones compile.


def check_profile(folder: str | os.PathLike[str]) -> None:
    output_path("profile", local_path(folder) / "plugins")  # JAX writes only below that.
    check_writable("profile", folder)


@contextlib.contextmanager
def profiled(folder: str | os.PathLike[str]) -> Iterator[Callable[[Callable[[], Any]], None]]:
    """Gives a function to call before each step, with a way to get the state. A few are traced."""
    calls, trace = itertools.count(1), contextlib.ExitStack()

    def before_step(state: Callable[[], Any]) -> None:
        call = next(calls)
        if call in (_TRACED.start, _TRACED.stop):
            jax.block_until_ready(state())
            trace.close()
        if call == _TRACED.start:
            trace.enter_context(_tracing(local_path(folder)))

    with trace:
        yield before_step


@contextlib.contextmanager
def _tracing(folder: Path) -> Iterator[None]:
    """The trace's files appear only once they are complete."""
    folder.mkdir(parents=True, exist_ok=True)
    with scratch_folder(folder, f"profile of host {host_index()}") as scratch:
        with jax.profiler.trace(scratch, create_perfetto_trace=True):
            yield
        for path in [path for path in scratch.rglob("*") if path.is_file()]:
            (place := folder / path.relative_to(scratch)).parent.mkdir(parents=True, exist_ok=True)
            path.replace(place)
    say(f"Wrote a profile to {folder}. Open it with xprof or Perfetto.")
