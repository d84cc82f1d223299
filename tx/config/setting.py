"""One setting: its type, its limits, and how a flag's text or a file's value becomes it."""

import dataclasses
import math
import numbers
import os
import types
import typing
from dataclasses import dataclass
from typing import Any, Literal

from tx.errors import MissingPlugin, UserError

LARGEST_INT = 2**31 - 1  # Steps and seeds are 32-bit on the device.
_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


@dataclass(frozen=True)
class Setting:
    """What flags, checks and the reference need to know of one field."""

    name: str
    kind: type  # int, float, bool, str, or tuple for a list of strings
    default: Any
    help: str
    choices: tuple[str, ...] = ()
    optional: bool = False
    low: float | None = None
    below: float | None = None
    is_open: bool = False  # A plug-in can add to its choices.
    owner: tuple[str, str] | None = None  # Of a `custom.*` setting: the choice that it belongs to.

    def parse(self, value: Any) -> Any:
        """The checked value, from a flag's text or from a value of Python, TOML or JSON."""
        if self.optional and (value is None or value in ("", "null")):
            return None
        if self.kind is tuple:
            values = value if isinstance(value, list | tuple) else [value]
            return tuple(self._text(item) for item in values if item != "")
        if self.kind is bool:
            return self._truth(value)
        return self._text(value) if self.kind is str else self._number(value)

    def _text(self, value: Any) -> str:
        if isinstance(value, bool) and "true" in self.choices:
            value = str(value)
        if not isinstance(value, str | os.PathLike):
            raise UserError(f"`{self.name}` must be text, not {value!r}.")
        text = os.fspath(value)
        if self.choices and text.lower() not in self.choices:
            mistake = f"`{self.name}` must be one of {', '.join(self.choices)}, not {text!r}."
            if self.is_open:
                raise MissingPlugin(mistake, f"`{self.name}`={text}")
            raise UserError(mistake)
        return text.lower() if self.choices else text

    def _truth(self, value: Any) -> bool:
        if str(value).lower() not in _TRUTHS:
            raise UserError(f"`{self.name}` must be true or false, not {value!r}.")
        return _TRUTHS[str(value).lower()]

    def _number(self, value: Any) -> int | float:
        try:
            is_numeric = isinstance(value, str | numbers.Real) and not isinstance(value, bool)
            number = float(value) if is_numeric else math.nan
        except (ValueError, OverflowError):
            number = math.nan
        if not math.isfinite(number) or (self.kind is int and not number.is_integer()):
            wanted = "a whole number" if self.kind is int else "a number"
            raise UserError(f"`{self.name}` must be {wanted}, not {value!r}.")
        below = self.below or (LARGEST_INT + 1 if self.kind is int else math.inf)
        if self.low is not None and number < self.low:
            raise UserError(f"`{self.name}` must be at least {self.low}, not {value}.")
        if number >= below:
            raise UserError(f"`{self.name}` must be below {below}, not {value}.")
        return int(number) if self.kind is int else number


def field(default: Any, help: str, **limits: Any) -> Any:
    """A dataclass's field. The keywords are those of `Setting`."""
    return dataclasses.field(default=default, metadata={"help": help, **limits})


def describe(section: str, field: dataclasses.Field[Any]) -> Setting:
    annotation: Any = field.type
    optional = types.NoneType in typing.get_args(annotation)
    if optional:
        annotation = typing.get_args(annotation)[0]
    is_list = typing.get_origin(annotation) is tuple
    item = typing.get_args(annotation)[0] if is_list else annotation
    choices = typing.get_args(item) if typing.get_origin(item) is Literal else ()
    kind = tuple if is_list else str if choices else annotation
    details: dict[str, Any] = {"choices": choices, "optional": optional, **field.metadata}
    return Setting(f"{section}.{field.name}", kind, field.default, **details)


def shown(value: object) -> str:
    """A setting's value as a flag takes it."""
    if isinstance(value, list | tuple):
        return " ".join(value)
    if isinstance(value, bool):
        return str(value).lower()
    return "null" if value is None else str(value).removesuffix(".0" * isinstance(value, float))
