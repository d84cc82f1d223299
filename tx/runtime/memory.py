"""Whether arrays fit the memory of the host and of its devices."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tx.errors import UserError
from tx.runtime import hardware
from tx.runtime.devices import Devices


def size_in_bytes(tree: Any) -> int:
    """Of arrays, or of their shapes and types."""
    return sum(math.prod(np.shape(x)) * jnp.result_type(x).itemsize for x in jax.tree.leaves(tree))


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


def micro_batch_tokens(d_model: int, devices: Devices) -> int:
    """Tokens in one pass on a device: what stays in a CPU's cache, or fits an accelerator."""
    return max(512, 2 * d_model) if devices[0].platform == "cpu" else 2**22 // d_model
