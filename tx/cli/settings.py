"""Flags override `--config`, which overrides `--preset`."""

import json
import tomllib
from pathlib import Path
from typing import Any

from tx.cli.flags import Values
from tx.config import Request, known_settings, parse_settings
from tx.config.presets import DEFAULT_PRESET
from tx.errors import UserError
from tx.storage.files import parsing
from tx.storage.workdir import stored_settings


def resolve(values: Values, stored: Request | None = None) -> Request:
    """The settings that these flags ask for. With no preset named, stored work is the base."""
    if stored and "preset" not in values:
        request = stored
    else:
        request = Request.from_preset(values.get("preset", DEFAULT_PRESET))
    if "config" in values:
        request = request.override(_read_file(Path(values["config"]).expanduser()))
    return request.override(_settings_among(values))


def keywords(values: Values) -> dict[str, Any]:
    """The given settings as the Python API takes them: checked, and without their section."""
    given = parse_settings(_settings_among(values))
    # A metric's setting keeps its dotted name, as its bare one may be one of `decode.*`.
    return {n if n.startswith("custom.") else n.partition(".")[2]: x for n, x in given.items()}


def _settings_among(values: Values) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name in known_settings()}


def _read_file(path: Path) -> dict[str, Any]:
    path = path / "config.json" if path.is_dir() else path
    is_json = path.suffix.lower() == ".json"
    with parsing("config", path, "JSON" if is_json else "TOML"):
        stored = (json if is_json else tomllib).loads(path.read_text("utf-8-sig"))
        if not isinstance(stored, dict):
            raise UserError("It must hold settings by section.")
        return parse_settings(stored_settings(stored, path))
