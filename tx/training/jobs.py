"""How a run takes turns with others: it is a generator, and yields whatever it must wait for."""

from collections.abc import Callable, Generator, Hashable
from typing import Any, NamedTuple, TypeVar

from tx.nn.types import Batch
from tx.training.compiled_step import CompiledStep
from tx.training.step_inputs import Step

Result = TypeVar("Result")


class Join(NamedTuple):
    """Asks for a `Place` in a group. Only from there can a job ask for a `Step`."""

    step: CompiledStep  # For this run alone.
    examples: list[Batch]  # One of each shape that is still to come.
    key: Hashable  # Runs with equal ones can train together.


class Aside(NamedTuple):
    """Asks for the result of some work that other runs need not wait for, such as validating."""

    work: Callable[[], Any]


# The answer to a `Step` is a function that waits for its metrics.
Job = Generator[Join | Step | Aside, Any, Result]


class Halt(BaseException):
    """Raised in a job when the launch ends early. The job saves what it has, and lets it pass."""


class StateLost(Exception):
    """A step has failed and has taken the state with it, but a leaner one may work."""
