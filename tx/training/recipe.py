"""The default recipe's length, warm-up and vocabulary, fitted to the size of the corpus."""

import math
from typing import Any

from tx.config import Config, flatten
from tx.config.changes import preset_values
from tx.config.presets import DEFAULT_PRESET, FITTED

LEAST_STEPS = 2_500
_WARM_UP = 0.1  # The largest share of a run.


def fitted_settings(asked: Config) -> set[str]:
    """Those that are provisional and still have the default recipe's value."""
    if asked.train.init_from:
        return set()
    own, usual = flatten(asked), preset_values(DEFAULT_PRESET)
    left: set[str] = {
        name for name in FITTED if name in asked.train.provisional and own[name] == usual[name]
    }
    return left | {"train.steps"} if "train.epochs" in left else left


def total_steps(config: Config, steps_per_epoch: int) -> int:
    return config.train.steps or math.ceil((config.train.epochs or 0) * steps_per_epoch)


def fitted_schedule(asked: Config, steps_per_epoch: int) -> dict[str, Any]:
    """The settings to change, so that a small corpus is still learnt."""
    changes: dict[str, Any] = {}
    steps, fitted = total_steps(asked, steps_per_epoch), fitted_settings(asked)
    if steps < LEAST_STEPS and "train.steps" in fitted:
        changes = {"train.steps": (steps := LEAST_STEPS), "train.epochs": None}
    warmup = math.ceil(_WARM_UP * steps)
    if warmup < asked.optimizer.warmup_steps and "optimizer.warmup_steps" in fitted:
        changes["optimizer.warmup_steps"] = warmup
    return changes
