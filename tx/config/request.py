"""Settings as they were asked for: their values, and which of them the user gave."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tx.config.changes import (
    changed,
    nearest_preset,
    presumably_given,
)
from tx.config.config import Config, dotted, from_values, parse_settings, preset
from tx.config.presets import DEFAULT_PRESET


@dataclass(frozen=True)
class Request:
    """A `Config`, with the preset that it came from and the names of the settings that were given.

    A setting that was given stands against the recipe for fine-tuning, and against the workdir of
    a run that resumes. Of a plain `Config`, tx takes the settings as given that differ from the
    nearest preset. Pass a `Request` to `tx.train` or `tx.sweep` in its place if you need to insist
    on a value that is the preset's own. The command line always makes one.

    Attributes:
        config: The settings.
        preset: The name of the preset that they began as, if they did.
        given: The dotted names of the settings that were given since.

    Example:
        >>> request = tx.Request.from_preset("demo").override({"train.steps": 400})
        >>> request.config == tx.preset("demo"), request.given
        (True, frozenset({'train.steps'}))
    """

    config: Config
    preset: str | None
    given: frozenset[str]

    @classmethod
    def from_preset(cls, name: str = DEFAULT_PRESET) -> "Request":
        """Returns a preset's settings, none of which was given."""
        return cls(preset(name), name, frozenset())

    @classmethod
    def in_full(cls, config: Config) -> "Request":
        """Returns a request in which every setting was given, as a workdir's are."""
        return cls(config, None, frozenset(dotted(config)))

    def override(self, settings: Mapping[str, Any]) -> "Request":
        """As `Config.override`, but it also notes that these settings were given."""
        changes = parse_settings(settings)
        config = from_values(changed(dotted(self.config), changes, self.given))
        return Request(config, self.preset, self.given.union(changes))


def as_request(asked: Config | Request) -> Request:
    """For new work. What was given of a plain `Config` is told from its values."""
    if isinstance(asked, Request):
        return asked
    values = dotted(asked)
    return Request(asked, nearest_preset(values), frozenset(presumably_given(values)))
