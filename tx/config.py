"""The settings of a run and their checks. The defaults are those of Vaswani et al. (2017)."""

import dataclasses
import math
import numbers
import os
import types
import typing
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from tx.errors import UserError, suggestion

LARGEST_INT = 2**31 - 1  # Steps and seeds are 32-bit on the device.
MAX_TOKENS = 16_384  # In one sentence.


def _setting(
    default: Any, help: str, *, low: float | None = None, below: float | None = None
) -> Any:
    return dataclasses.field(default=default, metadata={"help": help, "low": low, "below": below})


@dataclass(frozen=True)
class DataConfig:
    """The corpus and its vocabulary."""

    train: tuple[str, ...] = _setting(
        (),
        "Training pairs: two aligned files (train.en,train.de), a table or a built-in corpus. "
        "Repeat the flag to join corpora.",
    )
    valid: str | None = _setting(None, "Validation pairs. Unset: held out from data.train.")
    test: str | None = _setting(None, "Test pairs. Unset: data.test_size are held out.")
    source: str | None = _setting(None, "Language code of the source, such as en.")
    target: str | None = _setting(None, "Language code of the target, such as de or zh.")
    columns: str | None = _setting(
        None, "A table's source and target columns, by name or by number from 1: english,chinese."
    )
    encoding: str = _setting("utf-8", "Encoding of the corpus's text files, such as gb18030.")
    vocab_size: int = _setting(
        37_000, "Subwords in the joint vocabulary; adjusted if the corpus can't fit it.", low=1
    )
    max_length: int = _setting(
        256,
        "Training pairs with more subwords on a side, end token included, are dropped.",
        low=2,
        below=MAX_TOKENS + 1,
    )
    max_pairs: int | None = _setting(
        None, "Train on this many pairs; a smaller subset lies within a larger one.", low=1
    )
    valid_size: int | None = _setting(
        None,
        "Pairs to hold out when data.valid is unset. Unset: 5% of the corpus, at most 1,000.",
        low=1,
    )
    test_size: int = _setting(0, "Pairs to hold out when data.test is unset.", low=0)
    seed: int = _setting(0, "Fixes the held-out pairs and the subsets.", low=0)
    bleu_tokenizer: Literal["13a", "intl", "zh", "char", "none"] | None = _setting(
        None,
        "sacreBLEU's tokeniser; none suits text that is already tokenised. "
        "Unset: chosen by the target language.",
    )


@dataclass(frozen=True)
class ModelConfig:
    """The shape of the network."""

    encoder_layers: int = _setting(6, "Layers in the encoder.", low=1)
    decoder_layers: int = _setting(6, "Layers in the decoder.", low=1)
    d_model: int = _setting(512, "Width of the embeddings and of every layer's output.", low=1)
    heads: int = _setting(8, "Heads in each attention.", low=1)
    d_k: int | None = _setting(None, "Width of a head. Unset: d_model / heads.", low=1)
    d_ff: int = _setting(2048, "Inner width of the feed-forward network.", low=1)
    dropout: float = _setting(
        0.1, "Share of the embeddings and of each sublayer's output to drop.", low=0, below=1
    )
    norm_position: Literal["post", "pre"] = _setting(
        "post", "Normalise after each residual sum, as the paper does, or before each sublayer."
    )
    word_vectors: str | None = _setting(
        None,
        "Start the embeddings from word2vec, trained on the corpus's subwords, or from this "
        "word2vec, GloVe or fastText .vec file. Unset: at random.",
    )

    @property
    def head_width(self) -> int:
        return self.d_k or self.d_model // self.heads


@dataclass(frozen=True)
class OptimizerConfig:
    """How a gradient becomes an update."""

    name: Literal["adam", "adamw", "muon"] = _setting(
        "adam", "muon updates the layers' matrices by Muon, and the rest by AdamW."
    )
    learning_rate: float | None = _setting(
        None,
        "The peak rate, reached at the end of the warm-up. "
        "Unset: the paper's, (d_model * warmup_steps)^-0.5.",
        low=0,
    )
    warmup_steps: int = _setting(4000, "Steps over which the rate rises from zero.", low=0)
    schedule: Literal["inverse_sqrt", "linear", "cosine"] = _setting(
        "inverse_sqrt",
        "Decay after the warm-up: the paper's, or to zero by the end of the run.",
    )
    beta1: float = _setting(0.9, "Adam's decay of the mean gradient.", low=0, below=1)
    beta2: float = _setting(0.98, "Adam's decay of the mean squared gradient.", low=0, below=1)
    epsilon: float = _setting(1e-9, "Adam's guard against division by zero.", low=1e-30)
    weight_decay: float = _setting(
        0.0, "Decay of matrices and embeddings: decoupled, but an L2 penalty under adam.", low=0
    )
    clip_norm: float = _setting(0.0, "Largest global norm of the gradient; 0 is no limit.", low=0)


