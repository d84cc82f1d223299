"""Weights and optimizer state split among the devices, in a few large arrays.

Each array of weights is flattened and cut into a piece for each device. A device joins its pieces
of like arrays, a *group*, into one. Its share is the tree of weights with only each group's first
member left, which stands for the group and keeps its name and its number of axes. So an optimizer
that treats each value by itself can update a share as it would the weights (Rajbhandari et al.,
2020), in a few operations, and the host hands over a few arrays for each step.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, Scalar, Shaped, UInt32

from tx.runtime.layout import written_out
from tx.runtime.parallel import AXIS, collect, distribute, fetch, replicate
from tx.runtime.peers import Matrices, Replicas, Tree

Name = tuple[str, ...]  # Of an array in the tree of weights.
# Of a group, whole. Larger ones would need larger buffers, and could overlap less with other work.
_MOST_BYTES = 2**27


class Group(NamedTuple):
    members: tuple[Name, ...]
    shape: tuple[int, ...]  # Of each member.
    dtype: np.dtype


def like_arrays(weights: Any, kinds: Mapping[Name, Hashable]) -> tuple[Group, ...]:
    """Groups the weights that agree in shape, type and kind."""
    alike = defaultdict(list)
    for name, x in flatten_dict(weights).items():
        alike[x.shape, x.dtype, kinds[name]].append(name)
    groups = []
    for (shape, dtype, _), names in alike.items():
        most = max(_MOST_BYTES // max(math.prod(shape) * dtype.itemsize, 1), 1)
        groups += [
            Group(tuple(names[i : i + most]), shape, dtype) for i in range(0, len(names), most)
        ]
    return tuple(groups)


@dataclass(frozen=True)
class Shards(Replicas):
    """Each device updates its share, and gathers all of the weights for the length of a step."""

    groups: tuple[Group, ...]

    def gather(self, share: Any) -> Any:
        weights: dict[Name, Array] = {}
        for group, pieces in self.by_group(share):
            everyones = jax.lax.all_gather(pieces, AXIS)
            for i, name in enumerate(group.members):
                weights[name] = _member(everyones, np.array([i], np.uint32), group.shape)
        return unflatten_dict(weights)

    def sum_and_scatter(self, gradients: Any) -> Any:
        named = flatten_dict(gradients)

        def summed(group: Group) -> Array:
            stack = jnp.stack([named[name] for name in group.members])
            return jax.lax.psum_scatter(_cut(stack, len(self.devices)), AXIS)

        return self.share_of(summed)

    def norm(self, share: Any) -> Scalar:
        return jnp.sqrt(self.sum(sum(jnp.sum(jnp.square(x)) for x in jax.tree.leaves(share))))

    def norm_of_each_part(self, share: Any) -> dict[str, Scalar]:
        squares: dict[str, Any] = defaultdict(float)
        for group, pieces in self.by_group(share):
            for name, square in zip(group.members, jnp.square(pieces).sum(axis=1), strict=True):
                squares[name[0]] += square
        norms = jnp.sqrt(self.sum(jnp.stack(list(squares.values()))))
        return dict(zip(squares, norms, strict=True))

    def map_matrices(self, function: Callable[[Matrices], Matrices], share: Tree) -> Tree:
        """The devices swap pieces, so that each has a few whole matrices, and then swap back."""
        count = len(self.devices)

        def apply(path: Any, x: Array) -> Array:
            _, group = self._group_at(path)
            pieces = x.reshape(members := len(group.members), -1)
            pieces = jnp.pad(pieces, [(0, -members % count), (0, 0)])
            pieces = jax.lax.all_to_all(pieces.reshape(count, -1, pieces.shape[1]), AXIS, 0, 0)
            pieces = _cut(function(_joined(pieces, group.shape)), count)
            return jax.lax.all_to_all(pieces, AXIS, 0, 0).ravel()[: x.size].reshape(x.shape)

        return jax.tree.map_with_path(apply, share)

    def share_shapes(self, weights: Any) -> Any:
        shapes = {g.members[0]: jax.ShapeDtypeStruct(self._shape(g), g.dtype) for g in self.groups}
        return unflatten_dict(shapes)

    def place(self, state: Any, share_shapes: Any) -> Any:
        arrays = {_keys(path): x for path, x in jax.tree.leaves_with_path(state)}

        def place(path: Any, share: Any) -> jax.Array:
            if not share.shape:  # Such as the count of steps.
                return replicate(arrays[_keys(path)], self.devices)
            within, group = self._group_at(path)
            stack = np.stack([arrays[within + name] for name in group.members])
            pieces = _cut(stack, len(self.devices))
            return distribute(pieces.reshape(-1, *share.shape), self.devices)

        return jax.tree.map_with_path(place, share_shapes)

    def fetch(self, shares: Any, shapes: Any) -> Any:
        """A group at a time, and straight from each device: none needs room for the whole."""
        arrays = {}
        for path, x in jax.tree.leaves_with_path(shares):
            if x.ndim == 1:
                arrays[_keys(path)] = fetch(x)
                continue
            within, group = self._group_at(path)
            pieces = collect(x, self.devices).reshape(len(self.devices), len(group.members), -1)
            stack = _joined(pieces, group.shape)
            arrays |= {within + name: stack[i, ...] for i, name in enumerate(group.members)}
        return jax.tree.map_with_path(lambda path, _: arrays[_keys(path)], shapes)

    def _shape(self, group: Group) -> tuple[int, ...]:
        piece = math.ceil(math.prod(group.shape) / len(self.devices))
        return (*[1] * (len(group.shape) - 1), len(group.members) * piece)

    def share_of(self, pieces_of: Callable[[Group], Array]) -> Any:
        arrays = {g.members[0]: pieces_of(g).reshape(self._shape(g)) for g in self.groups}
        return unflatten_dict(arrays)

    def by_group(self, share: Any) -> Iterator[tuple[Group, Shaped[Array, "members piece"]]]:
        named = flatten_dict(share)
        return ((g, named[g.members[0]].reshape(len(g.members), -1)) for g in self.groups)

    @functools.cached_property
    def _by_first_member(self) -> dict[Name, Group]:
        return {group.members[0]: group for group in self.groups}

    def _group_at(self, path: Any) -> tuple[Name, Group]:
        """The group for which a state's leaf stands, and the part of the state that holds it."""
        within, name = split_path(path, self._by_first_member)
        return within, self._by_first_member[name]


