"""A command's flags: its own, and one generated for each setting that it takes."""

import contextlib
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from absl import flags

from tx.config import known_settings
from tx.config.setting import Setting
from tx.errors import UserError, suggestion

Values = dict[str, Any]  # Only the flags that were given, by name.

_DATA_VALUES = "SPEC", "FILE", "DIR", "NAME_OR_DIR", "URL", "SENTENCE"
_DATA_FLAGS = (
    *("data.source", "data.target", "data.columns", "data.encoding"),
    *("train.init_from", "model.word_vectors", "checkpoint", "revision", "split", "prefix"),
)


@dataclass(frozen=True)
class Flag:
    name: str
    value: str  # What stands after "=" in the help.
    help: str
    kind: Literal["text", "texts", "integer", "integers", "switch"] = "text"
    required: bool = False


@dataclass(frozen=True)
class Command:
    name: str
    summary: str
    examples: Sequence[str]
    flags: Sequence[Flag]
    run: Callable[[Values], None]
    operands: str = ""  # How the usage shows arguments that are not flags, if it takes any.


def setting_flags(*prefixes: str) -> list[Flag]:
    """The flags of the settings whose names start with one of these."""
    return [
        _setting_flag(setting)
        for name, setting in known_settings().items()
        if name.startswith(prefixes)
    ]


def _setting_flag(setting: Setting) -> Flag:
    by_kind = {int: "N", float: "X", bool: "true|false"}
    value = "|".join(setting.choices) or by_kind.get(setting.kind, "TEXT")
    if setting.name in ("data.train", "data.valid", "data.test"):
        value = "SPEC"
    repeats = setting.kind is tuple or setting.repeats
    return Flag(setting.name, value, setting.help, "texts" if repeats else "text")


def parse(command: Command, arguments: Sequence[str]) -> Values:
    """Parses with a registry of its own: absl's global one belongs to the user's program."""
    registry = flags.FlagValues()
    define: dict[str, Callable[..., Any]] = {
        "text": flags.DEFINE_string,
        "texts": flags.DEFINE_multi_string,
        "integer": flags.DEFINE_integer,
        "integers": flags.DEFINE_multi_integer,
        "switch": flags.DEFINE_boolean,
    }
    single = [flag.name for flag in command.flags if flag.kind == "text" and _names_data(flag)]
    for flag in command.flags:
        kind = "texts" if flag.name in single else flag.kind
        define[kind](flag.name, None, flag.help, flag_values=registry, module_name=__name__)
    see_help = f"See tx {command.name} --help."
    try:
        registry.set_gnu_getopt()  # Flags may follow operands.
        _, *extra = registry(["tx", *_with_truths(command, arguments)])
    except flags.UnrecognizedFlagError as error:
        offer = suggestion(error.flagname, registry).replace("mean ", "mean --") or f" {see_help}"
        if error.flagname.startswith("custom."):
            offer += " A custom.* flag needs its --plugin=FILE."
        raise UserError(f"tx {command.name} has no flag --{error.flagname}.{offer}") from None
    except flags.Error as error:
        raise UserError(f"{error}. {see_help}") from None
    if extra and not command.operands:
        raise UserError(f"{extra[0]!r} belongs to no flag. For example:\n  {command.examples[-1]}")
    values: Values = {name: registry[name].value for name in registry if registry[name].present}
    for name in values.keys() & single:
        values[name], *others = dict.fromkeys(values[name])
        if others:
            raise UserError(
                f"--{name} is given twice, as {values[name]!r} and {others[0]!r}, and tx "
                f"{command.name} takes only one."
            )
    for flag in command.flags:
        if flag.required and not values.get(flag.name):
            raise UserError(f"tx {command.name} needs --{flag.name}={flag.value}. {see_help}")
    return values | ({"operands": extra} if extra else {})


def _with_truths(command: Command, arguments: Sequence[str]) -> list[str]:
    """A setting that is true or false may stand bare, for true, and a list of rules for all."""
    bare = {f"--{flag.name}": "true" for flag in command.flags if flag.value == "true|false"}
    bare |= {f"--{flag.name}": "all" for flag in command.flags if "|all|" in flag.value}
    following = [*arguments[1:], "--"]
    return [
        f"{argument}={bare[argument]}" if argument in bare and then.startswith("--") else argument
        for argument, then in zip(arguments, following, strict=False)
    ]


def _names_data(flag: Flag) -> bool:
    """A later value overrides a setting, but a second file or sentence is meant to be used too."""
    return flag.value in _DATA_VALUES or flag.name in _DATA_FLAGS


def only(flag: Flag, arguments: Sequence[str]) -> list[str]:
    """The values of one repeatable flag, whatever the others are."""
    registry = flags.FlagValues()
    flags.DEFINE_multi_string(flag.name, [], flag.help, flag_values=registry, module_name=__name__)
    registry.set_gnu_getopt()
    with contextlib.suppress(flags.Error):  # `parse` will report it.
        registry(["tx", *arguments], known_only=True)
    return registry[flag.name].value or []


def help_text(command: Command) -> str:
    required = "".join(f" --{flag.name}={flag.value}" for flag in command.flags if flag.required)
    usage = f"usage: tx {command.name}{required} {command.operands}".rstrip()
    lines = [f"{usage} [flags]", "", command.summary, "", "examples:"]
    lines += [f"  {example}" for example in command.examples]
    lines += ["", "flags:"]
    for flag in command.flags:
        lines.append(f"  --{flag.name}{'=' if flag.value else ''}{flag.value}")
        lines.append(textwrap.indent(textwrap.fill(flag.help, 90), " " * 6))
    return "\n".join(lines)
