"""What the host gives the devices for one step."""

from typing import Any

import jax
import numpy as np

from tx.config import Config
from tx.nn.types import Batch
from tx.runtime.bundle import Bundle
from tx.training.schedules import ema_rate, learning_rate
from tx.training.step import Hyperparameters


def hyperparameters(config: Config, step: int, total_steps: int) -> Hyperparameters:
    return Hyperparameters(
        np.int32(config.train.seed),
        np.int32(step),
        np.float32(learning_rate(config, step, total_steps)),
        np.float32(config.optimizer.weight_decay),
        np.float32(ema_rate(config.train.ema_decay, step)),
    )


def step_inputs(batch: Batch, hyper: Hyperparameters, devices: int, micro_batches: int) -> Bundle:
    """Each device's micro-batches, their rows' indices and `hyper`. Empty rows fill them up."""

    def deal(x: Any) -> np.ndarray:
        if missing := -len(x) % (devices * micro_batches):
            x = np.concatenate([x, np.zeros((missing, *x.shape[1:]), x.dtype)])
        return x.reshape(devices, micro_batches, -1, *x.shape[1:])

    rows = np.arange(len(batch.labels), dtype=np.int32)
    for_each = Hyperparameters(*(value.repeat(devices) for value in hyper))
    return Bundle.of((*jax.tree.map(deal, (batch, rows)), for_each), (devices,))
