"""The default recipes, fitted to the size of the corpus or to the model that is fine-tuned."""

import math
from typing import Any, NamedTuple

from tx.config import Config, dotted, flatten
from tx.config.changes import preset_values
from tx.config.presets import DEFAULT_PRESET, FITTED, FITTED_TO_MODEL
from tx.config.sizes import AS_TINY, BY_SIZE, SIZED, Size, size_for

_WARM_UP = 0.1  # The largest share of a run.
_SMALL, _LARGE = 20e6, 100e6  # Parameters.


class Parent(NamedTuple):
    """What decides the recipe for fine-tuning a model."""

    parameters: int
    is_t5: bool


def follows_size(asked: Config) -> bool:
    return BY_SIZE in asked.train.provisional and not asked.train.init_from


def fitted_settings(asked: Config) -> set[str]:
    """Those that are provisional and still have the default recipe's value."""
    names = FITTED_TO_MODEL if asked.train.init_from else SIZED if follows_size(asked) else FITTED
    own, usual = flatten(asked), preset_values(DEFAULT_PRESET, dotted(asked))
    left: set[str] = {
        name for name in names if name in asked.train.provisional and own[name] == usual[name]
    }
    return left | {"train.steps"} if "train.epochs" in left else left


def left_to_size(asked: Config) -> set[str]:
    """The settings that have no value until the corpus has been counted."""
    return fitted_settings(asked) if follows_size(asked) else set()


def recipe_size(asked: Config, pairs: int) -> Size:
    return size_for(pairs) if follows_size(asked) else AS_TINY


def fitted_to_size(asked: Config, size: Size) -> dict[str, Any]:
    left = left_to_size(asked)
    return {name: value for name, value in size.settings.items() if name in left}


def fitted_fine_tuning(asked: Config, parent: Parent, gains_subwords: bool) -> dict[str, Any]:
    """The settings to change. A small model, or a language new to it, needs more than a nudge."""
    rate, batch, is_lora = "optimizer.learning_rate", "train.batch_tokens", asked.train.lora
    changes: dict[str, Any] = {}
    if parent.parameters < _SMALL:
        changes = {"train.epochs": 10.0} | ({} if is_lora else {rate: 3e-3})
    elif parent.parameters < _LARGE and gains_subwords and not is_lora:
        changes = {rate: 3e-3, batch: 512}
    elif parent.parameters < _LARGE and parent.is_t5:
        changes = {rate: 5e-3, batch: 512} if is_lora else {rate: 1e-3}
    left = fitted_settings(asked)
    return {name: value for name, value in changes.items() if name in left}


def total_steps(config: Config, steps_per_epoch: int) -> int:
    return config.train.steps or math.ceil((config.train.epochs or 0) * steps_per_epoch)


def fitted_schedule(
    asked: Config, sized: Config, size: Size, steps_per_epoch: int
) -> dict[str, Any]:
    """The settings to change in `sized`, so that a run is neither short nor endless."""
    changes: dict[str, Any] = {}
    steps, fitted = total_steps(sized, steps_per_epoch), fitted_settings(asked)
    if not size.least_steps <= steps <= size.most_steps and "train.steps" in fitted:
        steps = int(min(max(steps, size.least_steps), size.most_steps))
        changes = {"train.steps": steps, "train.epochs": None}
    warmup = math.ceil(_WARM_UP * steps)
    if warmup < sized.optimizer.warmup_steps and "optimizer.warmup_steps" in fitted:
        changes["optimizer.warmup_steps"] = warmup
    return changes
