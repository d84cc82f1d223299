"""How a function and its arrays spread over several devices, by pmap."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from tx.runtime.devices import Devices, on_this_host
from tx.runtime.hosts import is_alone
from tx.runtime.memory import check_devices_hold, size_in_bytes

Tree = TypeVar("Tree")
AXIS = "devices"
# pmap is now built on jit, and what it compiles takes the arrays of all hosts as one. Colab's JAX
# has the older pmap, which takes each host's own.
_TAKES_GLOBAL_ARRAYS = getattr(jax.config, "jax_pmap_shmap_merge", True)


def spread(
    function: Callable[..., Any], devices: Devices, donate: tuple[int, ...] = (), exact: bool = True
) -> Any:
    """`function`, compiled, with each device taking its part of every argument's first axis.

    Unless `exact`, an accelerator may round the inputs of float32 matmuls, as it does by default.
    """
    if exact and devices[0].platform != "cpu":
        function = jax.default_matmul_precision("float32")(function)
    return jax.pmap(function, AXIS, devices=devices, donate_argnums=donate)


def lower(spread_function: Any, devices: Devices, *shapes: Any) -> jax.stages.Lowered:
    """Traces what `spread` has given, for arguments that have these shapes on each device.

    Compiled, it takes the arrays of `distribute`, or its own results.
    """
    count = len(devices if _TAKES_GLOBAL_ARRAYS else on_this_host(devices))
    stacked = jax.tree.map(lambda x: jax.core.ShapedArray((count, *x.shape), x.dtype), shapes)
    return spread_function.lower(*stacked)


def distribute(tree: Tree, devices: Devices) -> Tree:
    """Gives each device its part of NumPy arrays of [devices, ...], which every host has."""
    local = on_this_host(devices)
    if len(local) == len(devices):
        return jax.device_put(tree, _along_first_axis(devices))
    first = devices.index(local[0])
    own = jax.tree.map(lambda x: x[first : first + len(local)], tree)
    if _TAKES_GLOBAL_ARRAYS:
        sharding = _along_first_axis(devices)
        return jax.tree.map(lambda x: jax.make_array_from_process_local_data(sharding, x), own)
    return jax.device_put(own, _along_first_axis(local))


def as_argument(tree: Tree, devices: Devices) -> Tree:
    """`distribute`, for one call. On a single host the call itself does that sooner."""
    return tree if is_alone() else distribute(tree, devices)


def replicate(tree: Tree, devices: Devices) -> Tree:
    """A copy on each device, as an argument for `spread`."""
    local = on_this_host(devices)
    check_devices_hold(size_in_bytes(tree), local, "The model", "Use a larger device.")
    copies = jax.tree.map(lambda x: np.broadcast_to(x, (len(devices), *np.shape(x))), tree)
    return distribute(copies, devices)


def fetch(tree: Tree) -> Tree:
    """One device's copy, in NumPy arrays that outlive its buffers. It waits for the device."""
    return jax.tree.map(lambda x: np.array(x.addressable_data(0)).reshape(x.shape[1:]), tree)


def collect(x: jax.Array, devices: Devices) -> np.ndarray:
    """Every device's part, [devices, ...], in NumPy. All hosts must call it."""
    parts = {shard.device: shard.data for shard in x.addressable_shards}
    own = np.stack([np.asarray(parts[d]).reshape(x.shape[1:]) for d in on_this_host(devices)])
    return own if len(own) == len(devices) else multihost_utils.process_allgather(own, tiled=True)


def _along_first_axis(devices: Devices) -> NamedSharding:
    return NamedSharding(Mesh(np.array(devices), (AXIS,)), PartitionSpec(AXIS))
