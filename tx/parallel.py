"""Devices and hosts: which ones to use, what suits them, and how arrays spread over them."""

import contextlib
import json
import math
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Float

from tx import hardware
from tx.cache import cache_folder
from tx.errors import UserError

Tree = TypeVar("Tree")
Devices = tuple[Any, ...]  # Of `jax.Device`: all that share a computation, host after host.

_AXIS = "devices"
_MOST_CPU_DEVICES = 8  # By default. Each holds a copy of the weights; XLA threads use other cores.
_BYTES_A_PARAMETER = 32  # In training: weights, gradients, optimizer state and their buffers.


@dataclass(frozen=True)
class Hosts:
    """How the processes of one run find each other. What is unset, a TPU pod or Slurm tells."""

    coordinator: str | None = None  # HOST:PORT of process 0.
    count: int | None = None
    index: int | None = None

    def __post_init__(self) -> None:
        if self.coordinator is not None and not re.fullmatch(r".+:\d+", self.coordinator):
            raise UserError(f"--coordinator={self.coordinator} must have the form HOST:PORT.")
        if self.count is not None and not 0 <= (self.index or 0) < self.count:
            raise UserError(
                f"--process_index={self.index} must be from 0 to one below "
                f"--process_count={self.count}."
            )


def connect(hosts: Hosts) -> None:
    """Joins the other hosts. It must come before any use of a device."""
    if jax.distributed.is_initialized():
        return
    timeouts: dict[str, Any] = {"heartbeat_timeout_seconds": 30}
    if jax.__version_info__ >= (0, 10):  # Colab's JAX has neither of these options.
        timeouts["shutdown_timeout_seconds"] = 30
        # Otherwise JAX takes SIGTERM for itself until training sets its own handler.
        jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(hosts.coordinator, hosts.count, hosts.index, **timeouts)
    except (ValueError, RuntimeError) as error:
        raise UserError(
            f"Cannot join the other hosts: {str(error).splitlines()[0]}\n"
            "Give --coordinator=HOST:PORT, --process_count and --process_index."
        ) from None


def devices() -> Devices:
    """The devices that tx would use. Unlike `jax.devices`, it makes one of each CPU core."""
    return local_devices()


