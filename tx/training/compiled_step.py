"""The step on a run's devices: compiled for each shape of batch, in a form that fits them."""

import dataclasses
import functools
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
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
from tx.nn.types import Batch, Params
from tx.runtime import parallel
from tx.runtime.bundle import Bundle
from tx.runtime.compilation import compilations_at_once, compile_in_background, tracing_options
from tx.runtime.devices import Devices
from tx.runtime.full_sharding import FullShards, lean_schedule
from tx.runtime.hosts import is_alone, largest
from tx.runtime.memory import bytes_needed, device_memory, is_out_of_memory, size_in_bytes
from tx.runtime.messages import say
from tx.runtime.peers import ALONE, Peers, Replicas
from tx.runtime.precision import has_fused_attention, matmul_precision
from tx.runtime.repeatability import compiler_options
from tx.runtime.sharding import Shards
from tx.training.frozen import likely_identity
from tx.training.layout import Layout
from tx.training.micro_batches import Split, bytes_a_step, splits
from tx.training.state import State, hashable
from tx.training.step import Metrics, StepSpec, train_step
from tx.training.step_arguments import step_arguments
from tx.training.step_inputs import Step, group_inputs, hyperparameters, shape_of


class TooManyTrials(Exception):
    """A group's step does not fit the devices. Fewer trials are better than micro-batches."""


@dataclass
class _Attempt:
    """How the steps of one shape are split, and what is left to try if that does not fit."""

    batch: Batch
    split: Split
    program: Future[jax.stages.Compiled]
    leaner: Iterator[Split]
    is_checked: bool = False


class CompiledStep:
    """`train_step` over all devices, for one run or for a group of trials.

    A step that is too large for them is split further. That shows as it is compiled, or else as it
    runs: its state is then used up, and the caller must `shrink` and go back to a checkpoint.

    Attributes:
        arguments: The settings that each step is given, with this run's values.
        places: How many trials it updates. If several, the state has an axis for them.
    """

    def __init__(
        self,
        spec: StepSpec,
        layout: Layout,
        config: Config,
        arguments: Mapping[str, float] | None = None,
        places: int = 1,
    ) -> None:
        self.spec, self.layout, self._config = spec, layout, config
        self.arguments, self.places = arguments or {}, places
        self._blank_spec = spec.with_values(dict.fromkeys(self.arguments))
        self._devices = layout.peers.devices
        self._memory = device_memory(self._devices)
        self._free = self._memory - size_in_bytes(layout.frozen_share_shapes)  # Trials share those.
        self._attempts: dict[Any, _Attempt] = {}
        self._waiting: list[Batch] = []
        self._has_begun = False

    @property
    def key(self) -> Hashable:
        """Runs with equal ones can take each other's step, for batches of the same shape."""
        layout, train = self.layout, self._config.train
        execution = train.accumulation, train.shard, train.repeatable
        frozen = layout.frozen_peers, likely_identity(self._config)
        return self._blank_spec, layout.peers, hashable(layout.share_shapes), execution, frozen

    def compiled_in(self, names: Iterable[str]) -> list[str]:
        """Those of these settings that would be arguments, but for a plug-in."""
        fixed = self.spec.possible_arguments.keys() - self.arguments.keys()
        return [name for name in names if name in fixed]

    def with_places(self, places: int) -> "CompiledStep":
        # JAX cannot batch cuDNN's attention with one mask for all heads.
        spec = _computed(self.spec, fuses_attention=False) if places > 1 else self.spec
        return CompiledStep(spec, self.layout, self._config, self.arguments, places)

    def places_that_fit(self, batches: Sequence[Batch]) -> int:
        """By a rough count, and with no more micro-batches than a run alone would have."""
        run = self.spec.model, self._config, self._devices
        step = max((bytes_a_step(batch, *run) for batch in batches), default=0)
        return max(self._free // (size_in_bytes(self.layout.share_shapes) + step), 1)

    def __call__(
        self, state: State, steps: Sequence[Step | None], frozen: Params | None = None
    ) -> tuple[State, Bundle]:
        """Starts a step, which uses up `state`. `metrics_of` reads the second result.

        `steps` has one for each place, all of one shape, or None for a place that stands still.
        `frozen` are on the devices, and serve all places.
        """
        attempt = self.ready_for(next(filter(None, steps)).batch)
        inputs = group_inputs(steps, len(self._devices), attempt.split.micro_batches)
        inputs = parallel.as_argument(inputs, self._devices)
        results = attempt.program.result()(state, inputs, frozen or {})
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
        if shape_of(batch) not in self._attempts:
            room = self._free // self.places - size_in_bytes(self.layout.share_shapes)
            model, config, is_sharded = self.spec.model, self._config, self.layout.is_split
            if isinstance(self.layout.frozen_peers, FullShards):  # No other step can gather them.
                config = config.override({"train.shard": "weights"})
            self._try_next(batch, splits(batch, model, config, self._devices, room, is_sharded))
        return self._attempts[shape_of(batch)]

    def ready_for(self, batch: Batch) -> _Attempt:
        """Waits for a compiled step that fits, by XLA's own count of its memory."""
        while not (attempt := self._attempt_for(batch)).is_checked:
            attempt.is_checked = not largest(self._is_too_large(attempt))
            if not attempt.is_checked:
                self.shrink(batch)
        return attempt

    def _is_too_large(self, attempt: _Attempt) -> bool:
        try:
            return bytes_needed(attempt.program.result()) > self._memory
        except jax.errors.JaxRuntimeError as error:
            shared_programs.cache_clear()  # The failure may pass.
            if not is_out_of_memory(error):  # A TPU's compiler checks the size itself.
                del self._attempts[shape_of(attempt.batch)]
                raise
            return True

    def shrink(self, batch: Batch) -> None:
        """Takes the next leaner form for batches of this shape."""
        if self.places > 1:
            raise TooManyTrials
        split = self._try_next(batch, self._attempts[shape_of(batch)].leaner)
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
        self._attempts[shape_of(batch)] = _Attempt(
            batch, split, self._program(batch, split), leaner
        )
        return split

    def _program(self, batch: Batch, split: Split) -> Future[jax.stages.Compiled]:
        spec, peers, devices = self._blank_spec, self.layout.peers, self._devices
        options = compiler_options(devices, self._config.train.repeatable)
        if split.shards_weights and isinstance(peers, Shards):
            spec = _computed(spec, rematerialises=True)
            peers = FullShards(devices, peers.groups)
            options |= lean_schedule(devices)
        any_step = Step(batch, hyperparameters(self._config, 1, 1, self.arguments))
        inputs = group_inputs([any_step] * self.places, len(devices), split.micro_batches)
        inputs = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), inputs)
        # Runs share a program, unless a plug-in's objective may have read a teacher into it.
        compiling = shared_programs if spec.objective.is_built_in else _compiling
        layout = self.layout
        shapes = hashable((state_shapes(layout, self.places), inputs, layout.frozen_share_shapes))
        both = peers, layout.frozen_peers
        return compiling(spec, both, shapes, tuple(options.items()), tracing_options())


