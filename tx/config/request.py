"""Settings as they were asked for: their values, and which of them the user gave."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tx.config.changes import (
    PROVISIONAL,
    Values,
    changed,
    departures,
    nearest_preset,
    preset_values,
    presumably_given,
)
from tx.config.config import Config, dotted, flatten, from_values, parse_settings, preset
from tx.config.presets import DEFAULT_PRESET, PRESETS


@dataclass(frozen=True)
class Request:
    """A `Config`, with the preset that it came from and the names of the settings that were given.

    A setting that was given stands against the recipe for fine-tuning, and against the workdir of
    a run that resumes. Of a plain `Config`, tx takes the settings as given that differ from the
    nearest preset. Pass a `Request` to `tx.train` or `tx.sweep` in its place if you need to insist
    on a value that is the preset's own. The command line always makes one.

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


def as_restated(config: Config | Request, first: Request) -> Request:
    """For work that began as `first`, and is now asked for again, perhaps with a plain `Config`.

    A setting that was given at first and now has the preset's value is either left out, as by
    someone who resumes with the bare preset, or changed back. It is taken as changed if most of
    the others are given again.
    """
    if isinstance(config, Request):
        return config
    values = dotted(config)
    if first.preset not in PRESETS or not nearest_preset(values):
        return as_request(config)
    given = departures(values, first.preset)
    earlier = departures(dotted(first.config), first.preset) & first.given
    if len(earlier & given) > len(earlier - given):
        given |= earlier
    return Request(config, first.preset, frozenset(given))


def stated_settings(asked: Request, first_preset: str | None) -> Values:
    """All but the values of the preset that the work began with, which may have moved since."""
    implied = {}
    if first_preset and first_preset == asked.preset:
        implied = preset_values(first_preset, bool(asked.config.train.init_from))
    return {
        name: value
        for name, value in flatten(asked.config).items()
        if name != PROVISIONAL and (name in asked.given or not implied or value != implied[name])
    }
