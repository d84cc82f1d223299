"""Compiling: in the background, and with a cache on disk that is tx's own and has a bound."""

import contextlib
import functools
import math
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

import jax
from jax.experimental.compilation_cache.compilation_cache import reset_cache

from tx.runtime import hardware
from tx.runtime.cache import cache_folder, trim
from tx.runtime.messages import say
from tx.runtime.process import shared

_MOST_BYTES = 2 * 10**9
_CORES_A_COMPILATION = 2  # About as many as XLA keeps busy.
_under_way: set[Future[jax.stages.Compiled]] = set()
_last_end = -math.inf  # Of a compilation in the background, by `time.monotonic`.


@contextlib.contextmanager
def jax_options(**options: Any) -> Iterator[None]:
    """Sets options of `jax.config` for a while. Unlike JAX's own managers, for all threads."""
    before = {name: getattr(jax.config, name) for name in options}
    try:
        for name, value in options.items():
            jax.config.update(name, value)
        yield
    finally:
        for name, value in before.items():
            jax.config.update(name, value)


@shared
def compilations_cached() -> Iterator[None]:
    """A caller who has given JAX a cache folder keeps that one, with its settings."""
    if jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        yield
        return
    _trim_once(folder := cache_folder("compiled"))
    try:
        with jax_options(
            jax_compilation_cache_dir=str(folder), jax_persistent_cache_min_compile_time_secs=0.0
        ):
            try:
                yield
            finally:
                _wait_for_compilations()
    finally:
        reset_cache()  # JAX would hold on to the folder, whatever its options say.


def _wait_for_compilations() -> None:
    """They cannot be broken off, so let the cache have them."""
    if late := wait(list(_under_way), timeout=2).not_done:
        say("Waiting for a compilation to end.")
        wait(late)


def compile_in_background(
    lowered: jax.stages.Lowered, options: Iterable[tuple[str, Any]]
) -> Future[jax.stages.Compiled]:
    thread = ThreadPoolExecutor(1)
    _under_way.add(compiled := thread.submit(lowered.compile, dict(options)))
    compiled.add_done_callback(_note_end)
    thread.shutdown(wait=False)
    return compiled


def _note_end(compiled: Future[jax.stages.Compiled]) -> None:
    global _last_end
    _last_end = time.monotonic()
    _under_way.discard(compiled)


def has_compiled_since(moment: float) -> bool:
    """Whether other work may have waited for a compilation since then, by `time.monotonic`."""
    return bool(_under_way) or _last_end > moment


def tracing_options() -> tuple[Any, ...]:
    """The options of `jax.config` that change what a traced function computes."""
    names = "default_matmul_precision", "default_prng_impl", "threefry_partitionable", "enable_x64"
    return tuple(getattr(jax.config, f"jax_{name}") for name in names)


def compilations_at_once() -> int:
    """How many programs this machine can compile without slowing each other."""
    return max(hardware.core_count() // _CORES_A_COMPILATION, 1)


@functools.cache
def _trim_once(folder: Path) -> None:
    # Not jax_compilation_cache_max_size. Under that, one entry without its file of access times, as
    # a kill or a full disk leaves it, makes every later write fail.
    trim(folder, _MOST_BYTES)
