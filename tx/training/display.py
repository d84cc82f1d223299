"""What a person sees of a run: a progress bar at a terminal or in a notebook, else plain lines."""

import sys
import time
from collections.abc import Sequence

from tqdm.auto import tqdm

from tx.runtime.messages import may_show_bar, quote, say
from tx.storage.progress import Progress, Validation


class Display:
    def __init__(self, start: Progress, total_steps: int) -> None:
        is_notebook = type(sys.stderr).__module__.startswith("ipykernel")
        is_watched = (sys.stderr.isatty() or is_notebook) and may_show_bar()
        self._bar = tqdm(
            total=total_steps, initial=start.step, unit="step", leave=False, disable=not is_watched
        )
        self._total_steps = total_steps
        # Each is a progress and its time. Rates count from the first step, which compiles.
        self._first = self._shown = self._latest = start, time.monotonic()
        self._start = start

    def step(self, progress: Progress) -> None:
        self._bar.update()
        self._latest = progress, time.monotonic()
        if progress.step == self._start.step + 1:
            self._first = self._shown = self._latest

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

    def validation(self, validation: Validation, samples: Sequence[tuple[str, ...]]) -> None:
        step, bleu, loss = validation
        say(f"step {step}: validation loss {loss:.3f}, BLEU {bleu:.2f}")
        for source, translation, reference in samples:
            quote(f"  source     {source}\n  model      {translation}\n  reference  {reference}")
        self._shown = self._latest[0], time.monotonic()  # Validation is no part of the speed.

    def close(self) -> None:
        self._bar.close()
