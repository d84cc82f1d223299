"""The weights that a run does not train: on the host, and beside its state on the devices."""

from typing import Any, NamedTuple

import jax
import numpy as np
from flax.traverse_util import flatten_dict

from tx.config import Config
from tx.nn.types import Params
from tx.runtime.full_sharding import FullShards
from tx.runtime.memory import device_memory, size_in_bytes
from tx.runtime.peers import Replicas
from tx.runtime.sharding import Shards, like_arrays

_MOST_OF_A_DEVICE = 0.5  # That whole frozen weights may take, if they could be split.


class Frozen(NamedTuple):
    """On a CPU, these two are the same memory."""

    on_host: Params  # Whole, and read-only.
    on_devices: Params


def frozen_peers(shapes: Params, config: Config, peers: Replicas) -> Replicas:
    """How they lie on the devices. They need no update, so only a lack of room splits them.

    Args:
        shapes: Of the frozen weights.
        config: The run's settings.
        peers: Those of the weights that it trains.
    """
    devices, named = peers.devices, flatten_dict(shapes)
    are_plain = all(isinstance(x, jax.ShapeDtypeStruct) for x in named.values())
    if named and are_plain and isinstance(peers, Shards) and len(devices) > 1:
        is_large = size_in_bytes(shapes) > _MOST_OF_A_DEVICE * device_memory(devices)
        if config.train.shard == "weights" or (config.train.shard == "auto" and is_large):
            # Each is a group of its own. A step would copy them to take a larger group apart.
            return FullShards(devices, like_arrays(shapes, {name: name for name in named}))
    return Replicas(devices)


def likely_identity(config: Config) -> Any:
    """Runs with equal ones most likely have the same frozen weights, and can share them."""
    train = config.train
    if not (train.freeze or train.lora):
        return None
    return train.init_from or (train.seed, config.model.word_vectors)


def are_same(a: Params, b: Params) -> bool:
    return all(map(np.array_equal, jax.tree.leaves(a), jax.tree.leaves(b)))
