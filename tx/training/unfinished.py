"""Tells the user when a run has ended while it was still clearly improving."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

from tx.config.command import longer_command
from tx.runtime.messages import quote
from tx.storage.metrics_log import read_log
from tx.storage.workdir import Workdir
from tx.training.preparation import Run

# A rate that decays to zero always gains a little at the end. These are for each doubling of the
# steps, and a run must show both.
_CLEAR_FALL = 0.1  # Of the loss, in nats a token.
_CLEAR_RISE = 1.0  # Of BLEU.
_SOLVED = 95.0  # BLEU.

Line = Mapping[str, float]


def still_improving_since(validations: Sequence[Line]) -> Line | None:
    """The last validation before the run's last quarter, if the gain since then is clear."""
    earlier = [line for line in validations if line["step"] <= 0.75 * validations[-1]["step"]]
    if not earlier:
        return None
    then, now = earlier[-1], validations[-1]
    doublings = math.log2(now["step"] / then["step"])
    fall, rise = then["valid_loss"] - now["valid_loss"], now["valid_bleu"] - then["valid_bleu"]
    is_clear = fall > _CLEAR_FALL * doublings and rise > _CLEAR_RISE * doublings
    return then if is_clear and now["valid_bleu"] < _SOLVED else None


def report_if_unfinished(run: Run, workdir: Workdir) -> None:
    """For a run that has taken all of its steps."""
    validations = [line for line in read_log(workdir.metrics) if "valid_loss" in line]
    if (then := still_improving_since(validations)) and validations[-1]["step"] == run.total_steps:
        now = validations[-1]
        quote(
            f"Validation was still improving: since step {then['step']}, the loss went from "
            f"{then['valid_loss']:.2f} to {now['valid_loss']:.2f}, and BLEU from "
            f"{then['valid_bleu']:.1f} to {now['valid_bleu']:.1f}. To go on for as long again:\n"
            f"  {longer_command(run.config, Path(workdir.name))}"
        )
