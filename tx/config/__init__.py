"""All the settings of a run as one frozen value, and the ways to change it."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from tx.config.combinations import check_together
from tx.config.sections import DataConfig, DecodeConfig, ModelConfig, OptimizerConfig, TrainConfig
from tx.config.setting import Setting, describe
from tx.errors import MissingPlugin, UserError, suggestion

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
IMPORT_SETTINGS = (  # Those that an imported model leaves open.
    *(f"data.{name}" for name in ("source", "target", "valid", "test", "columns", "encoding")),
    "data.bleu_tokenizer",
    *(name for name in SETTINGS if name.startswith("decode.")),
)
FINE_TUNING = {
    "model.dropout": 0.1,
    "optimizer.name": "adamw",
    "optimizer.learning_rate": 3e-4,
    "optimizer.warmup_steps": 10,
    "optimizer.schedule": "linear",
    "optimizer.weight_decay": 0.01,
    "optimizer.clip_norm": 1.0,
    "train.steps": None,
    "train.epochs": 3.0,
    "train.batch_tokens": 1024,
    "train.log_every": 10,
    "train.eval_every": 100,
    "train.checkpoint_every": 100,
    "train.average_last": 1,
    "train.ema_decay": 0.0,
    "decode.extra_length": None,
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
        values = held(self) | _recipe_for(changes, self) | _cleared_by(changes, self) | changes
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
    # A missing plug-in is better named by its choice than by one of its settings.
    for key, value in sorted(settings.items(), key=lambda item: item[0].startswith("custom")):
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
    raise MissingPlugin(mistake, f"`{name}`") if name.startswith("custom.") else UserError(mistake)


def _nest(values: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    nested: dict[str, dict[str, Any]] = {section: {} for section in SECTIONS}
    for name, value in values.items():
        section, field = name.split(".")
        nested.setdefault(section, {})[field] = value
    return nested


def _recipe_for(changes: Mapping[str, Any], config: Config) -> dict[str, Any]:
    """As a run turns to fine-tuning, that recipe replaces the values that were not given."""
    if config.train.init_from or not changes.get("train.init_from"):
        return {}
    lengths = {"train.steps", "train.epochs"}
    given = config._given | (lengths if lengths & config._given else set())
    return {name: value for name, value in FINE_TUNING.items() if name not in given}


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
