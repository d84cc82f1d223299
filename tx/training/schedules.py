"""The rates that change from step to step. The host computes them, so they compile nothing."""

import math

from tx.config import Config


def learning_rate(config: Config, step: int, total_steps: int) -> float:
    """A linear warm-up to the peak, then the decay. Steps count from 1.

    With the peak unset, inverse_sqrt is the paper's d_model^-0.5 · min(s^-0.5, s · warmup^-1.5).
    """
    optimizer = config.optimizer
    warmup = max(optimizer.warmup_steps, 1)
    peak = optimizer.learning_rate
    if peak is None:
        peak = (config.model.d_model * warmup) ** -0.5
    if step <= warmup:
        return peak * step / warmup
    if optimizer.schedule == "inverse_sqrt":
        return peak * math.sqrt(warmup / step)
    done = (step - warmup) / (total_steps + 1 - warmup)  # Zero would come just after the last step.
    return peak * (
        1 - done if optimizer.schedule == "linear" else (1 + math.cos(math.pi * done)) / 2
    )


def ema_rate(decay: float, step: int) -> float:
    """The newest weights' share in a moving average that leaves out the random start."""
    return (1 - decay) / (1 - decay**step)
