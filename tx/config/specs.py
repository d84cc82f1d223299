"""A SPEC: where a corpus lies, and its options, as in train.en,train.cs@target=cs@weight=2."""

import dataclasses
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from tx.config.sections import DataConfig
from tx.errors import UserError, suggestion

_LIGHTEST, _HEAVIEST = 1e-6, 1e6
_READING = "source", "target", "columns", "encoding"  # Each overrides the setting of its name.


class Spec(NamedTuple):
    place: str  # A file, two files or the name of a corpus.
    source: str | None = None
    target: str | None = None
    weight: float | None = None
    tag: str | None = None
    name: str | None = None
    columns: str | None = None
    encoding: str | None = None

    def applied_to(self, data: DataConfig) -> DataConfig:
        """The settings by which this corpus is read."""
        own = {name: value for name in _READING if (value := getattr(self, name))}
        return dataclasses.replace(data, **own)


OPTIONS = Spec._fields[1:]
# A path may hold an @ too, so the options begin only with one that is known.
_FIRST_OPTION = re.compile(rf"\s*@\s*(?:{'|'.join(OPTIONS)})\s*=", re.IGNORECASE)
_WITHOUT_ITS_SIGN = re.compile(rf"\b(?:{'|'.join(OPTIONS)})\s*=", re.IGNORECASE)
_OPTION = re.compile(r"@\s*(\w+)\s*=")


def parse_spec(text: str) -> Spec:
    if not (first := _FIRST_OPTION.search(text)):
        return Spec(text)
    _, *words = _OPTION.split(text[first.start() :])
    options: dict[str, str] = {}
    for name, value in zip(map(str.lower, words[::2]), map(str.strip, words[1::2]), strict=True):
        if name not in OPTIONS:
            raise UserError(f"{text}: {unknown_option(name)}")
        if name in options or not value or ("@" in value and name != "columns"):
            raise UserError(f"{text}: give @{name} once, with one value, as @NAME=VALUE.")
        if _WITHOUT_ITS_SIGN.search(value) or ("," in value and name not in ("columns", "name")):
            raise UserError(
                f"{text}: {value} is no {name}. Options follow the last file, each after its own "
                "@, as in a.en,a.cs@target=cs@weight=0.5."
            )
        options[name] = value
    if not first.start():
        raise UserError(f"{text} has options but no corpus. Put them after it, with no space.")
    if re.search(r"[^\w.-]", options.get("tag", "")):
        raise UserError(f"{text}: a tag is one word, as in @tag=bt.")
    if "encoding" in options:
        check_encoding(options["encoding"], f"{text}: @encoding")
    weight = _weight(options.pop("weight"), text) if "weight" in options else None
    return Spec(text[: first.start()], weight=weight, **options)


def unknown_option(name: str) -> str:
    return (
        f"a corpus has no option @{name}.{suggestion(name, OPTIONS)} "
        f"Its options are {', '.join(OPTIONS)}, each as @NAME=VALUE."
    )


def check_encoding(encoding: str, who: str) -> None:
    try:
        "a".encode(encoding)
    except LookupError:
        raise UserError(
            f"{who}={encoding} is not an encoding. "
            "Give a name such as utf-8, utf-16, cp1252 or gb18030."
        ) from None


def check_held_out(text: str) -> None:
    spec = parse_spec(text)
    if spec.name == "mean":
        raise UserError(f"{text}: tables call the mean of all sets so. Give this one another name.")
    if spec.tag or spec.weight:
        raise UserError(
            f"{text}: only a corpus in `data.train` has a tag or a weight. Held-out pairs are "
            "read as real text, and each set counts the same."
        )


def listed(specs: str | Sequence[str] | None) -> list[str]:
    """The SPECs of `data.valid` or `data.test`, which hold none, one or several."""
    return [specs] if isinstance(specs, str) else list(specs or ())


def _weight(value: str, text: str) -> float:
    numerator, slash, denominator = value.partition("/")
    try:
        weight = float(numerator) / float(denominator if slash else 1)
    except (ValueError, ZeroDivisionError):
        weight = math.nan
    if not _LIGHTEST <= weight <= _HEAVIEST:
        raise UserError(
            f"{text}: a weight is a number from {_LIGHTEST:f} to {_HEAVIEST:,.0f}, such as 2, 0.5 "
            f"or 1/3, and not {value}."
        )
    return weight
