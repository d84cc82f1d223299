"""One training step: a pure function of the state, the batch and a few numbers."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Int, Scalar

from tx import nn
from tx.config import Config, registered
from tx.config.registry import register
from tx.config.sections import OptimizerConfig
from tx.models import Model
from tx.nn.losses import TokenLoss
from tx.nn.types import Batch, Params, RowKeys
from tx.runtime import parallel
from tx.runtime.devices import Devices
from tx.runtime.memory import micro_batch_tokens
from tx.training.optimizers import build_optimizer
from tx.training.schedules import ema_rate, learning_rate
from tx.training.state import State

register("loss", "cross_entropy", nn.cross_entropy)


class Numbers(NamedTuple):
    """Arguments of the compiled step, so that runs which differ only in these share it."""

    seed: Any
    step: Any
    learning_rate: Any
    weight_decay: Any
    ema_rate: Any


class Metrics(NamedTuple):
    loss_sum: Scalar
    tokens: Scalar
    gradient_norm: Scalar


class Objective(NamedTuple):
    """The settings of `train.*` that shape the compiled step."""

    smoothing: float
    consistency: float
    frozen: tuple[str, ...]
    token_loss: TokenLoss = nn.cross_entropy

    @classmethod
    def of(cls, config: Config) -> "Objective":
        train, loss = config.train, registered("loss", config.train.loss, config)
        return cls(train.label_smoothing, train.consistency, train.freeze, loss)


def loss_sum(
    model: Model, objective: Objective, params: Params, batch: Batch, keys: RowKeys
) -> Scalar:
    """The training objective, summed over the batch's target tokens."""
    forward = model.bind({"params": params})
    targets = batch.labels, (batch.target.segments > 0).astype(jnp.float32)
    options: Any = {
        "smoothing": objective.smoothing,
        "dtype": model.dtype,
        "token_loss": objective.token_loss,
    }
    if not objective.consistency:
        x, embedding = forward(batch.source, batch.target, keys)
        return nn.output_loss(x, embedding, *targets, **options)
    twice = jax.tree.map(lambda rows: jnp.concatenate([rows, rows]), batch)
    x, embedding = forward(twice.source, twice.target, jnp.concatenate([keys, ~keys]))
    x = jnp.stack(jnp.split(x, 2), axis=2)
    return nn.r_drop_loss(x, embedding, *targets, objective.consistency, **options)


def train_step(
    model: Model,
    optimizer: OptimizerConfig,
    objective: Objective,
    state: State,
    micro_batches: Batch,
    rows: Int[Array, "micro_batches batch"],
    numbers: Numbers,
) -> tuple[State, Metrics]:
    """One device's part of an update. `rows` has each row's index in the global batch."""
    params = state.weights if state.trained is None else state.trained
    step_key = jax.random.fold_in(jax.random.key(numbers.seed), numbers.step)
    frozen = objective.frozen

    def loss_of(params: Params, batch: Batch, rows: Int[Array, " batch"]) -> Scalar:
        keys = jax.vmap(lambda row: jax.random.bits(jax.random.fold_in(step_key, row)))(rows)
        params = _where_frozen(frozen, jax.lax.stop_gradient(params), params)
        return loss_sum(model, objective, params, batch, keys)

    def accumulate(sums: Any, micro_batch: tuple[Batch, Array]) -> tuple[Any, None]:
        return jax.tree.map(jnp.add, sums, jax.value_and_grad(loss_of)(params, *micro_batch)), None

    zeros = jnp.zeros(()), jax.tree.map(jnp.zeros_like, params)
    sums, _ = jax.lax.scan(accumulate, zeros, (micro_batches, rows))
    # Sums come first and the one division last: every token weighs the same, wherever it lies.
    (loss, gradients), tokens = parallel.total((sums, jnp.sum(micro_batches.target.segments > 0)))
    gradients = jax.tree.map(lambda g: g / tokens, gradients)

    transform = build_optimizer(optimizer, numbers.learning_rate, numbers.weight_decay, model.dtype)
    with jax.named_scope("optimizer"):  # Names like this one label a profiler's trace.
        updates, optimizer_state = transform.update(gradients, state.optimizer, params)
    params = _where_frozen(frozen, params, optax.apply_updates(params, updates))
    metrics = Metrics(loss, tokens, optax.tree.norm(gradients))
    if state.trained is None:
        return State(params, None, optimizer_state), metrics
    average = optax.incremental_update(params, state.weights, numbers.ema_rate)
    return State(_where_frozen(frozen, params, average), params, optimizer_state), metrics


def _where_frozen(parts: tuple[str, ...], frozen: Params, others: Params) -> Params:
    return {name: (frozen if name.startswith(parts) else others)[name] for name in others}


def compile_step(
    model: Model, config: Config, devices: Devices
) -> Callable[..., tuple[State, Metrics]]:
    """`train_step` over all devices, to be called with the state and `step_inputs`."""
    # The fields that reach the step as `Numbers` must not tell two compilations apart.
    optimizer = dataclasses.replace(
        config.optimizer, learning_rate=None, warmup_steps=0, schedule="linear", weight_decay=0.0
    )
    return _compiled(model, optimizer, Objective.of(config), devices)


@functools.lru_cache(maxsize=8)
def _compiled(
    model: Model, optimizer: OptimizerConfig, objective: Objective, devices: Devices
) -> Callable[..., tuple[State, Metrics]]:
    step = functools.partial(train_step, model, optimizer, objective)
    return parallel.spread(step, devices, donate=(0,), exact=model.dtype == jnp.float32)


def step_inputs(
    batch: Batch, step: int, total_steps: int, config: Config, devices: Devices
) -> tuple[Batch, np.ndarray, Numbers]:
    """This host's share of a global batch, and the step's numbers for each of its devices."""
    numbers = Numbers(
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
    return shards, rows, Numbers(*(np.full(len(rows), number) for number in numbers))


def _accumulation(batch: Batch, config: Config, devices: Devices) -> int:
    """The number of micro-batches: near what suits the device, with the fewest empty rows."""
    rows = -(-len(batch.labels) // len(devices))
    if config.train.accumulation:
        return min(config.train.accumulation, rows)
    length = max(batch.source.ids.shape[1], batch.target.ids.shape[1])
    length *= 2 if config.train.consistency else 1
    suited = max(micro_batch_tokens(config.model.d_model, devices) // length, 1)
    sizes = range(max(suited * 2 // 3, 1), suited * 3 // 2 + 1)
    counts = {-(-rows // size) for size in sizes}
    return min(counts, key=lambda count: (-rows % count, abs(rows / count - suited), count))