def split_path(path: Any, names: Mapping[Name, Any]) -> tuple[Name, Name]:
    """A leaf's path in a state, as the part that holds it and the longest of `names`, or ()."""
    keys = _keys(path)
    start = next((i for i in range(len(keys)) if keys[i:] in names), len(keys))
    return keys[:start], keys[start:]


def _keys(path: Any) -> Name:
    return tuple(jax.tree_util.keystr((key,), simple=True) for key in path)


@functools.partial(jax.jit, static_argnums=2)
def _member(
    pieces: Shaped[Array, "count members piece"], index: UInt32[Any, "1"], shape: tuple[int, ...]
) -> Array:
    """A CPU reads the index from memory. It would else compile a kernel for each, for seconds."""
    return _joined(jax.lax.dynamic_slice_in_dim(pieces, written_out(index)[0], 1, axis=1), shape)[0]


def _cut(stack: Shaped[Any, "members ..."], count: int) -> Shaped[Any, "count members piece"]:
    """Zeros fill up the last pieces. It takes arrays of JAX or of NumPy."""
    flat = stack.reshape(len(stack), -1)
    if missing := -flat.shape[1] % count:
        flat = flat.__array_namespace__().pad(flat, [(0, 0), (0, missing)])
    return flat.reshape(len(stack), count, -1).swapaxes(0, 1)


def _joined(
    pieces: Shaped[Any, "count members piece"], shape: tuple[int, ...]
) -> Shaped[Any, "members ..."]:
    flat = pieces.swapaxes(0, 1).reshape(pieces.shape[1], -1)
    return flat[:, : math.prod(shape)].reshape(len(flat), *shape)
