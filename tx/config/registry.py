"""The parts that a setting can name: tx's own and those of plug-ins, registered alike."""

import dataclasses
import functools
import importlib.util
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any

from tx.config.kinds import KINDS
from tx.config.parts import Part, describe_part, is_built_in
from tx.config.sections import SETTINGS
from tx.config.setting import Setting
from tx.errors import MissingPlugin, UserError, suggestion

Key = tuple[str, str]  # A kind and a name.

# Apart, because only what plug-ins add changes the table of settings.
_BUILT_IN: dict[Key, Part] = {}
_ADDED: dict[Key, Part] = {}


def register(kind: str, name: str, value: Callable[..., Any]) -> None:
    """Adds a part of your own, which a setting can then choose by its name.

    Each parameter or field of `value` whose default is a number, a bool or text becomes a setting,
    `custom.NAME`. One with no default gets the setting of that name from tx: `d_ff` gets
    `model.d_ff`, say. Registering a name again replaces the part. docs/plugins.md has examples.

    Args:
        kind: What the part is, and so what `value` must be and which setting chooses it:
            "arch": a subclass of `tx.Model`, for `model.arch`.
            "layer": a subclass of `tx.TransformerLayer`, for `model.layer`.
            "attention": a subclass of `tx.FullAttention`, for `model.attention`.
            "positions": a subclass of `tx.Positions`, for `model.positions`.
            "feed_forward", "norm": a Linen module whose `__call__(x)` keeps the shape and treats
                each token by itself, for `model.feed_forward` or `model.norm`.
            "optimizer": `f(learning_rate)`, an Optax transformation, for `optimizer.name`.
            "schedule": `f(step, total_steps, warmup_steps)`, a factor on the peak rate, for
                `optimizer.schedule`.
            "loss": `f(logits, labels, smoothing)`, each token's loss, for `train.loss`.
            "objective": `f(model, params, batch, seeds)`, each token's loss, for `train.objective`.
            "metric": `f(sources, translations, references)`, a number that is higher for better
                translations, for `train.metric`, `tx.evaluate`, `tx.compare` and `tx.sweep`.
            "callback": `f(event)`, as in `tx.train`, for `train.callbacks`.
        name: Small letters, digits and _.
        value: The class or function.

    Example:
        >>> tx.register("optimizer", "lion", optax.lion)
        >>> config = tx.preset().override({"optimizer.name": "lion", "custom.b1": 0.95})
    """
    if kind not in KINDS:
        raise UserError(f"tx.register takes the kinds {', '.join(KINDS)}, not {kind!r}.")
    if not isinstance(name, str) or not re.fullmatch(r"[a-z][a-z0-9_+-]*", name) or name == "null":
        raise UserError(f"Register a name of small letters, digits and _, not {name!r}.")
    if not callable(value):
        raise UserError(f"Register a class or a function as {name}, not {value!r}.")
    parts = _BUILT_IN if name in KINDS[kind].built_in else _ADDED
    if parts is _BUILT_IN and not is_built_in(value):
        raise UserError(f"The {kind} {name} is built in. Register yours under another name.")
    part = describe_part(kind, name, value)
    _check_names_are_free(kind, name, part)
    parts[kind, name] = part


def _check_names_are_free(kind: str, name: str, part: Part) -> None:
    """Two parts may have a setting of one name only if no run can choose them both."""
    chooser = SETTINGS.get(KINDS[kind].setting or "")
    is_one_of_many = chooser is not None and chooser.kind is not tuple
    for (other_kind, other_name), other in _ADDED.items():
        shared = (
            part.custom.keys() & other.custom.keys()
            if (other_kind, other_name) != (kind, name)
            else ()
        )
        for each in shared:
            own, theirs = part.custom[each], other.custom[each]
            is_alike = (own.kind, own.optional) == (theirs.kind, theirs.optional)
            if not (other_kind == kind and is_one_of_many and is_alike):
                raise UserError(
                    f"{each} is a setting of the {other_kind} {other_name} already. Name yours "
                    "otherwise, or wrap it in a function that does."
                )


