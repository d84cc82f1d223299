"""The rates that change from step to step. The host computes them, so they compile nothing."""

import math

from tx.config import Config, registered
from tx.config.registry import register
from tx.errors import UserError


def learning_rate(config: Config, step: int, total_steps: int) -> float:
    """The peak rate times the schedule's factor. Steps count from 1.

    With the peak unset, inverse_sqrt gives the paper's d_model^-0.5 · min(s^-0.5, s · warmup^-1.5).
    """
    optimizer = config.optimizer
    warmup_steps, peak = max(optimizer.warmup_steps, 1), optimizer.learning_rate
    if peak is None:
        peak = (config.model.d_model * warmup_steps) ** -0.5
    schedule = registered("schedule", optimizer.schedule, config)
    factor = schedule(step, total_steps, warmup_steps)
    if callable(factor) or factor is None or not 0 <= (factor := float(factor)) < math.inf:
        raise UserError(
            f"The schedule {optimizer.schedule} gives {factor} at step {step} of {total_steps}. "
            "A factor on the learning rate is a number from 0 up."
        )
    return peak * factor


def inverse_sqrt(step: int, total_steps: int, warmup_steps: int) -> float:
    """The paper's: a linear warm-up, and then a decay with the square root of the step."""
    return min(step / warmup_steps, math.sqrt(warmup_steps / step))


def linear(step: int, total_steps: int, warmup_steps: int) -> float:
    """A linear warm-up, and then a straight line towards zero."""
    if step <= warmup_steps:
        return step / warmup_steps
    return 1 - _share_of_decay(step, total_steps, warmup_steps)


def cosine(step: int, total_steps: int, warmup_steps: int) -> float:
    """A linear warm-up, and then half a period of a cosine towards zero."""
    if step <= warmup_steps:
        return step / warmup_steps
    return (1 + math.cos(math.pi * _share_of_decay(step, total_steps, warmup_steps))) / 2


def _share_of_decay(step: int, total_steps: int, warmup_steps: int) -> float:
    """It would reach 1 just after the last step, so that no step has a rate of zero."""
    return (step - warmup_steps) / (total_steps + 1 - warmup_steps)


register("schedule", "inverse_sqrt", inverse_sqrt)
register("schedule", "linear", linear)
register("schedule", "cosine", cosine)


def ema_rate(decay: float, step: int) -> float:
    """The newest weights' share in a moving average that leaves out the random start."""
    return (1 - decay) / (1 - decay**step)
