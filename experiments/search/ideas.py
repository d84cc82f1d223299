"""Plug-ins for the arms of arms.toml."""

import tx


def hold_then_decay(step: int, total_steps: int, warmup_steps: int, held: float = 0.4) -> float:
    """The peak rate for a share of the run, and then a straight line towards zero."""
    return min(step / warmup_steps, 1, (1 - step / (total_steps + 1)) / (1 - held))


tx.register("schedule", "hold_then_decay", hold_then_decay)
