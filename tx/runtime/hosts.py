"""The processes of one run: how they find each other, and what they tell each other."""

import json
import re
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from tx.errors import UserError
from tx.runtime.compilation import jax_options
from tx.runtime.gpu_shares import jax_picks_gpus, take_share

Tree = TypeVar("Tree")


@dataclass(frozen=True)
class Hosts:
    """How the processes of a run on several machines find each other.

    On a TPU pod or under Slurm, `tx.Hosts()` is enough: JAX finds out what is not given. Processes
    that see the same NVIDIA GPUs share them out, and one that is alone on its machine takes all.

    Args:
        coordinator: The address of process 0, as "HOST:PORT".
        count: How many processes take part.
        index: Which of them this one is, from 0.

    Example:
        >>> tx.train(config, "/shared/run", hosts=tx.Hosts("node0:1234", count=2, index=0))
    """

    coordinator: str | None = None
    count: int | None = None
    index: int | None = None

    def __post_init__(self) -> None:
        if self.coordinator is not None and not re.fullmatch(r".+:\d+", self.coordinator):
            raise UserError(f"`hosts.coordinator`={self.coordinator} must have the form HOST:PORT.")
        if self.count is not None and not 0 <= (self.index or 0) < self.count:
            raise UserError(
                f"`hosts.index`={self.index} must be from 0 to one below "
                f"`hosts.count`={self.count}."
            )


def connect(hosts: Hosts) -> None:
    """Joins the other hosts. It must come before any use of a device."""
    if jax.distributed.is_initialized():
        return
    timeouts: dict[str, Any] = {"heartbeat_timeout_seconds": 30}
    options = {}
    if jax.__version_info__ >= (0, 10):  # Colab's JAX has neither of these options.
        timeouts["shutdown_timeout_seconds"] = 30
        # Otherwise JAX takes SIGTERM for itself until training sets its own handler.
        options["jax_enable_preemption_service"] = False
    address = hosts.coordinator, hosts.count, hosts.index
    gpus: list[int] | None = None if jax_picks_gpus() else []  # To JAX, no ids are no limit.
    try:
        with jax_options(**options):
            jax.distributed.initialize(*address, local_device_ids=gpus, **timeouts)
    except (ValueError, RuntimeError, KeyError) as error:
        # Colab's JAX takes all of a Slurm job for a step of srun, and then misses its variables.
        cause = f"{error} is not set." if isinstance(error, KeyError) else str(error)
        raise UserError(
            f"Cannot join the other hosts: {cause.splitlines()[0]}\n"
            "Give `hosts.coordinator`=HOST:PORT, `hosts.count` and `hosts.index`."
        ) from None
    take_share()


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
