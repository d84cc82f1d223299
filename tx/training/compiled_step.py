"""The step on a run's devices: compiled for each shape of batch, in a form that fits them."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tx.config import Config
from tx.data.vocabulary import Vocabulary
from tx.errors import UserError
from tx.models import build_model, param_shapes
from tx.models.tokenwise import check_tokenwise
from tx.nn.types import Batch
from tx.runtime import parallel
from tx.runtime.bundle import Bundle
from tx.runtime.compilation import compilations_at_once, compile_in_background, tracing_options
from tx.runtime.devices import Devices
from tx.runtime.full_sharding import FullShards, lean_schedule
from tx.runtime.hosts import is_alone, largest
from tx.runtime.memory import bytes_needed, device_memory, is_out_of_memory, size_in_bytes
from tx.runtime.messages import say
from tx.runtime.peers import Replicas
from tx.runtime.precision import has_fused_attention, matmul_precision
from tx.runtime.repeatability import compiler_options
from tx.runtime.sharding import Shards
from tx.training.layout import Layout
from tx.training.micro_batches import Split, splits
from tx.training.state import State, hashable
from tx.training.step import Hyperparameters, Metrics, StepSpec, train_step
from tx.training.step_inputs import hyperparameters, step_inputs


@dataclass
class _Attempt:
    """How the steps of one shape are split, and what is left to try if that does not fit."""

    batch: Batch
    split: Split
    program: Future[jax.stages.Compiled]
    leaner: Iterator[Split]
    is_checked: bool = False


class CompiledStep:
    """`train_step` over all devices.

    A step that is too large for them is split further. That shows as it is compiled, or else as it
    runs: its state is then used up, and the caller must `shrink` and go back to a checkpoint.
    """

    def __init__(self, spec: StepSpec, layout: Layout, config: Config) -> None:
        self.spec, self.layout, self._config = spec, layout, config
        self._devices = layout.peers.devices
        self._memory = device_memory(self._devices)
        self._attempts: dict[Any, _Attempt] = {}
        self._waiting: list[Batch] = []
        self._has_begun = False

    def __call__(self, state: State, batch: Batch, hyper: Hyperparameters) -> tuple[State, Bundle]:
        """Starts a step, which uses up `state`. `metrics_of` reads the second result."""
        attempt = self.ready_for(batch)
        inputs = step_inputs(batch, hyper, len(self._devices), attempt.split.micro_batches)
        results = attempt.program.result()(state, parallel.as_argument(inputs, self._devices))
        if self._has_begun:
            self._see_to_other_shapes()
        self._has_begun = True
        return results

    def compile_ahead(self, batches: Sequence[Batch]) -> None:
        """Traces the step for these shapes, and leaves them compiling in the background.

        On a CPU, those for which there are no free cores wait until the first step has been taken.
        """
        now = compilations_at_once() if self._compiles_while_training else len(batches)
        for batch in batches[:now]:
            self._attempt_for(batch)
        self._waiting = list(batches[now:])

    def wait_to_begin(self, batches: Sequence[Batch]) -> None:
        """Until training can start on these shapes. All hosts must call it."""
        for batch in batches[:1] if self._compiles_while_training else batches:
            self.ready_for(batch)

    @property
    def _compiles_while_training(self) -> bool:
        """A GPU's compiler times kernels on the card, and hosts must agree on what fits."""
        return self._devices[0].platform == "cpu" and is_alone()

    def _see_to_other_shapes(self) -> None:
        while self._waiting:
            self._attempt_for(self._waiting.pop())
        for other in list(self._attempts.values()):  # One that cannot fit should say so early.
            if not other.is_checked and other.program.done():
                self.ready_for(other.batch)

    def _attempt_for(self, batch: Batch) -> _Attempt:
        if _shape(batch) not in self._attempts:
            room = self._memory - size_in_bytes(self.layout.share_shapes)
            model, config, is_sharded = self.spec.model, self._config, self.layout.is_split
            self._try_next(batch, splits(batch, model, config, self._devices, room, is_sharded))
        return self._attempts[_shape(batch)]

    def ready_for(self, batch: Batch) -> _Attempt:
        """Waits for a compiled step that fits, by XLA's own count of its memory."""
        while not (attempt := self._attempt_for(batch)).is_checked:
            attempt.is_checked = not largest(self._is_too_large(attempt.program))
            if not attempt.is_checked:
                self.shrink(batch)
        return attempt

    def _is_too_large(self, program: Future[jax.stages.Compiled]) -> bool:
        try:
            return bytes_needed(program.result()) > self._memory
        except jax.errors.JaxRuntimeError as error:
            shared_programs.cache_clear()  # The failure may pass.
            if not is_out_of_memory(error):  # A TPU's compiler checks the size itself.
                raise
            return True

    def shrink(self, batch: Batch) -> None:
        """Takes the next leaner form for batches of this shape."""
        split = self._try_next(batch, self._attempts[_shape(batch)].leaner)
        sharded = ", and the weights split among the devices" if split.shards_weights else ""
        say(
            "A step does not fit the device's memory. "
            f"Going on with {split.micro_batches} micro-batches{sharded}."
        )

    def _try_next(self, batch: Batch, leaner: Iterator[Split]) -> Split:
        if (split := next(leaner, None)) is None:
            raise UserError(
                f"A step does not fit a device's {self._memory / 1e9:,.1f} GB of memory, even one "
                "row at a time. Give `train.rematerialise`=layers or more devices. Or, in a new "
                "workdir, take a lower `data.max_length` or a smaller model."
            )
        self._attempts[_shape(batch)] = _Attempt(batch, split, self._program(batch, split), leaner)
        return split

    def _program(self, batch: Batch, split: Split) -> Future[jax.stages.Compiled]:
        spec, peers, devices = self.spec, self.layout.peers, self._devices
        options = compiler_options(devices, self._config.train.repeatable)
        if split.shards_weights and isinstance(peers, Shards):
            blueprint = dataclasses.replace(spec.model.blueprint, rematerialises=True)
            spec = dataclasses.replace(spec, model=spec.model.clone(blueprint=blueprint))
            peers = FullShards(devices, peers.groups)
            options |= lean_schedule(devices)
        any_step = hyperparameters(self._config, 1, 1)
        inputs = step_inputs(batch, any_step, len(devices), split.micro_batches)
        inputs = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), inputs)
        # Runs share a program, unless a plug-in's objective may have read a teacher into it.
        compiling = shared_programs if spec.objective.is_built_in else _compiling
        shapes = hashable((self.layout.share_shapes, inputs))
        return compiling(spec, peers, shapes, tuple(options.items()), tracing_options())


