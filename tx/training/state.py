"""The arrays that training changes."""

import math
from typing import Any, NamedTuple

import jax

from tx.config import Config
from tx.config.parts import Choice
from tx.nn.types import Params
from tx.training.optimizers import built, chosen_optimizer


class State(NamedTuple):
    weights: Params  # What inference uses, with the frozen ones: the trained, or their average.
    trained: Params | None  # The trained weights, where `weights` is their average.
    optimizer: Any


def new_state(optimizer: Choice, is_averaged: bool, params: Params) -> State:
    """From the weights that are trained, or from a device's share of them."""
    # Each step builds the optimizer anew with its own rates. NaN shows a state that keeps these.
    first = built(optimizer, math.nan, math.nan).init(params)
    return State(params, params if is_averaged else None, first)


def state_for(config: Config, params: Params) -> State:
    """The `new_state` that these settings ask for."""
    return new_state(chosen_optimizer(config), bool(config.train.ema_decay), params)


def hashable(shapes: Any) -> tuple[Any, tuple[Any, ...]]:
    """A tree of shapes as a key, and as the arguments of `jax.tree.unflatten`."""
    leaves, structure = jax.tree.flatten(shapes)
    return structure, tuple(leaves)
