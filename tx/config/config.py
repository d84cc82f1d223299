"""All the settings of a run as one frozen value."""

import dataclasses
from collections.abc import Container, Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from tx.config.changes import Values, changed, presumably_given
from tx.config.combinations import check_together
from tx.config.parts import Choice
from tx.config.presets import DEFAULT_PRESET, PRESETS
from tx.config.registry import chosen_defaults, known_settings, part_named
from tx.config.sections import (
    SECTIONS,
    DataConfig,
    DecodeConfig,
    ModelConfig,
    OptimizerConfig,
    TrainConfig,
)
from tx.config.setting import Setting
from tx.errors import MissingPlugin, UserError, suggestion


class Custom(SimpleNamespace):
    """The settings of plug-ins: those that were given, and all that belong to a chosen one."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(vars(self).items()))

    def __setattr__(self, name: str, value: Any) -> None:
        raise dataclasses.FrozenInstanceError(f"cannot assign to field {name!r}")


@dataclass(frozen=True)
class Config:
    """Every setting of a run, as plain data: it never changes, and equal ones behave equally.

    Start from `tx.preset`, and make changed copies with `override`. docs/settings.md lists the
    settings. A wrong value, or two that do not go together, raise `tx.UserError` at once.

    Attributes:
        data: The corpus and its vocabulary.
        model: The shape of the network.
        optimizer: How a gradient becomes an update.
        train: The length, objective and book-keeping of a run.
        decode: The search for a translation.
        custom: The settings of plug-ins.

    Example:
        >>> config = tx.preset("tiny").override({"model.heads": 2})
        >>> config.model.heads
        2
    """

    data: DataConfig = DataConfig()
    model: ModelConfig = ModelConfig()
    optimizer: OptimizerConfig = OptimizerConfig()
    train: TrainConfig = TrainConfig()
    decode: DecodeConfig = DecodeConfig()
    custom: Custom = Custom()

    def __post_init__(self) -> None:
        parse_settings(dotted(self))
        check_together(self)

    def override(self, settings: Mapping[str, Any]) -> "Config":
        """Returns a copy with other values, and with what follows from them.

        `train.steps` and `train.epochs` clear each other, another `data.train` clears a preset's
        held-out pairs, another `train.objective` clears its R-Drop, and `train.init_from` brings
        the recipe for fine-tuning.

        Args:
            settings: Values under dotted names, as in {"model.heads": 2}, or nested by section,
                as in {"model": {"heads": 2}}. A value may be text, such as "1e-3".
        """
        values = dotted(self)
        return from_values(changed(values, parse_settings(settings), presumably_given(values)))

    def to_dict(self) -> dict[str, dict[str, Any]]:
        """Returns the settings by section, as a workdir's `config.json` holds them."""
        return _nest(dotted(self))


def preset(name: str = DEFAULT_PRESET) -> Config:
    """Returns the settings of a named recipe.

    Args:
        name: "auto" follows the size of the corpus. "demo" learns a toy corpus in a minute. "tiny"
            suits up to 200,000 pairs, and "lstm" is its recurrent baseline. "multi30k" is tuned
            for that corpus, and "multi30k-long" trains longer for more. "base" and "big" are the
            paper's.

    Example:
        >>> config = tx.preset("tiny").override({"data.train": "train.en,train.de"})
    """
    if name not in PRESETS:
        raise UserError(
            f"There is no preset {name}.{suggestion(name, PRESETS, cutoff=0.4)} "
            f"The presets are {', '.join(PRESETS)}."
        )
    return from_values(PRESETS[name])


def from_values(values: Values) -> Config:
    """The `Config` of parsed values under dotted names. Those that are missing have defaults."""
    # A chosen plug-in's defaults are stored, so that a run outlives a change to them.
    defaults = chosen_defaults(values)
    sections = _nest(values | {n: x for n, x in defaults.items() if values.get(n) is None})
    custom = Custom(**sections.pop("custom", {}))
    return Config(
        **{name: SECTIONS[name][0](**own) for name, own in sections.items()}, custom=custom
    )


def from_stored(settings: Mapping[str, Any], given: Container[str] = ()) -> Config:
    """The `Config` that `to_dict` gave, in this release or in an earlier one.

    Those before `decode.precision` stored a default for `decode.batch_size` that suits only a CPU.
    It counts as unset, unless it is known to have been `given`.
    """
    values, size = parse_settings(settings), "decode.batch_size"
    if "decode.precision" not in values and values.get(size) in (32, 48) and size not in given:
        values[size] = None
    return from_values({"train.provisional": ()} | values)


def dotted(config: Config) -> Values:
    """The values that `config` holds, under their dotted names."""
    return {
        f"{section}.{name}": value
        for section in (*SECTIONS, "custom")
        for name, value in vars(getattr(config, section)).items()
    }


def flatten(config: Config) -> Values:
    """The value of every setting: a plug-in's default where `config` holds none."""
    return {name: setting.default for name, setting in known_settings().items()} | dotted(config)


def registered(kind: str, name: str, config: Config) -> Choice:
    """The part that has this name, with the values that `config` has for its settings."""
    part = part_named(kind, name)
    return part.bound(flatten(config) if part.reads or part.custom else {})  # Each step asks.


def parse_settings(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Checked values under dotted names, from a mapping that is dotted or nested by section."""
    parsed: dict[str, Any] = {}
    # A missing plug-in is better named by its choice than by one of its settings.
    for key, value in sorted(settings.items(), key=lambda item: item[0].startswith("custom")):
        name = prefix + key
        if isinstance(value, Mapping):
            parsed |= parse_settings(value, f"{name}.")
        else:
            parsed[name] = setting_named(name).parse(value)
    return parsed


def setting_named(name: str) -> Setting:
    """The declaration of a setting, which may be a plug-in's."""
    if name in (settings := known_settings()):
        return settings[name]
    mistake = f"There is no setting {name}.{suggestion(name, settings)}"
    raise MissingPlugin(mistake, f"`{name}`") if name.startswith("custom.") else UserError(mistake)


def _nest(values: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    nested: dict[str, dict[str, Any]] = {section: {} for section in SECTIONS}
    for name, value in values.items():
        section, field = name.split(".")
        nested.setdefault(section, {})[field] = value
    return nested
