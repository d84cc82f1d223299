"""The settings that a sweep varies, and the values that each may take."""

import json
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tx.config.config import setting_named
from tx.config.setting import Setting
from tx.errors import UserError
from tx.storage.files import parsing


class Range(NamedTuple):
    """Both ends are included."""

    low: float
    high: float
    log: bool

    def __str__(self) -> str:
        return f"{'log:' * self.log}{self.low}:{self.high}"


Space = dict[str, Range | list[Any]]


def parse_space(vary: Mapping[str, Any], prefix: str = "") -> Space:
    """Checked values under dotted names, from a mapping that is dotted or nested by section."""
    space: Space = {}
    for key, values in vary.items():
        name = prefix + key.strip().lower()
        if isinstance(values, Mapping):
            space |= parse_space(values, f"{name}.")
        else:
            space[name] = _dimension(setting_named(name), values)
    return space


def read_space(path: Path) -> Space:
    with parsing("space", path, "TOML"):
        space = parse_space(tomllib.loads(path.read_text("utf-8-sig")))
    if not space:
        raise UserError(f"`space`={path} is empty. Give it lines like model.dropout = [0.1, 0.3].")
    return space


def asked_space(vary: Mapping[str, Any], path: str | os.PathLike[str] | None) -> Space:
    """`vary` overrides the file."""
    return (read_space(Path(path).expanduser()) if path else {}) | parse_space(vary)


def as_json(space: Space) -> dict[str, Any]:
    """What `parse_space` reads back."""
    return {name: str(x) if isinstance(x, Range) else x for name, x in space.items()}


def _dimension(setting: Setting, values: Any) -> Range | list[Any]:
    if isinstance(values, str):
        if ":" in values and setting.kind in (int, float):
            return _range(setting, values)
        values = _listed(setting, values.strip())
    elif not hasattr(values, "__iter__"):
        values = [values]
    if not (parsed := list(dict.fromkeys(map(setting.parse, values)))):
        raise UserError(f"`vary`={setting.name} has no values. Give a list, or a,b,c or LOW:HIGH.")
    return parsed


def _listed(setting: Setting, text: str) -> list[Any]:
    if not text.startswith("["):
        return [value.strip() for value in text.split(",") if value.strip()]
    try:
        return json.loads(text)
    except ValueError:
        raise UserError(
            f"`vary`={setting.name}={text} is not a JSON array. "
            'Put text in double quotes, as in ["a", "b"], or write a,b.'
        ) from None


def _range(setting: Setting, text: str) -> Range:
    *scale, low, high = (part.strip().lower() for part in text.split(":"))
    log = scale == ["log"]
    ends = [setting.parse(end) for end in (low, high) if end not in ("log", "", "null")]
    if (scale and not log) or len(ends) < 2 or ends[0] >= ends[1] or (log and ends[0] <= 0):
        raise UserError(
            f"`vary`={setting.name}={text} is no range. "
            "Give LOW:HIGH with LOW below HIGH, or log:LOW:HIGH with LOW above 0."
        )
    return Range(ends[0], ends[1], log)
