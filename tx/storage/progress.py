"""Where a run stands. With the arrays, it is all that a checkpoint needs to resume."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple


class Validation(NamedTuple):
    step: int
    merit: float  # The score by `train.metric`, with a sign that makes higher better.
    loss: float

    def beats(self, other: "Validation | None") -> bool:
        """By merit, and by loss where that is level, as BLEU is at 0 early in a run."""
        return other is None or (self.merit, -self.loss) > (other.merit, -other.loss)


@dataclass(frozen=True)
class Progress:
    step: int = 0
    target_tokens: int = 0
    seconds: float = 0.0
    unlogged_loss: float = 0.0  # Summed over the tokens since the last logged loss.
    unlogged_tokens: int = 0
    # Of each other figure since then: its sum, weighted by tokens, and those tokens.
    unlogged_figures: Mapping[str, list[float]] = field(default_factory=dict)
    validated_step: int = 0
    best: Validation | None = None
    validations_since_best: int = 0
    averaged_steps: tuple[int, ...] = ()  # The latest regular checkpoints.
    choice: str | None = None  # "best", "average" or "last", once the run has ended.

    def after_step(self, loss_sum: float, tokens: int, figures: Mapping[str, float]) -> "Progress":
        sums = {}
        for name, value in figures.items():
            total, weight = self.unlogged_figures.get(name, (0.0, 0))
            sums[name] = [total + value * tokens, weight + tokens]
        return replace(
            self,
            unlogged_figures=sums,
            step=self.step + 1,
            target_tokens=self.target_tokens + tokens,
            unlogged_loss=self.unlogged_loss + loss_sum,
            unlogged_tokens=self.unlogged_tokens + tokens,
            choice=None,
        )

    @property
    def unlogged_means(self) -> dict[str, float | None]:
        """Of the loss and the other figures. One that is not finite is None, as JSON has no NaN."""
        sums = {"loss": [self.unlogged_loss, self.unlogged_tokens], **self.unlogged_figures}
        return {
            name: total / weight if math.isfinite(total) else None
            for name, (total, weight) in sums.items()
        }

    def after_logging(self) -> "Progress":
        return replace(self, unlogged_loss=0.0, unlogged_tokens=0, unlogged_figures={})

    def after_validation(self, validation: Validation) -> "Progress":
        is_best = validation.beats(self.best)
        return replace(
            self,
            validated_step=self.step,
            best=validation if is_best else self.best,
            validations_since_best=0 if is_best else self.validations_since_best + 1,
        )

    def averaging_this_step(self, average_last: int) -> "Progress":
        steps = sorted({*self.averaged_steps, self.step})
        return replace(self, averaged_steps=tuple(steps[-average_last:]))

    def without(self, lost: set[int]) -> "Progress":
        """As if these earlier checkpoints had never been made."""
        progress = replace(self, averaged_steps=tuple(sorted(set(self.averaged_steps) - lost)))
        if self.best and self.best.step in lost:
            return replace(progress, best=None, validations_since_best=0)
        return progress

    def has_logged(self, step: int, is_validation: bool) -> bool:
        """Whether such a line of the log was written before the run stood here."""
        is_done = self.validated_step == step if is_validation else self.unlogged_tokens == 0
        return step < self.step or (step == self.step and is_done)

    def has_ended(self, total_steps: int, patience: int) -> bool:
        return self.step >= total_steps or self.is_out_of_patience(patience)

    def is_out_of_patience(self, patience: int) -> bool:
        return 0 < patience <= self.validations_since_best

    @property
    def needed_steps(self) -> set[int]:
        """The checkpoints that a run which stands here still refers to."""
        return {self.step, *self.averaged_steps, *([self.best.step] if self.best else [])}
