"""The declaration of one setting, and how text or a value from a file becomes its value."""

import dataclasses
import math
import numbers
import os
import types
import typing
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from tx.errors import MissingPlugin, UserError

LARGEST_INT = 2**31 - 1  # Steps and seeds are 32-bit on the device.
_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


@dataclass(frozen=True)
class Setting:
    """All that the rest of tx asks about a setting. No other list of settings is kept.

    Attributes:
        name: Its dotted name, such as model.heads.
        kind: int, float, bool or str; or tuple, for a list of strings.
        choices: The only values that it takes, if it is a choice.
        optional: Whether it can be unset, which is None.
        repeats: Whether it also takes several strings, which it then holds as a tuple.
        low: The smallest value that it takes.
        below: The smallest value that is too large.
        is_open: Whether a plug-in can add to its choices.
        is_lower_case: Whether its text is put in small letters, as a choice's always is.
        owner: Of a `custom.*` setting, the kind and the name of the part that takes it.
        affects_training: Whether another value can change the weights, beyond rounding.
        shapes_step: Whether the compiled training step reads it. Runs that differ only in
            other settings share a compilation.
        is_step_argument: Whether the step can take it as an argument, though it reads it, so that
            runs with other values share a compilation too.
        resumable: Whether a run may go on with another value, though that affects training.
        locates_corpus: Whether it only tells where or how the pairs are stored. It may change
            on resuming, as the pairs themselves are compared.
        changes_scale: Whether validation scores under two of its values are not comparable.
        inherited: Whether a run that fine-tunes takes it from the model that it starts from.
        importable: Whether it can be given when a model is imported.
        variant: Whether another value than the default departs from the paper's Transformer.
            The LSTM refuses such a value, and so does every export but those in `exports`.
        exports: Of a variant, the values besides its default that each layout can hold:
            ctranslate2, or a model_type of transformers.
        idle: Given a `Config`, the reason why the setting has no effect in it, or None.
    """

    name: str
    kind: type
    default: Any
    help: str
    choices: tuple[str, ...] = ()
    optional: bool = False
    repeats: bool = False
    low: float | None = None
    below: float | None = None
    is_open: bool = False
    is_lower_case: bool = False
    owner: tuple[str, str] | None = None
    affects_training: bool = True
    shapes_step: bool = False
    is_step_argument: bool = False
    resumable: bool = False
    locates_corpus: bool = False
    changes_scale: bool = False
    inherited: Literal["always", "unless_given", "never"] = "never"
    importable: bool = False
    variant: bool = False
    exports: Mapping[str, Container[Any]] = dataclasses.field(default_factory=dict)
    idle: Callable[[Any], str | None] = lambda _: None

    @property
    def may_change(self) -> bool:
        """Whether a run may be resumed with another value."""
        return self.resumable or self.locates_corpus or not self.affects_training

    def parse(self, value: Any) -> Any:
        """The checked value, from a flag's text or from a value of Python, TOML or JSON."""
        if self.optional and (value is None or value in ("", "null")):
            return None
        if self.repeats and isinstance(value, list | tuple):
            texts = tuple(self._text(item) for item in value if item not in (None, "", "null"))
            return texts if len(texts) > 1 else next(iter(texts), None)
        if self.kind is tuple:
            values = value if isinstance(value, list | tuple) else [value]
            if self.choices or self.is_open:  # No choice has a comma in it, as a file's name may.
                values = [part.strip() for item in values for part in str(item).split(",")]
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
        if "all" in self.choices and text.lower() in _TRUTHS:
            text = "all" if _TRUTHS[text.lower()] else "none"
        is_choice = self.choices or self.is_open
        if is_choice and text.lower() not in self.choices:
            mistake = f"`{self.name}` must be one of {', '.join(self.choices)}, not {text!r}."
            if not self.choices:
                mistake = f"`{self.name}` names {text!r}, which is not registered."
            if self.is_open:
                raise MissingPlugin(mistake, f"`{self.name}`={text}")
            raise UserError(mistake)
        return text.lower() if is_choice or self.is_lower_case else text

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


def field(default: Any, help: str, **traits: Any) -> Any:
    """Declares a setting as a field of its section. The keywords are attributes of `Setting`."""
    return dataclasses.field(default=default, metadata={"help": help, **traits})


def describe(section: str, field: dataclasses.Field[Any], usual: Mapping[str, Any]) -> Setting:
    """The setting that a field declares. `usual` has the traits of its whole section."""
    annotation: Any = field.type
    optional = types.NoneType in typing.get_args(annotation)
    if optional:
        annotation = typing.get_args(annotation)[0]
    is_list = typing.get_origin(annotation) is tuple
    item = typing.get_args(annotation)[0] if is_list else annotation
    choices = typing.get_args(item) if typing.get_origin(item) is Literal else ()
    kind = tuple if is_list else str if choices else annotation
    details: dict[str, Any] = {"choices": choices, "optional": optional, **usual, **field.metadata}
    return Setting(f"{section}.{field.name}", kind, field.default, **details)


def shown(value: object) -> str:
    """A setting's value as a flag takes it."""
    if isinstance(value, list | tuple):
        return " ".join(value)
    if isinstance(value, bool):
        return str(value).lower()
    return "null" if value is None else str(value).removesuffix(".0" * isinstance(value, float))
