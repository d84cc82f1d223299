"""What is being asked for when a run or a sweep that has begun is started again."""

from tx.config import Config, Request, dotted, flatten, known_settings
from tx.config.changes import PROVISIONAL, Values, nearest_preset, preset_values, unlike_preset
from tx.config.presets import PRESETS
from tx.config.request import as_request
from tx.config.setting import shown
from tx.runtime.messages import warn


def asked_again(config: Config | Request, first: Request) -> Request:
    """The request that `config` makes of work that began as `first`.

    A plain `Config` does not tell whether a preset's value was left alone or chosen. If it changes
    any setting that a run is tied to, it describes the whole work, and all that was given at first
    counts as given again. If not, it only asks to go on.
    """
    if isinstance(config, Request):
        return config
    values, at_first = dotted(config), flatten(first.config)
    if first.preset not in PRESETS or not nearest_preset(values):
        return as_request(config)
    given = unlike_preset(values, first.preset)
    left_out = {n for n in first.given - given if values.get(n, at_first[n]) != at_first[n]}
    left_out &= unlike_preset(at_first, first.preset)  # The preset may have moved since.
    if any(not known_settings()[name].may_change for name in given):
        given |= left_out
    elif left_out:
        kept = ", ".join(f"`{name}`={shown(at_first[name])}" for name in sorted(left_out))
        warn(
            f"This workdir keeps its own {kept}, where the config has only its preset's values. "
            "To train with those, give a new `workdir`."
        )
    return Request(config, first.preset, frozenset(given))


def binding_values(asked: Request, first_preset: str | None) -> Values:
    """All but the values of the preset that the work began with, which may have moved since."""
    values, implied = flatten(asked.config), {}
    goes_on = (first_preset, asked.preset) == ("tiny", "auto")  # Both have been the default.
    if first_preset and (first_preset == asked.preset or goes_on):
        implied = preset_values(first_preset, values)
    return {
        name: value
        for name, value in values.items()
        if name != PROVISIONAL and (name in asked.given or not implied or value != implied[name])
    }
