"""Which devices tx uses."""

import contextlib
import os
import threading
from collections.abc import Iterator
from typing import Any

import jax

from tx.errors import UserError
from tx.runtime import hardware
from tx.runtime.allocator import freed_memory_kept
from tx.runtime.compilation import compilations_cached
from tx.runtime.hosts import from_leader, is_alone
from tx.runtime.process import environment_variable

Devices = tuple[Any, ...]  # Of `jax.Device`: all that share a computation, host after host.
_MOST_CPU_DEVICES = 8  # By default. Each gathers all the weights; XLA threads use other cores.
_BYTES_A_PARAMETER = 16  # For each device in a step: the weights, their gradients, and buffers.
_starting = threading.Lock()


def devices() -> Devices:
    """The devices of this machine that tx uses by default.

    Without an accelerator, tx makes a device of each CPU core, up to 8, where JAX would make one in
    all. JAX makes its devices only once in a process, so call this before your own JAX code.

    Returns:
        A tuple of `jax.Device`.

    Example:
        >>> tx.devices()
        (CpuDevice(id=0), CpuDevice(id=1))
    """
    return local_devices()


def local_devices(count: int | None = None, trained_params: int = 0) -> Devices:
    """`count` of this host's devices. The first call starts JAX, with a CPU device a core."""
    if count is not None and count < 1:
        raise UserError(f"`devices` must be at least 1, not {count}.")
    with _starting:
        _start_jax(count or 1)
    available = jax.local_devices()
    if count is None and available[0].platform == "cpu":
        copies = hardware.memory() // 2 // max(_BYTES_A_PARAMETER * trained_params, 1)
        return tuple(available[: max(copies, 1)])
    if count is not None and count > len(available):
        raise UserError(
            f"`devices`={count}, but this process has {len(available)} of kind "
            f"{available[0].device_kind}. Ask for fewer."
        )
    return tuple(available[:count])


def _start_jax(least_cpu_devices: int) -> None:
    """JAX starts once in a process. If it has, it keeps the devices and flags that it has."""
    flags = os.environ.get("XLA_FLAGS", "")
    chosen = jax.config.jax_num_cpu_devices  # type: ignore[attr-defined]
    if "xla_force_host_platform_device_count" not in flags:
        default = chosen if chosen > 0 else min(hardware.core_count(), _MOST_CPU_DEVICES)
        with contextlib.suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", max(default, least_cpu_devices))
    # An XLA that lacks a flag aborts on it, and an accelerator's plug-in brings its own XLA.
    has_timeouts = jax.__version_info__ >= (0, 10) and not hardware.has_accelerator_plugin()
    if has_timeouts and "xla_cpu_collective" not in flags:
        # By default XLA aborts when a CPU device waits 40 s for another, as after a laptop's sleep.
        kinds = "warn_stuck", "terminate"
        timeouts = (f"--xla_cpu_collective_call_{kind}_timeout_seconds=1000000" for kind in kinds)
        with environment_variable("XLA_FLAGS", " ".join([flags, *timeouts]).strip()):
            jax.local_devices()  # XLA reads its flags now, and never again.


@contextlib.contextmanager
def computing() -> Iterator[None]:
    """Goes around all training and inference: it tunes the process, and leaves it as it was."""
    with compilations_cached(), freed_memory_kept(), failures_explained():
        yield


@contextlib.contextmanager
def failures_explained() -> Iterator[None]:
    """Turns the failures of a device that a user can mend into advice."""
    try:
        yield
    except UserError:
        raise
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        cause = str(error).partition("\n")[0][:300]
        if "RESOURCE_EXHAUSTED" in cause:
            advice = "Raise `train.accumulation`, or lower `decode.batch_size` or `decode.beam`."
            raise UserError(f"The device is out of memory ({cause}).\n{advice}") from None
        if is_alone() or not ("Gloo" in cause or isinstance(error, jax.errors.JaxRuntimeError)):
            raise
        advice = "Start every host again to resume."
        raise UserError(f"This or another host has failed ({cause}).\n{advice}") from None


def on_every_host(local: Devices) -> Devices:
    """As many devices from each host as the leader uses."""
    count = from_leader(len(local))
    hosts = range(jax.process_count())
    return tuple(device for host in hosts for device in jax.local_devices(host)[:count])


def on_this_host(devices: Devices) -> Devices:
    return tuple(device for device in devices if device.process_index == jax.process_index())


def describe_devices(devices: Devices) -> str:
    hosts = f" on {jax.process_count()} hosts" if jax.process_count() > 1 else ""
    return f"{len(devices)} × {devices[0].device_kind}{hosts}"