def local_devices(count: int | None = None, trained_params: int = 0) -> Devices:
    """`count` of this host's devices. The first call starts JAX, with a CPU device a core."""
    if count is not None and count < 1:
        raise UserError(f"--devices must be at least 1, not {count}.")
    _configure(count or 1)
    available = jax.local_devices()
    if count is None and available[0].platform == "cpu":
        copies = hardware.memory() // 2 // max(_BYTES_A_PARAMETER * trained_params, 1)
        return tuple(available[: max(copies, 1)])
    if count is not None and count > len(available):
        raise UserError(
            f"--devices={count}, but this process has {len(available)} of kind "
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
            advice = "Raise --train.accumulation, or lower --decode.batch_size or --decode.beam."
            raise UserError(f"The device is out of memory ({cause}).\n{advice}") from None
        if is_alone() or not ("Gloo" in cause or isinstance(error, jax.errors.JaxRuntimeError)):
            raise
        advice = "Start every host again to resume."
        raise UserError(f"This or another host has failed ({cause}).\n{advice}") from None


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


def on_every_host(local: Devices) -> Devices:
    """As many devices from each host as the leader uses."""
    count = from_leader(len(local))
    hosts = range(jax.process_count())
    return tuple(device for host in hosts for device in jax.local_devices(host)[:count])


def on_this_host(devices: Devices) -> Devices:
    return tuple(device for device in devices if device.process_index == jax.process_index())


def describe(devices: Devices) -> str:
    hosts = f" on {jax.process_count()} hosts" if jax.process_count() > 1 else ""
    return f"{len(devices)} × {devices[0].device_kind}{hosts}"


def matmul_precision(precision: str, devices: Devices) -> str:
    """The type that `train.precision` means on these devices. All hosts must call it."""
    if precision != "auto":
        return precision
    return from_leader("bfloat16" if _has_fast_bfloat16(on_this_host(devices)[0]) else "float32")


def _has_fast_bfloat16(device: Any) -> bool:
    if device.platform == "cpu":
        cpuinfo = Path("/proc/cpuinfo")
        return cpuinfo.exists() and "avx512_bf16" in cpuinfo.read_text()
    if device.platform == "gpu":
        return str(device.compute_capability).partition(".")[0] not in ("5", "6", "7")
    return True


def has_fused_attention(precision: str, devices: Devices) -> bool:
    """Whether cuDNN's attention runs here: it needs half precision and compute capability 8."""
    device = on_this_host(devices)[0]
    is_cuda = device.platform == "gpu" and "cuda" in device.client.platform_version
    return is_cuda and precision == "bfloat16" and _has_fast_bfloat16(device)


def micro_batch_tokens(d_model: int, devices: Devices) -> int:
    """Tokens in one pass on a device: what stays in a CPU's cache, or fits an accelerator."""
    return max(512, 2 * d_model) if devices[0].platform == "cpu" else 2**22 // d_model


def spread(
    function: Callable[..., Any], devices: Devices, donate: tuple[int, ...] = (), exact: bool = True
) -> Any:
    """`function`, compiled, with each device taking its part of every argument's first axis.

    Unless `exact`, an accelerator may round the inputs of float32 matmuls, as it does by default.
    """
    if exact and devices[0].platform != "cpu":
        function = jax.default_matmul_precision("float32")(function)
    return jax.pmap(function, _AXIS, devices=devices, donate_argnums=donate)


def total(tree: Tree) -> Tree:
    """Inside `spread`: the sum over all devices."""
    return jax.lax.psum(tree, _AXIS)


def share_out(
    function: Callable[[Array], Array], stack: Float[Array, "items ..."]
) -> Float[Array, "items ..."]:
    """Inside `spread`: `function(stack)` for a stack that all devices hold, each doing a share."""
    count = jax.lax.axis_size(_AXIS)
    padded = jnp.pad(stack, [(0, -len(stack) % count)] + [(0, 0)] * (stack.ndim - 1))
    share = padded.reshape(count, -1, *stack.shape[1:])[jax.lax.axis_index(_AXIS)]
    return jax.lax.all_gather(function(share), _AXIS, tiled=True)[: len(stack)]


def replicate(tree: Tree, devices: Devices) -> Tree:
    """A copy on each of this host's devices, as an argument for `spread`."""
    local = on_this_host(devices)
    check_devices_hold(size_in_bytes(tree), local, "The model", "Use a larger device.")
    sharding = NamedSharding(Mesh(np.array(local), (_AXIS,)), PartitionSpec(_AXIS))
    copies = jax.tree.map(lambda x: np.broadcast_to(x, (len(local), *np.shape(x))), tree)
    return jax.device_put(copies, sharding)


def fetch(tree: Tree) -> Tree:
    """One device's copy, in NumPy arrays that outlive its buffers. It waits for the device."""
    return jax.tree.map(lambda x: np.array(x.addressable_data(0)).reshape(x.shape[1:]), tree)


def shard_rows(tree: Tree, devices: Devices, micro_batches: int) -> Tree:
    """[rows, ...] → this host's [devices, micro_batches, rows, ...], filled up with zeros."""
    mine = [i for i, device in enumerate(devices) if device.process_index == jax.process_index()]

    def shard(x: np.ndarray) -> np.ndarray:
        missing = -len(x) % (len(devices) * micro_batches)
        x = np.concatenate([x, np.zeros((missing, *x.shape[1:]), x.dtype)])
        return x.reshape(len(devices), micro_batches, -1, *x.shape[1:])[mine]

    return jax.tree.map(shard, tree)


def host_index() -> int:
    return jax.process_index()


def is_leader() -> bool:
    """Whether this is the one host that writes files and logs."""
    return jax.process_index() == 0


def is_alone() -> bool:
    return jax.process_count() == 1


def from_leader(value: Any) -> Any:
    """The leader's value, which must be JSON, on every host. All hosts must call it."""
    if is_alone():
        return value
    message = np.frombuffer(json.dumps(value).encode(), np.uint8)
    size = int(multihost_utils.broadcast_one_to_all(np.int32(len(message))))
    received = multihost_utils.broadcast_one_to_all(np.resize(message, size).astype(np.int32))
    return json.loads(np.asarray(received, np.uint8).tobytes())


def arrays_from_leader(tree: Tree) -> Tree:
    """The leader's arrays on every host. All hosts must call it."""
    return tree if is_alone() else multihost_utils.broadcast_one_to_all(tree)


def largest(value: int) -> int:
    """The largest of the hosts' values. All hosts must call it."""
    return value if is_alone() else int(multihost_utils.process_allgather(np.int32(value)).max())
