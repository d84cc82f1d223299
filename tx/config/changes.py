"""What follows from a change of settings, as pure functions on values under dotted names."""

from collections.abc import Collection
from typing import Any

from tx.config.presets import DEFAULT_PRESET, FINE_TUNING, PRESETS
from tx.config.registry import known_settings

Values = dict[str, Any]

PROVISIONAL = "train.provisional"
_LENGTHS = {"train.steps", "train.epochs"}  # Two ways to say one thing.
_HELD_OUT = "data.valid", "data.test"


def changed(values: Values, changes: Values, given: Collection[str]) -> Values:
    """The values after these changes. Those that were `given` before give way to nothing."""
    implied: Values = {}
    if changes.get("train.init_from") and not values["train.init_from"]:
        kept = _with_both_lengths(given)
        implied |= {name: value for name, value in FINE_TUNING.items() if name not in kept}
    if changes.get("train.steps"):
        implied["train.epochs"] = None
    if changes.get("train.epochs"):
        implied["train.steps"] = None
    if "data.train" in changes:
        implied |= {name: None for name in _HELD_OUT if name not in given}
    settled = _with_both_lengths(changes)
    implied[PROVISIONAL] = tuple(name for name in values[PROVISIONAL] if name not in settled)
    return values | implied | changes


def preset_values(name: str, fine_tunes: bool = False) -> Values:
    """What a preset gives if nothing else is said: for fine-tuning, with that recipe."""
    defaults = {each: setting.default for each, setting in known_settings().items()}
    return defaults | PRESETS[name] | (FINE_TUNING if fine_tunes else {})


def departures(values: Values, preset: str) -> set[str]:
    """The settings that this preset does not account for."""
    usual = preset_values(preset, bool(values["train.init_from"]))
    other = {name for name, value in values.items() if value != usual[name]}
    settled = set(usual[PROVISIONAL]) - set(values[PROVISIONAL])
    return (other | settled & values.keys()) - {PROVISIONAL}


def nearest_preset(values: Values) -> str | None:
    """The preset from which these values depart least. A run's stored settings have none."""
    if "preset" not in values[PROVISIONAL]:
        return None
    return min([DEFAULT_PRESET, *PRESETS], key=lambda name: len(departures(values, name)))


def presumably_given(values: Values) -> set[str]:
    """The settings that someone must have chosen, as far as their values tell."""
    if not (preset := nearest_preset(values)):
        return set(values)
    # A built-in corpus brings its own held-out pairs, however little else is left of its preset.
    brought = {
        name
        for own in PRESETS.values()
        for name in _HELD_OUT
        if (own.get("data.train"), own.get(name)) == (values["data.train"], values[name])
    }
    return departures(values, preset) - brought


def _with_both_lengths(names: Collection[str]) -> set[str]:
    return {*names, *(() if _LENGTHS.isdisjoint(names) else _LENGTHS)}
