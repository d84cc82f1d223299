"""Settings that are each right, but do not go together."""

from collections.abc import Iterator

from tx.errors import UserError
from tx.sections import DataConfig, DecodeConfig, ModelConfig, TrainConfig
from tx.tables import shown

VARIANTS = (  # The Transformer's departures from the paper that no preset makes.
    "kv_heads",
    "norm",
    "activation",
    "positions",
    "attention",
    "attention_scale",
    "residual",
    "causal_mask",
)


def check_together(
    data: DataConfig, model: ModelConfig, train: TrainConfig, decode: DecodeConfig
) -> None:
    for mistake in _lstm_mistakes(model) if model.arch == "lstm" else _attention_mistakes(model):
        raise UserError(mistake)
    for name, length in ("data", data.max_length), ("decode", decode.max_length):
        if model.positions == "learned" and length > model.max_positions:
            raise UserError(
                f"Learned positions end at --model.max_positions={model.max_positions}, so "
                f"--{name}.max_length={length} is too long. Lower it, or train with more positions."
            )
    if (train.steps is None) == (train.epochs is None):
        raise UserError("Give exactly one of --train.steps and --train.epochs.")
    try:
        "a".encode(data.encoding)
    except LookupError:
        raise UserError(
            f"--data.encoding={data.encoding} is not an encoding. "
            "Give a name such as utf-8, utf-16, cp1252 or gb18030."
        ) from None


def variant_flags(model: ModelConfig) -> list[str]:
    """The flags of the variants that this model has."""
    values = {name: getattr(model, name) for name in VARIANTS}
    usual = {name: getattr(ModelConfig, name) for name in VARIANTS}
    return [f"--model.{name}={shown(x)}" for name, x in values.items() if x != usual[name]]


def idle_settings(model: ModelConfig) -> dict[str, str]:
    """The settings that have no effect on this model, each with the reason."""
    idle: dict[str, str] = {}
    if model.arch == "lstm":
        names = "model.heads", "model.d_k", "model.norm_position", "train.rematerialise"
        idle |= dict.fromkeys(names, "on an LSTM")
    if model.attention in ("full", "linear"):
        idle["model.window"] = "without --model.attention=local"
    if model.positions != "learned":
        idle["model.max_positions"] = "without --model.positions=learned"
    return idle


def _lstm_mistakes(model: ModelConfig) -> Iterator[str]:
    for flag in variant_flags(model):
        yield f"{flag} changes a part of the Transformer that --model.arch=lstm lacks. Drop one."
    if model.d_ff % 2:
        yield f"An LSTM's two directions share --model.d_ff={model.d_ff}. Make it even."


def _attention_mistakes(model: ModelConfig) -> Iterator[str]:
    if model.d_k is None and model.d_model % model.heads:
        yield (
            f"--model.heads={model.heads} does not divide --model.d_model={model.d_model}. "
            "Change one of them, or set --model.d_k."
        )
    if model.heads % model.key_heads:
        yield (
            f"--model.kv_heads={model.kv_heads} does not divide --model.heads={model.heads} into "
            "equal groups. Change one of them."
        )
    if model.positions == "rotary" and model.head_width % 2:
        yield (
            f"--model.positions=rotary turns pairs of values, and a head has {model.head_width}. "
            "Give an even --model.d_k."
        )
    if model.attention == "linear" and model.positions in ("rotary", "relative", "alibi"):
        yield (
            f"--model.positions={model.positions} acts on the score of each pair of tokens, which "
            "--model.attention=linear never computes. Take sinusoidal or learned positions."
        )
