"""How a run's state lies on its devices: split among them if the optimizer allows it."""

import functools
from collections.abc import Hashable, Mapping
from typing import Any

import jax
from flax.traverse_util import flatten_dict

from tx.config import Config
from tx.config.parts import Choice
from tx.errors import UserError
from tx.models.trainable import split_shapes
from tx.nn.types import Params
from tx.runtime import parallel
from tx.runtime.devices import Devices
from tx.runtime.peers import Replicas
from tx.runtime.sharding import Name, Shards, like_arrays
from tx.training.elementwise import update_rules
from tx.training.frozen import Frozen, frozen_peers
from tx.training.optimizers import built, chosen_optimizer
from tx.training.state import State, hashable, new_state


class Layout:
    """Takes a run's state to the devices and back. On the host it is whole, and tied to none.

    Attributes:
        peers: What the step is told of the devices.
        model_shapes: The shapes of the model's weights.
        weight_shapes: The shapes of those that are trained, whole.
        share_shapes: The shapes of the state that each device holds.
        frozen_peers, frozen_shapes, frozen_share_shapes: The same for the frozen weights.
    """

    def __init__(self, shapes: Params, config: Config, devices: Devices) -> None:
        """`shapes` are those of the model's weights."""
        self.model_shapes, self._devices = shapes, devices
        self.weight_shapes, self.frozen_shapes = split_shapes(shapes, config.train)
        self._recipe = chosen_optimizer(config), bool(config.train.ema_decay)
        self._new_state = functools.partial(new_state, *self._recipe)
        self.peers = _peers(self.weight_shapes, config, devices)
        shares = self.peers.share_shapes(self.weight_shapes)
        self.share_shapes = jax.eval_shape(self._new_state, shares)
        self.frozen_peers = frozen_peers(self.frozen_shapes, config, self.peers)
        self.frozen_share_shapes = self.frozen_peers.share_shapes(self.frozen_shapes)

    @property
    def is_split(self) -> bool:
        return isinstance(self.peers, Shards)

    @functools.cached_property
    def whole_shapes(self) -> State:
        return jax.eval_shape(self._new_state, self.weight_shapes)

    def start(self, params: Params) -> State:
        """A new state for these trained weights. The optimizer's part is never whole."""
        if not params:  # All is frozen, and pmap takes no function without arrays.
            return self.place(self._new_state(params))
        weights = self.peers.place(params, self.share_shapes.weights)
        return _starter(*self._recipe, self._devices, hashable(self.share_shapes.weights))(weights)

    def place(self, state: State) -> State:
        return self.peers.place(state, self.share_shapes)

    def place_frozen(self, frozen: Params) -> Frozen:
        return Frozen(frozen, self.frozen_peers.place(frozen, self.frozen_share_shapes))

    def fetch(self, state: State) -> State:
        """All hosts must call it."""
        return self.peers.fetch(state, self.whole_shapes)

    def fetch_weights(self, state: State) -> Params:
        """All hosts must call it."""
        return self.peers.fetch(state.weights, self.weight_shapes)


@functools.lru_cache(maxsize=8)
def _starter(optimizer: Choice, is_averaged: bool, devices: Devices, shapes: Any) -> Any:
    start = parallel.spread(functools.partial(new_state, optimizer, is_averaged), devices, (0,))
    return parallel.lower(start, devices, jax.tree.unflatten(*shapes)).compile()


def _peers(shapes: Params, config: Config, devices: Devices) -> Replicas:
    if config.train.shard == "nothing" or not shapes:
        return Replicas(devices)
    optimizer = chosen_optimizer(config)
    if rules := _rules(optimizer, shapes):
        shards = Shards(devices, like_arrays(shapes, rules))
        # A rule may have read an array's shape, or the other arrays' names.
        of_shares = _rules(optimizer, shards.share_shapes(shapes))
        if of_shares and of_shares.items() <= rules.items():
            return shards
    if config.train.shard != "auto":
        raise UserError(
            f"`train.shard`={config.train.shard} needs an optimizer that treats each value by "
            f"itself, but {config.optimizer.name} looks at whole arrays or their shapes. "
            "Leave it at auto."
        )
    return Replicas(devices)


def _rules(optimizer: Choice, shapes: Params) -> Mapping[Name, Hashable] | None:
    if not all(isinstance(x, jax.ShapeDtypeStruct) for x in flatten_dict(shapes).values()):
        return None  # A plug-in keeps weights in containers of its own.
    if optimizer.is_built_in:  # These go by an array's last name and its number of axes.
        return {name: name[-1] == "kernel" for name in flatten_dict(shapes)}
    return update_rules(functools.partial(built, optimizer), shapes)
