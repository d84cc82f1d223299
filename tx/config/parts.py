"""A part of tx that can be exchanged: a class or a function, and what its signature asks for."""

import dataclasses
import inspect
import itertools
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tx.config.kinds import KINDS
from tx.config.sections import SETTINGS
from tx.config.setting import Setting
from tx.errors import UserError

_TYPES = {"bool": bool, "int": int, "float": float, "str": str}
_FLAX_FIELDS = "parent", "name"
# The usual names by which a Linen module is told whether this is training, and what True means.
TRAINING_FLAGS = {"deterministic": False, "train": True, "training": True, "is_training": True}


def is_built_in(value: object) -> bool:
    return str(getattr(value, "__module__", "")).startswith("tx.")


@dataclass(frozen=True)
class Choice:
    """A part with the values of its settings. Equal ones share a compilation."""

    value: Callable[..., Any]
    settings: tuple[tuple[str, Any], ...] = ()  # By their dotted names.
    keywords: tuple[str, ...] = ()  # Those of its kind that it asks for.
    registration: int = 0  # A part that is registered again may read other globals now.

    @property
    def is_built_in(self) -> bool:
        return is_built_in(self.value)

    def __call__(self, *arguments: Any, **offered: Any) -> Any:
        """Calls the part. Of the keywords that are offered, it gets those that it asks for."""
        asked = {name: offered[name] for name in self.keywords}
        settings = {name.partition(".")[2]: value for name, value in self.settings}
        return self.value(*arguments, **asked, **settings)

    def with_values(self, values: Mapping[str, Any]) -> "Choice":
        """The same part, with these values for any of the settings that it takes."""
        settings = tuple((name, values.get(name, value)) for name, value in self.settings)
        return dataclasses.replace(self, settings=settings)


@dataclass(frozen=True, eq=False)
class Part:
    """What was registered, and what it takes besides the arguments of its kind."""

    value: Callable[..., Any]
    keywords: tuple[str, ...]
    reads: tuple[str, ...]  # The settings of tx that it takes, by their dotted names.
    custom: Mapping[str, Setting]
    registration: int = dataclasses.field(default_factory=itertools.count().__next__)
    file: Path | None = None  # The plug-in that registered it, if one did.

    def bound(self, values: Mapping[str, Any]) -> Choice:
        settings = ((name, values[name]) for name in (*self.reads, *self.custom))
        return Choice(self.value, tuple(settings), self.keywords, self.registration)


def describe_part(kind: str, name: str, value: Callable[..., Any]) -> Part:
    """Sorts the parameters: tx supplies those with no default, and the others become settings."""
    setting, arguments, offered = KINDS[kind]
    section = (setting or "").partition(".")[0]
    variadic = inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD
    parameters = [p for p in inspect.signature(value).parameters.values() if p.kind not in variadic]
    first, others = parameters[: len(arguments)], parameters[len(arguments) :]
    # One with a default and another name is a setting that has slipped into an argument's place.
    is_misplaced = (
        p.default is not p.empty and p.name != a for p, a in zip(first, arguments, strict=False)
    )
    if len(first) < len(arguments) or any(is_misplaced):
        raise UserError(
            f"The {kind} {name} must take ({', '.join(arguments)}), and then its own settings."
        )
    for flag in (p.name for p in others if p.name in TRAINING_FLAGS and p.default is not None):
        if kind in ("feed_forward", "norm"):
            raise UserError(
                f"The {kind} {name} has the field {flag}, but one module serves both training and "
                "decoding. Make it a parameter of __call__, and tx passes the right value."
            )
    others = [p for p in others if p.name not in TRAINING_FLAGS or p.default is not None]
    required = [p.name for p in others if p.default is p.empty]
    reads = tuple(f"{section}.{each}" for each in required if each not in offered)
    for unknown in (each.partition(".")[2] for each in reads if each not in SETTINGS):
        raise UserError(
            f"tx has no value for the parameter {unknown} of the {kind} {name}. Give it a default, "
            f"which makes it the setting custom.{unknown}."
        )
    optional = (p for p in others if p.default is not p.empty and p.name not in _FLAX_FIELDS)
    settings = (_custom_setting(parameter, kind, name) for parameter in optional)
    custom = {each.name: each for each in settings if each}
    return Part(value, tuple(each for each in required if each in offered), reads, custom)


def _custom_setting(parameter: inspect.Parameter, kind: str, name: str) -> Setting | None:
    """None for what no flag could set, such as a library's mask or initialiser: it stays as is."""
    default, annotation = parameter.default, parameter.annotation
    text = annotation.__name__ if isinstance(annotation, type) else str(annotation)
    words = set(re.findall(r"\w+", text)) - {"typing", "Optional", "Union", "None", "NoneType"}
    is_scalar = "float" in words and words.isdisjoint({"Callable", "Sequence", "tuple", "list"})
    only = _TYPES.get(words.pop()) if len(words) == 1 else None
    annotated = float if default is None and is_scalar else only  # Optax's take float | Array.
    value_type: Any = annotated if default is None or annotated is float else type(default)
    if value_type not in _TYPES.values():
        return None
    if parameter.name != parameter.name.lower():
        raise UserError(f"custom.{parameter.name} must be in small letters.")
    default = None if default is None else value_type(default)
    help = f"A setting of the {kind} {name}; {default} by default."
    own = Setting(f"custom.{parameter.name}", value_type, default, help, owner=(kind, name))
    # It takes after the setting that chooses its part.
    chooser = SETTINGS.get(KINDS[kind].setting or "")
    traits = "affects_training", "shapes_step", "resumable", "inherited"
    taken = {t: getattr(chooser, t) for t in traits} if chooser else {"affects_training": False}
    taken["is_step_argument"] = value_type is float and taken.get("shapes_step", False)
    return dataclasses.replace(own, optional=default is None, **taken)
