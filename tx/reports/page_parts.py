"""What the pages of runs and of sweeps both show."""

from typing import Any

from tx.config import flatten, known_settings, preset
from tx.config.presets import PRESETS

Log = list[dict[str, Any]]


def settings_rows(values: dict[str, Any], preset_name: str | None) -> dict[str, Any]:
    """Each setting's value and help, and whether it departs from the preset."""
    name = preset_name if preset_name in PRESETS else "base"
    usual = flatten(preset(name))
    rows = [(k, v, known_settings()[k].help, v != usual[k]) for k, v in values.items()]
    return {"preset": name, "rows": rows}


def series(log: Log, name: str) -> dict[float, float]:
    """The numbers under this name, by step. A callback may also log text, a flag or null."""
    return {line["step"]: line[name] for line in log if type(line.get(name)) in (int, float)}
