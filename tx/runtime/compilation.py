"""JAX's cache of compiled code on disk: in tx's own folder, within a bound, and only for tx."""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
from jax.experimental.compilation_cache.compilation_cache import reset_cache

from tx.runtime.cache import cache_folder, trim
from tx.runtime.process import shared

_MOST_BYTES = 2 * 10**9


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
            jax_compilation_cache_dir=str(folder), jax_persistent_cache_min_compile_time_secs=0.2
        ):
            yield
    finally:
        reset_cache()  # JAX would hold on to the folder, whatever its options say.


@functools.cache
def _trim_once(folder: Path) -> None:
    # Not jax_compilation_cache_max_size. Under that, one entry without its file of access times, as
    # a kill or a full disk leaves it, makes every later write fail.
    trim(folder, _MOST_BYTES)