@dataclass(frozen=True)
class TrainConfig:
    """The length, objective and book-keeping of a run."""

    steps: int | None = _setting(100_000, "Length of the run in updates; clears epochs.", low=1)
    epochs: float | None = _setting(
        None, "Length of the run in passes over the corpus; clears steps.", low=1e-6
    )
    batch_tokens: int = _setting(
        25_000,
        "Target tokens a step, over all devices, padding not counted. Steps hold whole rows, "
        "so the true count is near it.",
        low=1,
    )
    accumulation: int | None = _setting(
        None,
        "Micro-batches into which a device splits its share of a step; more need less memory "
        "and give the same update. Unset: chosen for the device.",
        low=1,
    )
    precision: Literal["auto", "float32", "bfloat16"] = _setting(
        "auto", "Type of the matmuls' inputs in training. auto is bfloat16 where that is faster."
    )
    rematerialise: Literal["nothing", "layers"] = _setting(
        "nothing",
        "What the backward pass computes again instead of keeping: layers needs less memory and "
        "more time, for the same update.",
    )
    label_smoothing: float = _setting(
        0.1, "Share of the target's probability that is spread evenly.", low=0, below=1
    )
    consistency: float = _setting(
        0.0,
        "R-Drop: read each batch twice under different dropout, and add this weight of the two "
        "predictions' symmetric KL divergence to the loss. 0 is off; its paper's α is twice this.",
        low=0,
    )
    freeze: tuple[Literal["embedding", "encoder", "decoder"], ...] = _setting(
        (), "A part whose weights keep their first values. Repeat the flag for several."
    )
    seed: int = _setting(0, "Fixes the first weights, the order of batches and dropout.", low=0)
    log_every: int = _setting(100, "Steps between logged losses.", low=1)
    eval_every: int = _setting(1500, "Steps between validations.", low=1)
    checkpoint_every: int = _setting(1500, "Steps between checkpoints.", low=1)
    average_last: int = _setting(
        5, "How many of the latest checkpoints are kept, and averaged at the end.", low=1
    )
    ema_decay: float = _setting(
        0.0,
        "Validate and translate with a moving average of the weights that has this decay; "
        "0 is off.",
        low=0,
        below=1,
    )
    patience: int = _setting(
        0, "Stop after this many validations in a row with no new best; 0 never stops.", low=0
    )


@dataclass(frozen=True)
class DecodeConfig:
    """The search for a translation."""

    beam: int = _setting(4, "Hypotheses kept at each step; 1 is greedy.", low=1, below=257)
    length_penalty: float = _setting(
        0.6, "The exponent a in log-probability / ((5 + length) / 6)^a.", low=0, below=10
    )
    batch_size: int = _setting(
        32, "Sentences that a device decodes together; fewer if long, or in a wide beam.", low=1
    )
    max_length: int = _setting(
        256,
        "Most subwords in a source or a translation, end token included; "
        "a longer source is cut with a warning.",
        low=2,
        below=MAX_TOKENS + 1,
    )
    extra_length: int = _setting(
        50, "A translation is at most this many subwords longer than its source.", low=0
    )


@dataclass(frozen=True)
class Config:
    """Every setting of a run. It is checked when made, and never changes."""

    data: DataConfig = DataConfig()
    model: ModelConfig = ModelConfig()
    optimizer: OptimizerConfig = OptimizerConfig()
    train: TrainConfig = TrainConfig()
    decode: DecodeConfig = DecodeConfig()
    # Where the values came from: a preset's own values give way to a workdir's on resuming.
    _preset: str | None = dataclasses.field(default=None, compare=False, repr=False)
    _given: frozenset[str] = dataclasses.field(default=frozenset(), compare=False, repr=False)

    def __post_init__(self) -> None:
        for name, value in flatten(self).items():
            SETTINGS[name].parse(value)
        _check_together(self)

    def override(self, settings: Mapping[str, Any]) -> "Config":
        """A copy with other values: `config.override({"model.heads": 2, "train.steps": 500})`."""
        changes = parse_settings(settings)
        values = flatten(self) | _cleared_by(changes, self) | changes
        sections = {
            section: SECTIONS[section](**fields) for section, fields in _nest(values).items()
        }
        return dataclasses.replace(self, **sections, _given=self._given.union(changes))

    def to_dict(self) -> dict[str, dict[str, Any]]:
        """The settings by section, as `config.json` holds them."""
        return _nest(flatten(self))


