"""Everything that a run writes as it goes: the progress bar, the logs and the checkpoints."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from tx.storage import checkpoints
from tx.storage.metrics_log import continued_log
from tx.storage.progress import Progress
from tx.storage.tensorboard_events import EventFile
from tx.storage.workdir import Workdir
from tx.training.display import Display, Samples
from tx.training.figures import Figures
from tx.training.state import State


class Recorder:
    """Records nothing, as every host but the leader does."""

    def step(self, progress: Progress) -> None: ...
    def log(self, step: int, values: Mapping[str, Any]) -> None: ...
    def loss(self, loss: float) -> None: ...
    def validation(self, step: int, figures: Figures, samples: Samples) -> None: ...
    def ending(self, text: str) -> None: ...
    def save(self, progress: Progress, state: State) -> None: ...
    def amend(self, progress: Progress) -> None: ...
    def wait(self) -> None: ...


@contextlib.contextmanager
def recording(workdir: Workdir, start: Progress, display: Display) -> Iterator[Recorder]:
    """The leader's recorder. What was written after `start` goes, so that no step comes twice."""
    with contextlib.closing(display), contextlib.ExitStack() as stack:
        checkpoints.go_back_to(workdir, start)
        recorder = _Leader(workdir, start, display, stack)
        yield recorder
        recorder.wait()


class _Leader(Recorder):
    def __init__(
        self, workdir: Workdir, start: Progress, display: Display, stack: contextlib.ExitStack
    ) -> None:
        self._workdir, self._display = workdir, display
        log = continued_log(
            workdir.metrics, lambda x: start.has_logged(x["step"], "valid_loss" in x)
        )
        self._metrics = stack.enter_context(log)

        workdir.tensorboard.mkdir(exist_ok=True)
        events = EventFile(workdir.tensorboard, start.step + 1)
        self._events = stack.enter_context(contextlib.closing(events))

        self._writer = stack.enter_context(ThreadPoolExecutor(1))
        self._writing: list[Future[None]] = []

    def step(self, progress: Progress) -> None:
        self._display.step(progress)
        while self._writing and self._writing[0].done():
            self._writing.pop(0).result()

    def loss(self, loss: float) -> None:
        self._display.loss(loss)

    def validation(self, step: int, figures: Figures, samples: Samples) -> None:
        self._display.validation(step, figures, samples)

    def ending(self, text: str) -> None:
        self._display.ending(text)

    def save(self, progress: Progress, state: State) -> None:
        self.wait()  # At most one copy of the state waits in memory.
        training = state._replace(weights=None)
        self._in_background(checkpoints.save, progress, state.weights, training)

    def amend(self, progress: Progress) -> None:
        self.wait()
        self._in_background(checkpoints.amend, progress)

    def wait(self) -> None:
        while self._writing:
            self._writing.pop(0).result()

    def _in_background(self, write: Callable[..., None], progress: Progress, *arrays: Any) -> None:
        def work() -> None:
            self._metrics.sync()  # The checkpoint counts on these lines.
            write(self._workdir, progress, *arrays)
            checkpoints.prune(self._workdir, progress)

        self._writing.append(self._writer.submit(work))

    def log(self, step: int, values: Mapping[str, Any]) -> None:
        self._metrics.append({"step": step, **values})
        for name, value in values.items():
            if isinstance(value, int | float):
                self._events.scalar(step, name, value)
        self._writing.append(self._writer.submit(self._events.sync))
