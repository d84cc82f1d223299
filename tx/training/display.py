"""What a person sees of training: a progress bar at a terminal or in a notebook, else lines."""

import sys
import time
from collections.abc import Sequence
from typing import Protocol

from tqdm.auto import tqdm

from tx.runtime.compilation import has_compiled_since
from tx.runtime.messages import may_show_bar, quote, say
from tx.storage.progress import Progress
from tx.training.figures import Figures, describe_validation

Samples = Sequence[tuple[str, ...]]  # Each a source, its translation and its reference.
_TIMED_STEPS, _TIMED_SECONDS = 20, 10  # Either is enough to tell how long a run will take.


class Display(Protocol):
    """One run's part of it."""

    def step(self, progress: Progress) -> None: ...
    def loss(self, loss: float) -> None: ...
    def validation(self, step: int, figures: Figures, samples: Samples) -> None: ...
    def ending(self, text: str) -> None: ...
    def close(self) -> None: ...


class RunDisplay:
    """For a run that trains alone."""

    def __init__(self, start: Progress, total_steps: int) -> None:
        self._bar = _bar(start.step, total_steps)
        self._total_steps = total_steps
        # Each is a progress and its time. Rates count from the first step, which compiles.
        self._first = self._shown = self._latest = start, time.monotonic()
        self._start = start
        self._timed_since: tuple[Progress, float] | None = self._first

    def step(self, progress: Progress) -> None:
        self._bar.update()
        self._latest = progress, time.monotonic()
        if progress.step == self._start.step + 1:
            self._first = self._shown = self._timed_since = self._latest
        self._tell_expected_time()

    def _tell_expected_time(self) -> None:
        """Once, as soon as some steps have had the machine to themselves."""
        if not self._timed_since:
            return
        if has_compiled_since(self._timed_since[1]):
            self._timed_since = self._latest
        (progress, now), (first, then) = self._latest, self._timed_since
        steps, left = progress.step - first.step, self._total_steps - progress.step
        if steps >= _TIMED_STEPS or now - then >= _TIMED_SECONDS:
            self._timed_since = None
            if left:
                time_left = _roughly(left * (now - then) / steps)
                say(f"Expected time: about {time_left} more, and the validations.")

    def loss(self, loss: float) -> None:
        (progress, now), (shown, then), (first, began) = self._latest, self._shown, self._first
        self._shown = self._latest
        status, left = f"loss {loss:.3f}", ""
        if progress.step > shown.step:
            status += (
                f", {(progress.target_tokens - shown.target_tokens) / (now - then):,.0f} tokens/s"
            )
            seconds = (
                (self._total_steps - progress.step) * (now - began) / (progress.step - first.step)
            )
            left = f", {tqdm.format_interval(seconds)} left"
        if self._bar.disable:
            say(f"step {progress.step}/{self._total_steps}: {status}{left}")
        else:
            self._bar.set_postfix_str(status)

    def validation(self, step: int, figures: Figures, samples: Samples) -> None:
        quote(f"step {step}: {describe_validation(figures)}")
        for source, translation, reference in samples:
            quote(f"  source     {source}\n  model      {translation}\n  reference  {reference}")
        self._shown = self._latest[0], time.monotonic()  # Validation is no part of the speed.
        self._timed_since = self._timed_since and self._shown

    def ending(self, text: str) -> None:
        say(text)

    def close(self) -> None:
        self._bar.close()


class GroupDisplay:
    """One bar for the steps of all the trials that have joined a group."""

    def __init__(self) -> None:
        self.members: list[_Member] = []
        self._bar: tqdm | None = None
        self._steps = self._tokens = 0
        self._restart_clock()

    def member(self, name: str, start: Progress, total_steps: int) -> Display:
        self.members.append(member := _Member(self, name, start, total_steps))
        self._restart_clock()
        self.close()  # A notebook's bar keeps its first total, so the next step makes a new one.
        return member

    def step(self, tokens: int) -> None:
        """Of one member, which has not yet counted it."""
        if self._bar is None:
            self._bar = _bar(self._steps, self._steps + self._steps_left)
        self._bar.update()
        self._steps, self._tokens = self._steps + 1, self._tokens + tokens

    @property
    def _steps_left(self) -> int:
        return sum(member.total_steps - member.progress.step for member in self.members)

    def _restart_clock(self) -> None:
        self._tokens, self._steps_then, self._since = 0, self._steps, time.monotonic()

    def show_status(self) -> None:
        members, now = self.members, time.monotonic()
        losses = _span([f"{x:.3f}" for x in sorted(m.last_loss for m in members if m.last_loss)])
        seconds, taken = now - self._since, self._steps - self._steps_then
        status = (
            f"{len(members)} in training, loss {losses}, {self._tokens / seconds:,.0f} tokens/s"
        )
        self._restart_clock()
        if self._bar is None or self._bar.disable:
            steps = _span([str(x) for x in sorted(member.progress.step for member in members)])
            left = tqdm.format_interval(self._steps_left * seconds / max(taken, 1))
            say(f"step {steps}/{max(m.total_steps for m in members)}: {status}, {left} left")
        else:
            self._bar.set_postfix_str(status)

    def close(self) -> None:
        """Takes the bar away, until there is another step."""
        if self._bar is not None:
            self._bar.close()
        self._bar = None


class _Member:
    def __init__(self, group: GroupDisplay, name: str, start: Progress, total_steps: int) -> None:
        self._group, self._name = group, name
        self.progress, self.total_steps = start, total_steps
        self.last_loss: float | None = None

    def step(self, progress: Progress) -> None:
        self._group.step(progress.target_tokens - self.progress.target_tokens)
        self.progress = progress

    def loss(self, loss: float) -> None:
        self.last_loss = loss
        if self is self._group.members[-1]:  # Once for each line that all have logged.
            self._group.show_status()

    def validation(self, step: int, figures: Figures, samples: Samples) -> None:
        quote(f"Trial {self._name}, step {step}: {describe_validation(figures)}")

    def ending(self, text: str) -> None:
        say(f"Trial {self._name}: {text}")

    def close(self) -> None:
        self._group.members.remove(self)
        if self.progress.step < self.total_steps:
            self._group.close()


def _bar(done: int, total: int) -> tqdm:
    is_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    is_watched = (sys.stderr.isatty() or is_notebook) and may_show_bar()
    return tqdm(total=total, initial=done, unit="step", leave=False, disable=not is_watched)


def _roughly(seconds: float) -> str:
    for unit, size in ("days", 86_400), ("hours", 3600), ("minutes", 60):
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return f"{max(seconds, 2):.0f} seconds"


def _span(ordered: Sequence[str]) -> str:
    return "–".join(dict.fromkeys([*ordered[:1], *ordered[-1:]]))
