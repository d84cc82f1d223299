"""Weights that are never whole on a device: each array is gathered where it is used."""

import contextvars
import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Float

from tx.runtime.devices import Devices
from tx.runtime.parallel import AXIS
from tx.runtime.sharding import Shards

_KEPT = "kept"


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Piece:
    """What one device has of an array of weights."""

    values: Float[Array, " piece"]
    shape: tuple[int, ...] = dataclasses.field(metadata={"static": True})  # Of the whole.


_sources: contextvars.ContextVar[dict[int, Piece] | None]  # By the id of what was gathered.
_sources = contextvars.ContextVar("sources", default=None)


@dataclass(frozen=True)
class FullShards(Shards):
    """A device gathers each array in the forward pass, and again in the backward pass.

    The derivative of gathering is to sum and scatter, so the gradients are never whole either.
    """

    def gather(self, share: Any) -> Any:
        pieces = {
            name: Piece(values, group.shape)
            for group, stack in self.by_group(share)
            for name, values in zip(group.members, jnp.unstack(stack), strict=True)
        }
        return unflatten_dict(pieces)

    def with_whole_weights(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def gathering(pieces: Any, *arguments: Any) -> Any:
            weights = gathered(pieces)
            pairs = zip(jax.tree.leaves(weights), jax.tree.leaves(pieces, _is_piece), strict=True)
            token = _sources.set({id(whole): piece for whole, piece in pairs if _is_piece(piece)})
            try:
                return function(weights, *arguments)
            finally:
                _sources.reset(token)

        # This policy overrules that of any `jax.checkpoint` within.
        return jax.checkpoint(
            gathering, policy=jax.checkpoint_policies.save_only_these_names(_KEPT)
        )

    def sum_and_scatter(self, gradients: Any) -> Any:
        named = flatten_dict(gradients)
        return self.share_of(lambda g: jnp.stack([named[name].values for name in g.members]))


def lean_schedule(devices: Devices) -> dict[str, str]:
    """Options for `compile`. By default a CPU starts all that it can, and so holds it all."""
    if devices[0].platform != "cpu" or jax.__version_info__ < (0, 10):
        return {}
    return {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}


def kept(x: Array) -> Array:
    """x, marked as what the backward pass starts from. It computes all else again."""
    return checkpoint_name(x, _KEPT) if _sources.get() else x


def gathered(pieces: Any) -> Any:
    """The whole arrays, from a tree of pieces. What is whole already stays as it is."""

    def whole(piece: Piece | Array) -> Array:
        if not isinstance(piece, Piece):
            return piece
        joined = jax.lax.all_gather(piece.values, AXIS, tiled=True)
        return joined[: math.prod(piece.shape)].reshape(piece.shape)

    return jax.tree.map(whole, pieces, is_leaf=_is_piece)


def pieces_of(weights: Any) -> Any:
    """The pieces from which these very weights were gathered, or None if they were not.

    When to gather is otherwise left to XLA. With these, a model can say it.
    """
    sources = _sources.get()
    if sources and all(id(x) in sources for x in jax.tree.leaves(weights)):
        return jax.tree.map(lambda x: sources[id(x)], weights)
    return None


def _is_piece(x: Any) -> bool:
    return isinstance(x, Piece)
