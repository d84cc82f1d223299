"""The step on a run's devices: compiled once, and fed its share of each batch."""

import functools
import math
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tx.config import Config
from tx.nn.types import Batch
from tx.runtime import parallel
from tx.runtime.devices import Devices
from tx.runtime.memory import micro_batch_tokens
from tx.training.schedules import ema_rate, learning_rate
from tx.training.state import State
from tx.training.step import Hyperparameters, Metrics, StepSpec, train_step

Inputs = tuple[Batch, np.ndarray, Hyperparameters]


class CompiledStep:
    """`train_step` over all devices. It takes the state, which it uses up, and `step_inputs`."""

    def __init__(self, spec: StepSpec, devices: Devices) -> None:
        step = functools.partial(train_step, spec, peers=parallel.ACROSS_DEVICES)
        is_exact = spec.model.dtype == jnp.float32
        self._step = parallel.spread(step, devices, donate=(0,), exact=is_exact)
        self._shapes: set[Any] = set()  # Those that are compiled. Older JAX would lower them again.

    def __call__(self, state: State, *inputs: Any) -> tuple[State, Metrics]:
        return self._step(state, *inputs)

    def compile_ahead(self, state: State, examples: Iterable[Inputs]) -> None:
        """Compiles for these shapes of batch now, side by side, so that no later step stalls."""
        by_shape = {tuple(x.shape for x in jax.tree.leaves((state, e))): e for e in examples}
        new = (inputs for shape, inputs in by_shape.items() if shape not in self._shapes)
        with ThreadPoolExecutor() as threads:
            for job in [threads.submit(self._step.lower(state, *each).compile) for each in new]:
                job.result()
        self._shapes.update(by_shape)


def compiled_step(spec: StepSpec, devices: Devices) -> CompiledStep:
    """Runs share a step, unless a plug-in's objective may have read a teacher into it."""
    return (shared_step if spec.objective.is_built_in else CompiledStep)(spec, devices)


shared_step = functools.lru_cache(maxsize=8)(CompiledStep)


def step_inputs(
    batch: Batch, step: int, total_steps: int, config: Config, devices: Devices
) -> Inputs:
    """This host's share of a global batch, and the step's hyperparameters for each device."""
    hyper = (
        np.int32(config.train.seed),
        np.int32(step),
        np.float32(learning_rate(config, step, total_steps)),
        np.float32(config.optimizer.weight_decay),
        np.float32(ema_rate(config.train.ema_decay, step)),
    )
    rows = np.arange(len(batch.labels), dtype=np.int32)
    shards, rows = parallel.shard_rows(
        (batch, rows), devices, _accumulation(batch, config, devices)
    )
    return shards, rows, Hyperparameters(*(np.full(len(rows), value) for value in hyper))


def _accumulation(batch: Batch, config: Config, devices: Devices) -> int:
    """The number of micro-batches: near what suits the device, with the fewest empty rows."""
    rows = math.ceil(len(batch.labels) / len(devices))
    if config.train.accumulation:
        return min(config.train.accumulation, rows)
    length = max(batch.source.ids.shape[1], batch.target.ids.shape[1])
    length *= 2 if config.train.consistency else 1
    suited = max(micro_batch_tokens(config.model.d_model, devices) // length, 1)
    sizes = range(max(suited * 2 // 3, 1), suited * 3 // 2 + 1)
    counts = {math.ceil(rows / size) for size in sizes}
    return min(counts, key=lambda count: (-rows % count, abs(rows / count - suited), count))