def step_for(
    config: Config, vocabulary: Vocabulary, devices: Devices, varied: Collection[str] = ()
) -> CompiledStep:
    """The step of a run, in the form that suits the devices. A sweep has `varied` some settings."""
    precision = matmul_precision(config.train.precision, devices, bool(config.train.lora))
    model = build_model(
        config,
        dtype=jnp.dtype(precision),
        fuses_attention=has_fused_attention(precision, devices),
        rematerialises=config.train.rematerialise == "layers",
    )
    check_tokenwise(model.blueprint)
    layout = Layout(param_shapes(model), config, devices)
    if config.train.lora and not layout.weight_shapes:
        raise UserError(
            "`train.lora` finds no matrix to adapt: it leaves out the embedding, and the parts "
            "that `train.freeze` names. Drop one of the two."
        )
    spec = StepSpec.of(model, config, vocabulary)
    return CompiledStep(spec, layout, config, step_arguments(spec, config, varied))


def _computed(spec: StepSpec, **execution: Any) -> StepSpec:
    blueprint = dataclasses.replace(spec.model.blueprint, **execution)
    return dataclasses.replace(spec, model=spec.model.clone(blueprint=blueprint))


def state_shapes(layout: Layout, places: int) -> State:
    """Of what each device holds for a group with so many places."""
    axis = (places,) if places > 1 else ()
    return jax.tree.map(lambda x: x.update(shape=(*axis, *x.shape)), layout.share_shapes)


def lowered_step(
    spec: StepSpec,
    peers: Replicas,
    state: State,
    inputs: Any,
    frozen: Params | None = None,
    frozen_peers: Peers = ALONE,
) -> Any:
    """The step for arguments of these shapes on each device. `inputs` are `group_inputs`."""

    def step(state: State, inputs: Bundle, frozen: Params) -> tuple[State, Bundle]:
        micro_batches, rows, hyper = inputs.opened()
        state, metrics = train_step(
            spec, state, micro_batches, rows, hyper, peers, frozen, frozen_peers
        )
        return state, Bundle.of(metrics)

    @functools.partial(jax.vmap, in_axes=(0, 0, None))
    def group_step(
        state: State, inputs: tuple[Bundle, Any], frozen: Params
    ) -> tuple[State, Bundle]:
        own, moves = inputs
        updated, metrics = step(state, own, frozen)
        return jax.tree.map(functools.partial(jnp.where, moves), updated, state), metrics

    function = step if isinstance(inputs, Bundle) else group_step
    is_exact = spec.model.dtype == jnp.float32
    spread = parallel.spread(function, peers.devices, donate=(0,), exact=is_exact)
    return parallel.lower(spread, peers.devices, state, inputs, frozen or {})


def _compiling(
    spec: StepSpec,
    peers: tuple[Replicas, Replicas],
    shapes: Any,
    options: tuple[tuple[str, Any], ...],
    traced_under: tuple[Any, ...],
) -> Future[jax.stages.Compiled]:
    """`peers` are the state's and the frozen weights'. `traced_under` is a key to the cache."""
    state, inputs, frozen = jax.tree.unflatten(*shapes)
    lowered = lowered_step(spec, peers[0], state, inputs, frozen, peers[1])
    return compile_in_background(lowered, options)


shared_programs = functools.lru_cache(maxsize=16)(_compiling)


def metrics_of(result: Bundle) -> list[Metrics]:
    """Of each place, as Python's numbers. It waits for that step's end."""
    rows = np.atleast_2d(parallel.fetch(result.words))
    each = (dataclasses.replace(result, words=words).opened() for words in rows)
    return [jax.tree.map(np.ndarray.item, metrics) for metrics in each]
