"""What a training step asks of the devices that share it, where each holds all of the weights."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Scalar

from tx.runtime import parallel
from tx.runtime.devices import Devices

Tree = TypeVar("Tree")
Matrices: TypeAlias = Float[Array, "matrices rows columns"]
MapMatrices = Callable[[Callable[[Matrices], Matrices], Any], Any]  # As `Peers.map_matrices`.


class Peers:
    """The devices that share one step. A function that takes these names no device axis.

    A device's *share* of the weights is what it keeps between steps, and updates. Here that is all
    of them: this base is for a step that runs alone, as under plain `jax.jit` or `jax.vmap`.
    """

    def sum(self, tree: Tree) -> Tree:
        """The sum of each device's values."""
        return tree

    def gather(self, share: Any) -> Any:
        """The weights as a device holds them during a step, from its share."""
        return share

    def with_whole_weights(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Makes `function(weights, ...)` take what `gather` gives."""
        return function

    def sum_and_scatter(self, gradients: Any) -> Any:
        """This device's share of the summed gradients, each taken of what `gather` gave."""
        return self.sum(gradients)

    def norm(self, share: Any) -> Scalar:
        """The norm of the whole."""
        return optax.tree.norm(share)

    def norm_of_each_part(self, share: Any) -> dict[str, Scalar]:
        """The norm under each of the weights' top-level names."""
        return {name: optax.tree.norm(part) for name, part in share.items()}

    def map_matrices(self, function: Callable[[Matrices], Matrices], share: Tree) -> Tree:
        """Applies a function of whole matrices to a share in which all leaves are matrices."""
        matrices, structure = jax.tree.flatten(share)
        by_shape = defaultdict(list)
        for i, x in enumerate(matrices):
            by_shape[x.shape].append(i)
        for indices in by_shape.values():
            stack = function(jnp.stack([matrices[i] for i in indices]))
            for i, x in zip(indices, stack, strict=True):
                matrices[i] = x
        return jax.tree.unflatten(structure, matrices)


ALONE = Peers()


@dataclass(frozen=True)
class Replicas(Peers):
    """For a step within `parallel.spread`. Every device makes the whole update.

    A *state* is any tree with parts that look like the weights, such as an optimizer's.
    """

    devices: Devices

    def sum(self, tree: Tree) -> Tree:
        return jax.lax.psum(tree, parallel.AXIS)

    def share_shapes(self, weights: Any) -> Any:
        """The shapes of a device's share, from those of the weights."""
        return weights

    def place(self, state: Any, share_shapes: Any) -> Any:
        """Puts a whole state on the devices, as a tree like `share_shapes`."""
        return parallel.replicate(state, self.devices)

    def fetch(self, shares: Any, shapes: Any) -> Any:
        """The whole state in NumPy, as a tree like `shapes`. All hosts must call it."""
        return parallel.fetch(shares)
