"""Settings, presets, which settings go together, and the registry of parts. None needs JAX."""

from tx.config.config import (
    Config,
    dotted,
    flatten,
    from_stored,
    parse_settings,
    preset,
    registered,
)
from tx.config.registry import known_settings
from tx.config.request import Request
from tx.config.sections import SETTINGS

__all__ = [
    "SETTINGS",
    "Config",
    "Request",
    "dotted",
    "flatten",
    "from_stored",
    "known_settings",
    "parse_settings",
    "preset",
    "registered",
]
