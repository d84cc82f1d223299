"""Has glibc keep freed memory. Otherwise each step on a CPU faults in its buffers' pages anew."""

import ctypes
import functools
import os
import platform
from collections.abc import Iterator
from typing import NamedTuple

import psutil

from tx.runtime.hardware import has_accelerator_plugin
from tx.runtime.process import shared


class _Option(NamedTuple):
    number: int  # From glibc's malloc.h.
    keeping: int
    usual: int


# Setting any of these stops glibc from raising its two thresholds as large blocks are freed, and
# their values cannot be read. So their usual values are those at which that raising ends.
_OPTIONS = {
    "trim_threshold": _Option(-1, keeping=2**31 - 1, usual=64 * 2**20),
    "mmap_threshold": _Option(-3, keeping=32 * 2**20, usual=32 * 2**20),
    "mmap_max": _Option(-4, keeping=0, usual=65536),
    # A thread's arena is made of heaps of 64 MiB. With less padding, an empty one is unmapped.
    "top_pad": _Option(-2, keeping=64 * 2**20, usual=128 * 2**10),
}
_ARENA_MAX = -8
_WORTH_TRIMMING = 16 * 2**20  # Bytes.
_is_for_good = False


@shared
def freed_memory_kept() -> Iterator[None]:
    """Afterwards, what was kept goes back to the system."""
    if _is_for_good or not _is_worth_tuning():
        yield
        return
    before = _resident_bytes()
    _set({option.number: option.keeping for option in _OPTIONS.values()})
    try:
        yield
    finally:
        _set({option.number: option.usual for option in _OPTIONS.values()})
        # Trimming takes milliseconds, as long as a small model needs for a sentence.
        if _resident_bytes() - before > _WORTH_TRIMMING:
            release_freed_memory()


def release_freed_memory() -> None:
    """For when large arrays are to come that would not fit the gaps which others have left."""
    if _is_worth_tuning():
        ctypes.CDLL(None).malloc_trim(ctypes.c_size_t(0))


def keep_freed_memory_for_good() -> None:
    """For a process that is tx's own, before XLA starts its threads.

    It also has all threads use the main arena, which alone can keep blocks above 64 MiB. glibc
    lets nobody undo that.
    """
    global _is_for_good
    _is_for_good = True
    if _is_worth_tuning():
        _set({_ARENA_MAX: 1} | {option.number: option.keeping for option in _OPTIONS.values()})


def _set(values: dict[int, int]) -> None:
    libc = ctypes.CDLL(None)
    for number, value in values.items():
        libc.mallopt(number, value)


def _resident_bytes() -> int:
    return psutil.Process().memory_info().rss


@functools.cache
def _is_worth_tuning() -> bool:
    tunables = os.environ.get("GLIBC_TUNABLES", "")
    is_tuned = any(f"MALLOC_{name.upper()}_" in os.environ or name in tunables for name in _OPTIONS)
    return platform.libc_ver()[0] == "glibc" and not is_tuned and not has_accelerator_plugin()
