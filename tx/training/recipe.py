"""The default recipes, fitted to the size of the corpus or to the model that is fine-tuned."""

import math
from typing import Any

from tx.config import Config, dotted, flatten
from tx.config.changes import preset_values
from tx.config.presets import DEFAULT_PRESET, FITTED, FITTED_TO_MODEL

LEAST_STEPS = 2_500
_WARM_UP = 0.1  # The largest share of a run.
_SMALL, _LARGE = 20e6, 100e6  # Parameters.


def fitted_settings(asked: Config) -> set[str]:
    """Those that are provisional and still have the default recipe's value."""
    names = FITTED_TO_MODEL if asked.train.init_from else FITTED
    own, usual = flatten(asked), preset_values(DEFAULT_PRESET, dotted(asked))
    left: set[str] = {
        name for name in names if name in asked.train.provisional and own[name] == usual[name]
    }
    return left | {"train.steps"} if "train.epochs" in left else left


def fitted_fine_tuning(asked: Config, parameters: int, gains_subwords: bool) -> dict[str, Any]:
    """The settings to change. A small model, or a language new to it, needs more than a nudge."""
    changes: dict[str, Any] = {}
    if parameters < _SMALL:
        changes = {"optimizer.learning_rate": 3e-3, "train.epochs": 10.0}
    elif parameters < _LARGE and gains_subwords:
        changes = {"optimizer.learning_rate": 1e-3}
    left = fitted_settings(asked) - ({"optimizer.learning_rate"} if asked.train.lora else set())
    return {name: value for name, value in changes.items() if name in left}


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
