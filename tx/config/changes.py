"""What follows from a change of settings, as pure functions on values under dotted names."""

from collections.abc import Collection
from typing import Any

from tx.config.presets import FINE_TUNING, FITTED_TO_MODEL, LORA, PRESETS
from tx.config.registry import chosen_defaults, known_settings
from tx.config.sections import SETTINGS
from tx.config.sizes import BY_SIZE

Values = dict[str, Any]

PROVISIONAL = "train.provisional"
_LENGTHS = {"train.steps", "train.epochs"}  # Two ways to say one thing.
_HELD_OUT = "data.valid", "data.test"
_FROM_PARENT = [name for name, setting in SETTINGS.items() if setting.inherited != "never"]
_FROM_PARENT += FITTED_TO_MODEL


def changed(values: Values, changes: Values, given: Collection[str]) -> Values:
    """The values after these changes. Those that were `given` before give way to nothing."""
    implied: Values = {}
    provisional = list(values[PROVISIONAL])
    before, after, kept = _recipe(values), _recipe(values | changes), _with_both_lengths(given)
    anew = {name for name in after if not before or before[name] != after[name]}
    implied |= {name: x for name, x in after.items() if name in anew and name not in kept}
    if after and not before:
        provisional += [name for name in _FROM_PARENT if name not in (*kept, *provisional)]
    if changes.get("train.steps"):
        implied["train.epochs"] = None
    if changes.get("train.epochs"):
        implied["train.steps"] = None
    if changes.get("train.objective") not in (None, "r_drop") and "train.consistency" not in given:
        implied["train.consistency"] = 0.0
    built_in = SETTINGS["train.objective"].choices
    is_plugins = changes.get("train.objective") not in (None, *built_in)
    if is_plugins and "train.both_ways" not in given:  # A teacher, say, knows one direction.
        implied["train.both_ways"] = 0.0
    if "data.train" in changes:
        implied |= {name: None for name in _HELD_OUT if name not in given}
    settled = _with_both_lengths(changes)
    implied[PROVISIONAL] = tuple(name for name in provisional if name not in settled)
    # A part's defaults go with it, since the next part may have settings of the same names.
    defaults = chosen_defaults(values)
    is_switched = defaults != chosen_defaults(values | changes)
    gone = {n for n, x in defaults.items() if is_switched and values.get(n) == x and n not in given}
    return {name: x for name, x in values.items() if name not in gone} | implied | changes


def preset_values(name: str, beside: Values | None = None) -> Values:
    """What a preset gives by itself, with only the parts and the `train.init_from` of `beside`."""
    defaults = {each: setting.default for each, setting in known_settings().items()}
    values = defaults | PRESETS[name] | chosen_defaults(beside or {})
    if beside and beside["train.init_from"]:
        values |= _recipe(beside) | {PROVISIONAL: (*values[PROVISIONAL], *_FROM_PARENT)}
    return values


def unlike_preset(values: Values, preset: str) -> set[str]:
    """The settings that have another value than this preset's, or are no longer provisional."""
    usual = preset_values(preset, values)
    other = {name for name, value in values.items() if name not in usual or value != usual[name]}
    settled = set(usual[PROVISIONAL]) - set(values[PROVISIONAL])
    return (other | settled & values.keys()) - {PROVISIONAL}


def nearest_preset(values: Values) -> str | None:
    """The preset from which these values depart least. A run's stored settings have none."""
    if "preset" not in values[PROVISIONAL]:
        return None
    if BY_SIZE in values[PROVISIONAL]:
        return "auto"
    fixed = dict.fromkeys(name for name in ("tiny", *PRESETS) if name != "auto")
    return min(fixed, key=lambda name: len(unlike_preset(values, name)))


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
    return unlike_preset(values, preset) - brought


def _recipe(values: Values) -> Values:
    """What takes the place of the preset's values, in a run that fine-tunes."""
    if not values["train.init_from"]:
        return {}
    return FINE_TUNING | LORA if values.get("train.lora") else FINE_TUNING


def _with_both_lengths(names: Collection[str]) -> set[str]:
    return {*names, *(() if _LENGTHS.isdisjoint(names) else _LENGTHS)}
