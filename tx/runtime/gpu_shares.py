"""Which GPUs of its machine each process of a run takes.

JAX gives a process of Slurm or Open MPI the one GPU that has its rank on the node. That is right
only for a task for each GPU, with every GPU visible to all. Nor do a launcher's variables always
tell whether tasks see the same GPUs. So each process tells the others which ones it sees.
"""

import ctypes
import json
import os
from collections.abc import Sequence

import jax
from jax._src import distributed

from tx.errors import UserError
from tx.runtime.hardware import has_accelerator_plugin

_PATIENCE_MS = 60_000


def visible_gpus() -> list[str]:
    """The UUIDs of the NVIDIA GPUs that JAX could use here, in its order. It starts no device."""
    platforms = jax.config.jax_platforms or "cuda"  # type: ignore[attr-defined]
    if not (has_accelerator_plugin() and {"cuda", "gpu"} & set(platforms.split(","))):
        return []
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return []
    count, device, uuid = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(16)
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.pointer(count)):  # 0 is success.
        return []
    uuids = []
    for i in range(count.value):
        if driver.cuDeviceGet(ctypes.pointer(device), i) or driver.cuDeviceGetUuid_v2(uuid, device):
            return []
        uuids.append(uuid.raw.hex())
    return uuids


def jax_picks_gpus() -> bool:
    """Whether JAX's own rule should hold: the user's list, or else one GPU of another make."""
    is_foreign = has_accelerator_plugin() and not visible_gpus()
    return bool(os.environ.get("JAX_LOCAL_DEVICE_IDS")) or is_foreign


def take_share() -> None:
    """Limits JAX to this process's GPUs, unless the user has. All hosts must call it.

    It comes after the hosts have met and before their devices start, when they can talk only
    through the coordinator's store.
    """
    state, option = distributed.global_state, "jax_cuda_visible_devices"
    assert state.client
    mine = visible_gpus() if jax.config.read(option) == "all" else []
    keys = [f"tx/gpus/{process}" for process in range(state.num_processes)]
    state.client.key_value_set(keys[state.process_id], json.dumps(mine))
    if mine:
        seen = [json.loads(state.client.blocking_key_value_get(k, _PATIENCE_MS)) for k in keys]
        jax.config.update(option, ",".join(map(str, shares(seen)[state.process_id])))


def shares(seen: Sequence[Sequence[str]]) -> list[list[int]]:
    """For each process, the places of its GPUs among those that it sees.

    Processes that see the same GPUs get equally many, side by side and in order of rank.
    """
    viewers: dict[str, list[int]] = {}
    for process, gpus in enumerate(seen):
        for gpu in gpus:
            viewers.setdefault(gpu, []).append(process)
    pools: dict[tuple[int, ...], list[str]] = {}
    for gpu, processes in viewers.items():
        pools.setdefault(tuple(processes), []).append(gpu)
    taken: list[list[int]] = [[] for _ in seen]
    for group, pool in pools.items():
        each = len(pool) // len(group)
        for rank, process in enumerate(group):
            taken[process] += map(seen[process].index, pool[rank * each : (rank + 1) * each])
    if without := [str(i) for i, gpus in enumerate(seen) if gpus and not taken[i]]:
        raise UserError(
            f"Processes {', '.join(without)} see too few GPUs for each to have its own. "
            "Start one process on each machine, or one for each GPU."
        )
    return list(map(sorted, taken))
