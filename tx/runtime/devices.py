"""Which devices tx uses."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

import jax

from tx.errors import UserError
from tx.runtime import hardware
from tx.runtime.cache import cache_folder
from tx.runtime.hosts import from_leader, is_alone

Devices = tuple[Any, ...]  # Of `jax.Device`: all that share a computation, host after host.
_MOST_CPU_DEVICES = 8  # By default. Each holds a copy of the weights; XLA threads use other cores.
_BYTES_A_PARAMETER = 32  # In training: weights, gradients, optimizer state and their buffers.


def devices() -> Devices:
    """The devices that tx would use. Unlike `jax.devices`, it makes one of each CPU core."""
    return local_devices()


def local_devices(count: int | None = None, trained_params: int = 0) -> Devices:
    """`count` of this host's devices. The first call starts JAX, with a CPU device a core."""
    if count is not None and count < 1:
        raise UserError(f"`devices` must be at least 1, not {count}.")
    _configure(count or 1)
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


def _configure(least_cpu_devices: int) -> None:
    if not jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_dir", str(cache_folder("compiled")))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
    flags = os.environ.get("XLA_FLAGS", "")
    # An XLA that lacks a flag aborts on it, and an accelerator's plug-in brings its own XLA.
    has_plugin = hardware.has_accelerator_plugin()
    if not has_plugin:
        hardware.keep_freed_memory()
    if jax.__version_info__ >= (0, 10) and not has_plugin and "xla_cpu_collective" not in flags:
        # By default XLA aborts when a CPU device waits 40 s for another, as after a laptop's sleep.
        kinds = "warn_stuck", "terminate"
        timeouts = (f"--xla_cpu_collective_call_{kind}_timeout_seconds=1000000" for kind in kinds)
        os.environ["XLA_FLAGS"] = " ".join([flags, *timeouts]).strip()
    chosen = jax.config.jax_num_cpu_devices  # type: ignore[attr-defined]
    if "xla_force_host_platform_device_count" not in flags:
        cores = len(hardware.cores()) or os.cpu_count()
        default = chosen if chosen > 0 else min(cores or 1, _MOST_CPU_DEVICES)
        with contextlib.suppress(RuntimeError):  # JAX has started, and keeps the devices it has.
            jax.config.update("jax_num_cpu_devices", max(default, least_cpu_devices))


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