def part_named(kind: str, name: str) -> Part:
    if not (part := _BUILT_IN.get((kind, name)) or _ADDED.get((kind, name))):
        mistake = f"There is no {kind} {name}.{suggestion(name, names_of(kind))}"
        raise MissingPlugin(mistake, f"the {kind} {name}")
    return part


def names_of(kind: str) -> tuple[str, ...]:
    """Those that are built in, and then those of plug-ins."""
    return (*KINDS[kind].built_in, *(name for each, name in _ADDED if each == kind))


def known_settings() -> Mapping[str, Setting]:
    """tx's own settings with the choices that plug-ins add, and then the plug-ins' settings."""
    return _settings_with(tuple(_ADDED.items()))


@functools.lru_cache(maxsize=1)
def _settings_with(added: tuple[tuple[Key, Part], ...]) -> Mapping[str, Setting]:
    settings = dict(SETTINGS)
    for (kind, name), part in added:
        if chooser := KINDS[kind].setting:
            choices = *settings[chooser].choices, name
            settings[chooser] = dataclasses.replace(settings[chooser], choices=choices)
        for each, setting in part.custom.items():
            # A shared one has no default of its own: it takes that of the part that is chosen.
            shared: Any = {
                "default": None,
                "optional": True,
                "help": f"A setting of several {kind} parts.",
            }
            settings[each] = dataclasses.replace(setting, **shared) if each in settings else setting
    return MappingProxyType(settings)


def is_shared(setting: str) -> bool:
    """Whether several parts have this setting, each with a default of its own."""
    return sum(setting in part.custom for part in _ADDED.values()) > 1


def chosen_parts(values: Iterable[tuple[str, Any]]) -> dict[Key, Part]:
    """The plug-ins' parts that these settings choose."""
    kinds = {each.setting: kind for kind, each in KINDS.items()}
    keys = (
        (kinds[setting], name)
        for setting, value in values
        if setting in kinds
        for name in (value if isinstance(value, tuple | list) else [value])
    )
    return {key: _ADDED[key] for key in keys if key in _ADDED}


def chosen_defaults(values: Mapping[str, Any]) -> dict[str, Any]:
    """The defaults of the settings of those parts."""
    parts = chosen_parts(values.items()).values()
    return {name: setting.default for part in parts for name, setting in part.custom.items()}


def plugins_for(values: Iterable[tuple[str, Any]]) -> dict[str, Path | None]:
    """The names of the parts that these settings need, each with the file that brought it."""
    values = list(values)
    owners = [known_settings()[name].owner for name, _ in values]
    owners += _ADDED.keys() & {("metric", x) for name, x in values if name == "train.metric"}
    parts = chosen_parts(values) | {owner: _ADDED[owner] for owner in owners if owner}
    return {name: part.file for (_, name), part in parts.items()}


def load_plugin(file: str | os.PathLike[str]) -> None:
    """Runs a Python file that calls `tx.register`.

    Unlike an import, this tells tx where the parts came from, so that a sweep's workers can run
    the file too. Its folder joins the end of `sys.path`, so it can import the files beside it.

    Args:
        file: The path of the file.

    Example:
        >>> tx.load_plugin("experiments/plugins/top_k_attention.py")
        >>> config = tx.preset("demo").override({"model.attention": "top_k"})
    """
    path = Path(file).expanduser().absolute()
    spec = importlib.util.spec_from_file_location(f"tx_plugin_{path.stem}", path)
    if not (path.is_file() and spec and spec.loader):
        raise UserError(f"The plug-in {file} is not a Python file.")
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # Last, so that its neighbours hide no installed module.
    before = _ADDED.copy()
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)  # For dataclasses.
    spec.loader.exec_module(module)
    new = {key: part for key, part in _ADDED.items() if part is not before.get(key)}
    if not new:
        raise UserError(f"The plug-in {file} registers nothing. It must call tx.register.")
    _ADDED.update({key: dataclasses.replace(part, file=path) for key, part in new.items()})
