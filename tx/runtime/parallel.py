"""How a function and its arrays spread over several devices, by pmap."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Float

from tx.runtime.devices import Devices, on_this_host
from tx.runtime.memory import check_devices_hold, size_in_bytes

Tree = TypeVar("Tree")
_AXIS = "devices"


def spread(
    function: Callable[..., Any], devices: Devices, donate: tuple[int, ...] = (), exact: bool = True
) -> Any:
    """`function`, compiled, with each device taking its part of every argument's first axis.

    Unless `exact`, an accelerator may round the inputs of float32 matmuls, as it does by default.
    """
    if exact and devices[0].platform != "cpu":
        function = jax.default_matmul_precision("float32")(function)
    return jax.pmap(function, _AXIS, devices=devices, donate_argnums=donate)


class Peers:
    """The devices that share one computation. A function that takes these names no device axis.

    This base is for a function that runs alone, as under plain `jax.jit` or `jax.vmap`.
    """

    def sum(self, tree: Tree) -> Tree:
        """The sum of each device's values."""
        return tree

    def share_out(
        self, function: Callable[[Array], Array], stack: Float[Array, "items ..."]
    ) -> Array:
        """`function(stack)` for a stack that all devices hold, with each doing a share."""
        return function(stack)


class _AcrossDevices(Peers):
    def sum(self, tree: Tree) -> Tree:
        return jax.lax.psum(tree, _AXIS)

    def share_out(
        self, function: Callable[[Array], Array], stack: Float[Array, "items ..."]
    ) -> Array:
        count = jax.lax.axis_size(_AXIS)
        padded = jnp.pad(stack, [(0, -len(stack) % count)] + [(0, 0)] * (stack.ndim - 1))
        share = padded.reshape(count, -1, *stack.shape[1:])[jax.lax.axis_index(_AXIS)]
        return jax.lax.all_gather(function(share), _AXIS, tiled=True)[: len(stack)]


ALONE = Peers()
ACROSS_DEVICES = _AcrossDevices()  # For a function within `spread`.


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