def step_for(config: Config, vocabulary: Vocabulary, devices: Devices) -> CompiledStep:
    """The step of a run with these settings, in the form that suits the devices."""
    precision = matmul_precision(config.train.precision, devices)
    model = build_model(
        config,
        dtype=jnp.dtype(precision),
        fuses_attention=has_fused_attention(precision, devices),
        rematerialises=config.train.rematerialise == "layers",
    )
    check_tokenwise(model.blueprint)
    layout = Layout(param_shapes(model), config, devices)
    return CompiledStep(StepSpec.of(model, config, vocabulary), layout, config)


def lowered_step(spec: StepSpec, peers: Replicas, state: State, inputs: Bundle) -> Any:
    """The step for arguments of these shapes on each device."""

    def step(state: State, inputs: Bundle) -> tuple[State, Bundle]:
        micro_batches, rows, hyper = inputs.opened()
        state, metrics = train_step(spec, state, micro_batches, rows, hyper, peers)
        return state, Bundle.of(metrics)

    is_exact = spec.model.dtype == jnp.float32
    spread = parallel.spread(step, peers.devices, donate=(0,), exact=is_exact)
    return parallel.lower(spread, peers.devices, state, inputs)


def _compiling(
    spec: StepSpec,
    peers: Replicas,
    shapes: Any,
    options: tuple[tuple[str, Any], ...],
    traced_under: tuple[Any, ...],
) -> Future[jax.stages.Compiled]:
    """`traced_under` serves only as a key to the cache."""
    return compile_in_background(lowered_step(spec, peers, *jax.tree.unflatten(*shapes)), options)


shared_programs = functools.lru_cache(maxsize=16)(_compiling)


def metrics_of(result: Bundle) -> Metrics:
    """As Python's numbers. It waits for that step's end."""
    return jax.tree.map(np.ndarray.item, parallel.fetch(result).opened())


def _shape(batch: Batch) -> tuple[tuple[int, ...], tuple[int, ...]]:
    return batch.source.ids.shape, batch.labels.shape
