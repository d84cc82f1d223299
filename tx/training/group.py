"""Runs that train in one compiled step, each in its own place. A run alone is a group of one."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tx.nn.types import Batch, Params
from tx.runtime import parallel
from tx.runtime.devices import Devices
from tx.runtime.hosts import is_alone
from tx.runtime.memory import is_out_of_memory
from tx.runtime.messages import quote, say
from tx.storage.progress import Progress
from tx.training.compiled_step import CompiledStep, TooManyTrials, metrics_of
from tx.training.display import Display, GroupDisplay, RunDisplay
from tx.training.frozen import Frozen, are_same
from tx.training.jobs import StateLost
from tx.training.state import State
from tx.training.step import Metrics
from tx.training.step_inputs import Step

_NONE = Frozen({}, {})
# It gives a run's state, on the devices, and its frozen weights, on the host.
MakeState = Callable[[], tuple[State, Params]]


class Group:
    """Holds its members' states on the devices: if there are several, stacked along one axis.

    The members share one copy of the frozen weights.

    Attributes:
        places_that_work: Once a step has failed, how many places the next group should have.
    """

    def __init__(self, step: CompiledStep) -> None:
        self.step, self.size = step, step.places
        self.devices = step.layout.peers.devices
        self.places_that_work: int | None = None
        self._free = set(range(self.size))
        self._states: Any = None
        self._frozen = _NONE
        self._display = GroupDisplay() if self.size > 1 else None
        self._has_had_members = False

    @property
    def has_room(self) -> bool:
        return bool(self._free) and not self.places_that_work

    @property
    def is_empty(self) -> bool:
        return len(self._free) == self.size

    def free_place(self) -> "Place":
        self._free.remove(index := min(self._free))
        is_first, self._has_had_members = not self._has_had_members, True
        return Place(self, index, is_first)

    def leave(self, index: int) -> None:
        self._free.add(index)
        if self.is_empty:  # The devices may have no room for the next run's beside it.
            self._states, self._frozen = None, _NONE

    def close(self) -> None:
        if self._display:
            self._display.close()

    def display(self, name: str, start: Progress, total_steps: int) -> Display:
        if self._display:
            return self._display.member(name, start, total_steps)
        return RunDisplay(start, total_steps)

    def put(self, index: int, make_state: MakeState, examples: Sequence[Batch]) -> None:
        """The state is made while the step compiles."""
        with self._recovering():
            self.step.compile_ahead(examples)
        state, frozen = make_state()
        with self._recovering():
            if self._states is None:
                self._frozen = self.step.layout.place_frozen(frozen)
            elif not are_same(frozen, self._frozen.on_host):
                raise ValueError("their frozen weights differ")
            self.step.wait_to_begin(examples)
            if self.size == 1:
                self._states = state
            elif self._states is None:  # So that the empty places compute with sound numbers.
                self._states = _programs(self.devices, self.size)["fill"](state)
            else:
                self._states = self._at(index, "put", state)

    def take(self, index: int) -> State:
        with self._recovering():
            return self._states if self.size == 1 else self._at(index, "take")

    def frozen_on_host(self) -> Params:
        with self._recovering():
            return self._frozen.on_host

    def _at(self, index: int, program: str, *arguments: Any) -> State:
        indices = parallel.as_argument(np.full(len(self.devices), index, np.int32), self.devices)
        return _programs(self.devices, self.size)[program](self._states, indices, *arguments)

    def advance(self, steps: Mapping[int, Step]) -> Callable[[int], Metrics]:
        """Starts these places' steps, which have one shape. The result waits for one's metrics."""
        batch = next(iter(steps.values())).batch
        with self._recovering(batch):
            each = list(map(steps.get, range(self.size)))
            self._states, result = self.step(self._states, each, self._frozen.on_devices)
        fetched: list[Metrics] = []

        def metrics(index: int) -> Metrics:
            if not fetched:
                with self._recovering(batch):
                    fetched.extend(metrics_of(result))
            return fetched[index]

        return metrics

    @contextlib.contextmanager
    def _recovering(self, batch: Batch | None = None) -> Iterator[None]:
        """Turns a failure into `StateLost` for every member, if there is something left to try."""
        if self.places_that_work:
            raise StateLost
        try:
            yield
        except Exception as error:
            is_too_large = is_out_of_memory(error) or isinstance(error, TooManyTrials)
            if self.size > 1:
                self.places_that_work = self.size // 2 if is_too_large else 1
                self._explain(None if is_too_large else error)
            elif is_too_large and batch and is_alone():  # A host cannot tell the others.
                self.step.shrink(batch)
                self.places_that_work = 1
            else:
                raise
            self._states, self._frozen = None, _NONE
            raise StateLost from None

    def _explain(self, error: Exception | None) -> None:
        if error:  # A plug-in may not bear `jax.vmap`. Any other fault shows again, in its trial.
            cause = f"{type(error).__name__}: {error}".partition("\n")[0][:200]
            quote(f"These trials cannot train together ({cause}). Going on with one at a time.")
        else:
            say(
                f"{self.size} trials do not fit the device's memory together. "
                f"Going on with {self.places_that_work} at a time."
            )


class Place:
    """A run's hold on its group, until it is closed."""

    def __init__(self, group: Group, index: int, is_first: bool) -> None:
        self.group, self.index = group, index
        self.is_first = is_first  # To join the group. It tells what all have in common.

    def begin(self, make_state: MakeState, examples: Sequence[Batch]) -> None:
        """Returns once the run can ask for steps with batches of these shapes."""
        self.group.put(self.index, make_state, examples)

    def state(self) -> State:
        """After the last step that the run has asked for. The next one uses it up."""
        return self.group.take(self.index)

    def frozen(self) -> Params:
        """The run's frozen weights: whole, on the host, and read-only."""
        return self.group.frozen_on_host()

    def close(self) -> None:
        self.group.leave(self.index)


@functools.lru_cache(maxsize=4)
def _programs(devices: Devices, size: int) -> dict[str, Callable[..., State]]:
    def fill(state: State) -> State:
        return jax.tree.map(lambda x: jnp.broadcast_to(x, (size, *x.shape)), state)

    def put(states: State, index: jax.Array, state: State) -> State:
        return jax.tree.map(lambda stack, x: stack.at[index].set(x), states, state)

    def take(states: State, index: jax.Array) -> State:
        return jax.tree.map(lambda stack: stack[index], states)

    return {
        "fill": parallel.spread(fill, devices),
        "put": parallel.spread(put, devices, donate=(0,)),
        "take": parallel.spread(take, devices),
    }