@dataclass(frozen=True)
class Setting:
    """What flags, checks and the reference need to know of one field."""

    name: str
    kind: type  # int, float, str, or tuple for a list of strings
    choices: tuple[str, ...]
    optional: bool
    default: Any
    help: str
    low: float | None
    below: float | None

    def parse(self, value: Any) -> Any:
        """The checked value, from a flag's text or from a value of Python, TOML or JSON."""
        if self.optional and (value is None or value in ("", "null")):
            return None
        if self.kind is tuple:
            values = value if isinstance(value, list | tuple) else [value]
            return tuple(self._text(item) for item in values if item != "")
        return self._text(value) if self.kind is str else self._number(value)

    def _text(self, value: Any) -> str:
        if not isinstance(value, str | os.PathLike):
            raise UserError(f"--{self.name} must be text, not {value!r}.")
        text = os.fspath(value)
        if self.choices and text.lower() not in self.choices:
            raise UserError(
                f"--{self.name} must be one of {', '.join(self.choices)}, not {text!r}."
            )
        return text.lower() if self.choices else text

    def _number(self, value: Any) -> int | float:
        try:
            is_numeric = isinstance(value, str | numbers.Real) and not isinstance(value, bool)
            number = float(value) if is_numeric else math.nan
        except (ValueError, OverflowError):
            number = math.nan
        if not math.isfinite(number) or (self.kind is int and not number.is_integer()):
            wanted = "a whole number" if self.kind is int else "a number"
            raise UserError(f"--{self.name} must be {wanted}, not {value!r}.")
        below = self.below or (LARGEST_INT + 1 if self.kind is int else math.inf)
        if self.low is not None and number < self.low:
            raise UserError(f"--{self.name} must be at least {self.low}, not {value}.")
        if number >= below:
            raise UserError(f"--{self.name} must be below {below}, not {value}.")
        return int(number) if self.kind is int else number


def _describe(section: str, field: dataclasses.Field[Any]) -> Setting:
    annotation: Any = field.type
    optional = types.NoneType in typing.get_args(annotation)
    if optional:
        annotation = typing.get_args(annotation)[0]
    is_list = typing.get_origin(annotation) is tuple
    item = typing.get_args(annotation)[0] if is_list else annotation
    choices = typing.get_args(item) if typing.get_origin(item) is Literal else ()
    kind = tuple if is_list else str if choices else annotation
    return Setting(
        f"{section}.{field.name}", kind, choices, optional, field.default, **field.metadata
    )


SECTIONS: dict[str, Any] = {
    field.name: field.type for field in dataclasses.fields(Config) if field.compare
}
SETTINGS = {
    f"{section}.{field.name}": _describe(section, field)
    for section, kind in SECTIONS.items()
    for field in dataclasses.fields(kind)
}


def flatten(config: Config) -> dict[str, Any]:
    """Every value under its dotted name."""
    return {
        f"{section}.{name}": value
        for section in SECTIONS
        for name, value in vars(getattr(config, section)).items()
    }


def parse_settings(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Checked values under dotted names, from a mapping that is dotted or nested by section."""
    parsed: dict[str, Any] = {}
    for key, value in settings.items():
        name = prefix + key
        if isinstance(value, Mapping):
            parsed |= parse_settings(value, f"{name}.")
        elif name in SETTINGS:
            parsed[name] = SETTINGS[name].parse(value)
        else:
            raise UserError(f"There is no setting {name}.{suggestion(name, SETTINGS)}")
    return parsed


def _nest(values: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    nested: dict[str, dict[str, Any]] = {section: {} for section in SECTIONS}
    for name, value in values.items():
        section, field = name.split(".")
        nested[section][field] = value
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


def _check_together(config: Config) -> None:
    model, train = config.model, config.train
    if model.d_k is None and model.d_model % model.heads:
        raise UserError(
            f"--model.heads={model.heads} does not divide --model.d_model={model.d_model}. "
            "Change one of them, or set --model.d_k."
        )
    if (train.steps is None) == (train.epochs is None):
        raise UserError("Give exactly one of --train.steps and --train.epochs.")
    try:
        "a".encode(config.data.encoding)
    except LookupError:
        raise UserError(
            f"--data.encoding={config.data.encoding} is not an encoding. "
            "Give a name such as utf-8, utf-16, cp1252 or gb18030."
        ) from None
