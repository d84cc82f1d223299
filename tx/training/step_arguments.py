"""Which settings a run's step takes as arguments, so that runs with other values share it."""

import functools
from collections.abc import Collection
from typing import Any

import jax
import numpy as np

from tx.config import Config
from tx.data.batches import one_per_row, teacher_forcing
from tx.models import param_shapes
from tx.models.trainable import split_shapes
from tx.nn.types import Params
from tx.runtime.messages import silenced
from tx.training.state import State, hashable, state_for
from tx.training.step import StepSpec, train_step
from tx.training.step_inputs import hyperparameters, step_inputs


def step_arguments(spec: StepSpec, config: Config, varied: Collection[str]) -> dict[str, float]:
    """Their values, by dotted name. `varied` are the settings that a sweep varies.

    Unless it is varied, a 0 is compiled in, so that what is switched off costs nothing. So is all
    that a plug-in could read, which then gets a plain float.
    """
    values = {
        name: value
        for name, value in spec.possible_arguments.items()
        if name in varied or (value and spec.is_built_in)
    }
    if spec.is_built_in or not values:
        return values
    trained, frozen = split_shapes(param_shapes(spec.model), config.train)
    held = jax.eval_shape(functools.partial(state_for, config), trained), frozen
    if _can_trace(spec, held, values):
        return values
    return {n: x for n, x in values.items() if len(values) > 1 and _can_trace(spec, held, [n])}


def _can_trace(spec: StepSpec, held: tuple[State, Params], names: Collection[str]) -> bool:
    """A plug-in may need a setting's value, for an `if` or a shape."""
    try:
        return _traces(spec.with_values(dict.fromkeys(names)), hashable(held), tuple(names))
    except Exception:  # Whatever else is wrong shows when the step is traced with the values.
        return False


@functools.lru_cache(maxsize=16)
def _traces(spec: StepSpec, held: Any, names: tuple[str, ...]) -> bool:
    tokens = one_per_row([[1]], (1, 2))
    hyper = hyperparameters(Config(), 1, 1, dict.fromkeys(names, 0.5))
    inputs = step_inputs(teacher_forcing(tokens, tokens, 1), hyper, 1, 1)
    arguments = jax.tree.map(np.squeeze, inputs).opened()
    state, frozen = jax.tree.unflatten(*held)
    with silenced():
        jax.eval_shape(functools.partial(train_step, spec), state, *arguments, frozen=frozen)
    return True
