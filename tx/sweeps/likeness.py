"""What trials have in common, as far as their settings tell: a compiled step, or a whole model."""

from collections.abc import Hashable
from operator import attrgetter

from tx.config import Config, known_settings
from tx.sweeps.results import Trial, key

# These reach the step by way of the batches, the vocabulary or the state.
_ALSO_SHAPING = (
    *("data.", "train.batch_tokens", "train.init_from"),
    *("train.accumulation", "train.shard", "train.repeatable"),
)
_SWITCHES = "train.consistency", "train.ema_decay"  # At 0 there is one pass, and no average.


def step_key(trial: Trial, shared: Config) -> Hashable:
    """Trials with equal ones can most likely train together. Their steps have the last word."""
    declared = known_settings()
    shaping = {
        name: value
        for name, value in trial.settings.items()
        if name.startswith(_ALSO_SHAPING)
        or (declared[name].shapes_step and (value is None or not declared[name].is_step_argument))
    }
    switches = (trial.settings.get(name, attrgetter(name)(shared)) for name in _SWITCHES)
    return key(shaping), *map(bool, switches)


def model_key(trial: Trial) -> Hashable:
    """Trials with equal ones differ only in how they decode, and so share one trained model."""
    trained = {name: x for name, x in trial.settings.items() if not name.startswith("decode.")}
    return key(trained), trial.seed
