"""A researcher's own architectures, attentions and losses, and the files that bring them."""

import dataclasses
import importlib.util
import inspect
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tx.config import SETTINGS, Config, flatten
from tx.config.setting import Setting
from tx.errors import UserError

KINDS = {"arch": "model.arch", "attention": "model.attention", "loss": "train.loss"}
_BUILT_IN = {kind: SETTINGS[setting].choices for kind, setting in KINDS.items()}
_FLAX_FIELDS = "parent", "name"


class _Entry(NamedTuple):
    value: Callable[..., Any]
    file: Path | None = None  # The plug-in that registered it, if one did.


_ENTRIES: dict[tuple[str, str], _Entry] = {}  # By setting and name.


@dataclasses.dataclass(frozen=True)
class Choice:
    """A class or a function with its `custom.*` settings. Equal ones share a compilation."""

    value: Callable[..., Any]
    settings: tuple[tuple[str, Any], ...] = ()

    def __call__(self, *arguments: Any) -> Any:
        return self.value(*arguments, **dict(self.settings))


def register(kind: str, name: str, value: Callable[..., Any]) -> None:
    """Makes `name` a value of `model.arch`, `model.attention` or `train.loss`.

    `kind` is "arch", for a subclass of `tx.Model`; "attention", for one of `tx.FullAttention`; or
    "loss", for a function like `tx.nn.cross_entropy`. Each of its own fields or parameters with a
    default becomes a setting, `custom.NAME`. Registering a name again replaces it.
    """
    if kind not in KINDS:
        raise UserError(f"tx.register takes the kinds {', '.join(KINDS)}, not {kind!r}.")
    if not isinstance(name, str) or not re.fullmatch(r"[a-z][a-z0-9_-]*", name) or name == "null":
        raise UserError(f"Register a name of small letters, digits and _, not {name!r}.")
    if name in _BUILT_IN[kind]:
        raise UserError(f"The {kind} {name} is built in. Register yours under another name.")
    if not callable(value):
        raise UserError(f"Register a class or a function as {name}, not {value!r}.")
    if kind == "loss" and list(inspect.signature(value).parameters)[2:3] != ["smoothing"]:
        raise UserError(
            f"The loss {name} must take (logits, labels, smoothing), and then its own settings."
        )
    owner = KINDS[kind], name
    settings = _settings_of(value, owner, given=3 * (kind == "loss"))
    for stale in [key for key, setting in SETTINGS.items() if setting.owner == owner]:
        del SETTINGS[stale]
    choices = tuple(dict.fromkeys([*SETTINGS[KINDS[kind]].choices, name]))
    SETTINGS[KINDS[kind]] = dataclasses.replace(SETTINGS[KINDS[kind]], choices=choices)
    SETTINGS.update(settings)
    _ENTRIES[owner] = _Entry(value)


def _settings_of(
    value: Callable[..., Any], owner: tuple[str, str], given: int
) -> dict[str, Setting]:
    """From the parameters that follow the first `given`."""
    settings = {}
    for parameter in list(inspect.signature(value).parameters.values())[given:]:
        name, default = f"custom.{parameter.name}", parameter.default
        if default is parameter.empty or parameter.name in _FLAX_FIELDS:
            continue
        kind = float if parameter.annotation in (float, "float") else type(default)
        if kind not in (int, float, bool, str) or not name.islower():
            raise UserError(
                f"{name} must be in small letters, with a number, a bool or text as its default."
            )
        if name in SETTINGS and (other := SETTINGS[name].owner) and other != owner:
            raise UserError(f"{name} is a setting of {other[1]} already. Name yours otherwise.")
        help = f"A setting of `{owner[0]}`={owner[1]}; {default} by default."
        settings[name] = Setting(name, kind, kind(default), help, owner=owner)
    return settings


def load_plugin(file: str | os.PathLike[str]) -> None:
    """Runs a Python file that calls `tx.register`. A sweep's workers will run it too."""
    path = Path(file).expanduser().absolute()
    spec = importlib.util.spec_from_file_location(f"tx_plugin_{path.stem}", path)
    if not (path.is_file() and spec and spec.loader):
        raise UserError(f"`plugin`={file} is not a Python file.")
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # Last, so that its neighbours hide no installed module.
    before = _ENTRIES.copy()
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)  # For dataclasses.
    spec.loader.exec_module(module)
    new = {owner: entry for owner, entry in _ENTRIES.items() if entry is not before.get(owner)}
    if not new:
        raise UserError(f"`plugin`={file} registers nothing. It must call tx.register.")
    _ENTRIES.update({owner: entry._replace(file=path) for owner, entry in new.items()})


def chosen(
    config: Config, kind: str, built_in: Mapping[str, Callable[..., Any]], base: type | None = None
) -> Choice:
    """What `config` names for this kind."""
    values = flatten(config)
    owner = KINDS[kind], (name := values[KINDS[kind]])
    if name in built_in:
        return Choice(built_in[name])
    value = _ENTRIES[owner].value
    if base and not (isinstance(value, type) and issubclass(value, base)):
        raise UserError(f"The {kind} {name} must be a subclass of tx.{base.__name__}.")
    own = (key for key, setting in SETTINGS.items() if setting.owner == owner)
    return Choice(value, tuple((key.removeprefix("custom."), values[key]) for key in own))


def plugins_for(values: Iterable[tuple[str, Any]]) -> dict[str, Path | None]:
    """The registered names that these settings need, each with the file that brought it."""
    owners = (SETTINGS[name].owner or (name, value) for name, value in values)
    return {owner[1]: _ENTRIES[owner].file for owner in owners if owner in _ENTRIES}
