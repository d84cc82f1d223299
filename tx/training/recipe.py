"""The default recipe's length, warm-up and vocabulary, fitted to the size of the corpus."""

import math
from typing import Any

from tx.config import Config, flatten
from tx.config.presets import GENERAL_PRESETS, preset

_LENGTHS = {"train.steps", "train.epochs"}
FITTED = {*_LENGTHS, "optimizer.warmup_steps", "data.vocab_size"}
LEAST_STEPS = 2_500
_WARM_UP = 0.1  # The largest share of a run.


def fitted_settings(asked: Config) -> set[str]:
    """Those that are left to a preset for any corpus, and so follow this one."""
    if asked._preset not in GENERAL_PRESETS or asked.train.init_from:
        return set()
    own, usual = flatten(asked), flatten(preset(asked._preset))
    left = {name for name in FITTED if name not in asked._given and own[name] == usual[name]}
    return left if left >= _LENGTHS else left - _LENGTHS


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
