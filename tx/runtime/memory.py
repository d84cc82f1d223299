"""Whether arrays fit the memory of the host and of its devices."""

import contextlib
import math
import sys
from contextlib import AbstractContextManager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tx.errors import UserError
from tx.runtime import hardware
from tx.runtime.devices import Devices, on_this_host
from tx.runtime.hosts import from_leader

_ALIGNMENT = 64  # Bytes, of the buffers of XLA on a CPU.


def size_in_bytes(tree: Any) -> int:
    """Of arrays, or of their shapes and types."""
    return sum(math.prod(np.shape(x)) * jnp.result_type(x).itemsize for x in jax.tree.leaves(tree))


def aligned(array: np.ndarray) -> np.ndarray:
    """The array, read-only, and at an address where a CPU device takes it without a copy."""
    if array.ctypes.data % _ALIGNMENT or not array.flags.c_contiguous:
        room = np.empty(array.nbytes + _ALIGNMENT, np.uint8)
        start = -room.ctypes.data % _ALIGNMENT
        moved = room[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
        moved[...] = array
        array = moved
    view = array.view()
    view.flags.writeable = False
    return view


def check_host_holds(needed: int, task: str, advice: str = "Use a larger machine.") -> None:
    _check_room(needed, hardware.memory() + hardware.swap(), task, "this machine", advice)


def check_devices_hold(needed: int, devices: Devices, task: str, advice: str) -> None:
    """`needed` is for each of this host's devices. A CPU's have no limit of their own."""
    for device in devices:
        if limit := (device.memory_stats() or {}).get("bytes_limit"):
            _check_room(needed, limit, task, f"JAX's share of the {device.device_kind}", advice)


def _check_room(needed: int, limit: int, task: str, place: str, advice: str) -> None:
    if needed > limit:
        raise UserError(
            f"{task} needs at least {needed / 1e9:,.1f} GB of memory, and {place} has "
            f"{limit / 1e9:,.1f} GB. {advice}"
        )


def device_memory(devices: Devices) -> int:
    """The bytes that each device may use. A CPU's share the host's. All hosts must call it."""
    local = on_this_host(devices)
    limit = (local[0].memory_stats() or {}).get("bytes_limit")
    return from_leader(limit or (hardware.memory() + hardware.swap()) // len(local))


def where_there_is_room(shapes: Any, devices: Devices) -> AbstractContextManager[Any]:
    """Within this, JAX makes arrays on the CPU if these would fill a quarter of a device."""
    if 4 * size_in_bytes(shapes) < device_memory(devices) or devices[0].platform == "cpu":
        return contextlib.nullcontext()
    try:
        return jax.default_device(jax.local_devices(backend="cpu")[0])
    except RuntimeError:  # `JAX_PLATFORMS` leaves it out.
        return contextlib.nullcontext()


def bytes_needed(program: jax.stages.Compiled) -> int:
    """What a compiled program holds on each device at once, or 0 if the device does not tell."""
    if not (sizes := program.memory_analysis()):
        return 0
    results = sizes.output_size_in_bytes - sizes.alias_size_in_bytes
    return sizes.argument_size_in_bytes + results + sizes.temp_size_in_bytes


def cached_tokens(d_model: int, devices: Devices) -> int:
    """Tokens in a pass that stays in a CPU's cache. An accelerator likes as many as fit."""
    return max(512, 2 * d_model) if devices[0].platform == "cpu" else sys.maxsize


def activations_that_fill(devices: Devices) -> int:
    """Tokens times `d_model` in a step that keeps a device busy. Any step does that to a CPU."""
    return 0 if devices[0].platform == "cpu" else 2**22


def is_out_of_memory(error: BaseException) -> bool:
    is_devices = isinstance(error, jax.errors.JaxRuntimeError | ValueError)
    return is_devices and not isinstance(error, UserError) and "RESOURCE_EXHAUSTED" in str(error)
