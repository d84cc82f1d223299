"""All the settings of a run as one frozen value, and the ways to change it."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from tx.combinations import check_together
from tx.errors import MissingPlugin, UserError, suggestion
from tx.sections import DataConfig, DecodeConfig, ModelConfig, OptimizerConfig, TrainConfig
from tx.setting import Setting, describe

SECTIONS: dict[str, Any] = {
    "data": DataConfig,
    "model": ModelConfig,
    "optimizer": OptimizerConfig,
    "train": TrainConfig,
    "decode": DecodeConfig,
}
SETTINGS = {  # `tx.register` adds to them.
    f"{section}.{field.name}": describe(section, field)
    for section, kind in SECTIONS.items()
    for field in dataclasses.fields(kind)
}


class Custom(SimpleNamespace):
    """The settings of plug-ins: those that were given, and all that belong to a chosen one."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(vars(self).items()))

    def __setattr__(self, name: str, value: Any) -> None:
        raise dataclasses.FrozenInstanceError(f"cannot assign to field {name!r}")


@dataclass(frozen=True)
class Config:
    """Every setting of a run. It is checked when made, and never changes."""

    data: DataConfig = DataConfig()
    model: ModelConfig = ModelConfig()
    optimizer: OptimizerConfig = OptimizerConfig()
    train: TrainConfig = TrainConfig()
    decode: DecodeConfig = DecodeConfig()
    custom: Custom = Custom()
    # Where the values came from: a preset's own values give way to a workdir's on resuming.
    _preset: str | None = dataclasses.field(default=None, compare=False, repr=False)
    _given: frozenset[str] = dataclasses.field(default=frozenset(), compare=False, repr=False)

    def __post_init__(self) -> None:
        parse_settings(self.to_dict())
        check_together(self.data, self.model, self.train, self.decode)

    def override(self, settings: Mapping[str, Any]) -> "Config":
        """A copy with other values: `config.override({"model.heads": 2, "train.steps": 500})`."""
        changes = parse_settings(settings)
        values = held(self) | _cleared_by(changes, self) | changes
        # A chosen plug-in's defaults are stored, so that a run outlives a change to them.
        defaults = {
            n: s.default for n, s in SETTINGS.items() if s.owner and s.owner in values.items()
        }
        sections = {
            section: SECTIONS.get(section, Custom)(**fields)
            for section, fields in _nest(defaults | values).items()
        }
        return dataclasses.replace(self, **sections, _given=self._given.union(changes))

    def to_dict(self) -> dict[str, dict[str, Any]]:
        """The settings by section, as `config.json` holds them."""
        return _nest(held(self))


def held(config: Config) -> dict[str, Any]:
    """The values that `config` holds, under their dotted names."""
    return {
        f"{section}.{name}": value
        for section in (*SECTIONS, "custom")
        for name, value in vars(getattr(config, section)).items()
    }


def flatten(config: Config) -> dict[str, Any]:
    """The value of every setting: a plug-in's default where `config` holds none."""
    return {name: setting.default for name, setting in SETTINGS.items()} | held(config)


def parse_settings(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Checked values under dotted names, from a mapping that is dotted or nested by section."""
    parsed: dict[str, Any] = {}
    for key, value in settings.items():
        name = prefix + key
        if isinstance(value, Mapping):
            parsed |= parse_settings(value, f"{name}.")
        else:
            parsed[name] = setting_named(name).parse(value)
    return parsed


def setting_named(name: str) -> Setting:
    if name in SETTINGS:
        return SETTINGS[name]
    mistake = f"There is no setting {name}.{suggestion(name, SETTINGS)}"
    raise MissingPlugin(mistake, f"--{name}") if name.startswith("custom.") else UserError(mistake)


def _nest(values: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    nested: dict[str, dict[str, Any]] = {section: {} for section in SECTIONS}
    for name, value in values.items():
        section, field = name.split(".")
        nested.setdefault(section, {})[field] = value
    return nested


def _cleared_by(changes: Mapping[str, Any], config: Config) -> dict[str, None]:
    """The settings that these changes leave without meaning."""
    cleared = []
    if changes.get("train.steps"):
        cleared.append("train.epochs")
    if changes.get("train.epochs"):
        cleared.append("train.steps")
    if "data.train" in changes:
        cleared += {"data.valid", "data.test"} - config._given
    return dict.fromkeys(cleared)
