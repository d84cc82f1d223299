"""What the host gives the devices for one step."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from tx.config import Config
from tx.nn.types import Batch
from tx.runtime.bundle import Bundle
from tx.training.schedules import ema_rate, learning_rate
from tx.training.step import Hyperparameters


class Step(NamedTuple):
    """One update that a run asks for."""

    batch: Batch
    hyper: Hyperparameters


def shape_of(batch: Batch) -> tuple[tuple[int, ...], tuple[int, ...]]:
    return batch.source.ids.shape, batch.labels.shape


def hyperparameters(
    config: Config, step: int, total_steps: int, arguments: Mapping[str, float] | None = None
) -> Hyperparameters:
    """`arguments` are the values of the settings that the compiled step leaves open."""
    return Hyperparameters(
        np.int32(config.train.seed),
        np.int32(step),
        np.float32(learning_rate(config, step, total_steps)),
        np.float32(config.optimizer.weight_decay),
        np.float32(ema_rate(config.train.ema_decay, step)),
        np.float32((step - 1) / total_steps),
        {name: np.float32(value) for name, value in (arguments or {}).items()},
    )


def step_inputs(batch: Batch, hyper: Hyperparameters, devices: int, micro_batches: int) -> Bundle:
    """Each device's micro-batches, their rows' indices and `hyper`. Empty rows fill them up."""

    def deal(x: Any) -> np.ndarray:
        if missing := -len(x) % (devices * micro_batches):
            x = np.concatenate([x, np.zeros((missing, *x.shape[1:]), x.dtype)])
        return x.reshape(devices, micro_batches, -1, *x.shape[1:])

    rows = np.arange(len(batch.labels), dtype=np.int32)
    for_each = jax.tree.map(lambda value: value.repeat(devices), hyper)
    return Bundle.of((*jax.tree.map(deal, (batch, rows)), for_each), (devices,))


def group_inputs(steps: Sequence[Step | None], devices: int, micro_batches: int) -> Any:
    """The `step_inputs` of each place in a group, [devices, places, ...], and whether it moves.

    A place without a step computes another's, and keeps nothing of it. A group of one has neither
    the axis nor the mask.
    """
    each = [step and step_inputs(*step, devices, micro_batches) for step in steps]
    first = next(filter(None, each))
    if len(steps) == 1:
        return first
    words = np.stack([(inputs or first).words for inputs in each], axis=1)
    moves = np.tile([step is not None for step in steps], (devices, 1))
    return dataclasses.replace(first, words=words), moves
