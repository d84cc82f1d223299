"""What can be known of this machine before JAX is imported."""

import importlib.util
import os
from pathlib import Path

import psutil

_CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"


def core_count() -> int:
    """How many cores this process may use, also where the system does not name them."""
    return len(cores()) or os.cpu_count() or 1


def memory() -> int:
    """The bytes of this machine's memory, or of its container's if that has less."""
    limits = (
        Path(name).read_text().strip() for name in _CONTAINER_LIMITS if os.access(name, os.R_OK)
    )
    return min([psutil.virtual_memory().total, *(int(x) for x in limits if x.isdecimal())])


def swap() -> int:
    return psutil.swap_memory().total


def cores() -> list[int]:
    """The cores that this process is tied to. Empty where the system does not tell."""
    return sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []


def has_accelerator_plugin() -> bool:
    return any(map(importlib.util.find_spec, ("libtpu", "jax_plugins")))
