"""Functions of the user's that a run calls at each logged step and validation."""

import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np

from tx.config import registered
from tx.errors import UserError
from tx.nn.types import Params
from tx.training.figures import check_names
from tx.training.preparation import Run
from tx.translation.provenance import remember

Line = dict[str, Any]  # Of `metrics.jsonl`, without its step.


class Event:
    """What a callback of `tx.train` gets, at each logged step and at each validation.

    Attributes:
        step: How many updates have been made.
        total_steps: The step at which the run is to end.
        metrics: This line of `metrics.jsonl`. A logged step has `loss`, `learning_rate`,
            `gradient_norm` and more, and a validation has `valid_loss` and `valid_bleu`.
        config: The run's settings.
        vocabulary: Its vocabulary, as for `tx.Translator(config, vocabulary, params)`.
        workdir: The run's folder.

    Example:
        >>> def stop_when_good(event):
        ...     if event.metrics.get("valid_bleu", 0) > 90:
        ...         event.stop()
        >>> tx.train(tx.preset("demo"), "runs/demo", callbacks=[stop_when_good])
    """

    def __init__(
        self, owner: "Callbacks", step: int, line: Line, fetch: Callable[[], Params]
    ) -> None:
        self.step, self.total_steps = step, owner.run.total_steps
        self.metrics: Mapping[str, Any] = MappingProxyType({"step": step, **line})
        self.config, self.vocabulary = owner.run.config, owner.run.vocabulary
        self.workdir = owner.workdir
        self._owner, self._fetch = owner, fetch

    @property
    def params(self) -> Params:
        """The weights at this step, as NumPy arrays: the moving average, if the run keeps one.

        They are copies, so changing them changes nothing in the run.
        """
        params = self._fetch()
        self._fetch = lambda: params
        return params

    def stop(self) -> None:
        """Ends the run at this step: it is saved and validated, and its weights are chosen.

        Starting the run again goes on from here.
        """
        self._owner.wants_stop = True

    def __repr__(self) -> str:
        return f"Event({dict(self.metrics)})"


Callback = Callable[[Event], Mapping[str, Any] | None]


class Callbacks:
    """Those that `train.callbacks` names, and then those that were passed in."""

    def __init__(self, given: Sequence[Callback], run: Run, workdir: Path) -> None:
        named = [registered("callback", name, run.config) for name in run.config.train.callbacks]
        self._functions: list[Callback] = [*named, *given]
        self.run, self.workdir = run, workdir
        self.wants_stop = False
        remember(run.config, run.vocabulary, run.provenance)  # For a translator of an event's.

    def __bool__(self) -> bool:
        return bool(self._functions)

    def call(self, step: int, line: Line, fetch_params: Callable[[], Params]) -> None:
        """Calls each in turn, and adds what it returns to `line`."""
        own = set(line)
        for function in self._functions:
            event = Event(self, step, line, fetch_params)
            line |= _as_figures(function(event), own)
            # The next step overwrites the weights, so an event that is being kept takes them now.
            reference = weakref.ref(event)
            del event
            if kept := reference():
                kept.params  # noqa: B018


def check_callbacks(callbacks: object) -> None:
    if not isinstance(callbacks, Sequence) or not all(map(callable, callbacks)):
        raise UserError(f"callbacks takes a list of functions, not {callbacks!r}.")


def _as_figures(result: object, taken: set[str]) -> Line:
    if result is None:
        return {}
    if not isinstance(result, Mapping) or not all(isinstance(name, str) for name in result):
        raise UserError(
            f"A callback returns None, or a mapping from names to values: not {result!r}."
        )
    check_names(result, "A callback returns", taken)
    return {name: _as_json(name, value) for name, value in result.items()}


def _as_json(name: str, value: Any) -> Any:
    if value is None or isinstance(value, str):
        return value
    array = np.asarray(value)
    if array.dtype.kind in "biuU":
        return array.tolist()
    if not np.can_cast(array.dtype, float):
        raise UserError(f"A callback returns {value!r} as {name}. The log holds numbers and text.")
    return np.where(
        np.isfinite(array), array.astype(float), np.array(None)
    ).tolist()  # JSON has no NaN.
