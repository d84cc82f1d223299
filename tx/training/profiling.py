"""A JAX profiler trace of a few training steps."""

import contextlib
import itertools
import os
from collections.abc import Callable, Iterator
from typing import Any

import jax

from tx.messages import say

_TRACED = range(3, 8)  # Calls of this launch. The first ones compile.


@contextlib.contextmanager
def profiled(
    step: Callable[..., Any], folder: str | os.PathLike[str]
) -> Iterator[Callable[..., Any]]:
    """The same step, which writes a trace of a few of its calls to `folder`."""
    calls, trace = itertools.count(1), contextlib.ExitStack()

    def traced_step(*arguments: Any) -> Any:
        call = next(calls)
        if call in (_TRACED.start, _TRACED.stop):
            jax.block_until_ready(arguments)
            trace.close()
        if call == _TRACED.start:
            trace.callback(say, f"Wrote a profile to {folder}. Open it with xprof or Perfetto.")
            trace.enter_context(jax.profiler.trace(folder, create_perfetto_trace=True))
        return step(*arguments)

    with trace:
        yield traced_step
