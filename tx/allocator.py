"""Keeps the C library from handing XLA's CPU buffers back to the system between steps."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8  # From glibc's malloc.h.


def keep_freed_memory() -> None:
    """glibc unmaps each large block that is freed, so every step would fault its pages in anew.

    Only the main arena can hold large blocks, so call this before XLA starts its threads.
    """
    if platform.libc_ver()[0] == "glibc":
        for option, value in (_ARENA_MAX, 1), (_MMAP_MAX, 0), (_TRIM_THRESHOLD, 2**31 - 1):
            ctypes.CDLL(None).mallopt(option, value)
