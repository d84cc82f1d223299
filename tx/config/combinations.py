"""Settings that are each right, but do not go together."""

from collections.abc import Iterator

from tx.config.sections import DataConfig, DecodeConfig, ModelConfig, TrainConfig
from tx.config.setting import shown
from tx.errors import UserError

VARIANTS = (  # The Transformer's departures from the paper that no preset makes.
    "kv_heads",
    "norm",
    "norm_epsilon",
    "activation",
    "biases",
    "tie_output",
    "output_bias",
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
                f"Learned positions end at `model.max_positions`={model.max_positions}, so "
                f"`{name}.max_length`={length} is too long. Lower it, or train with more positions."
            )
    if train.init_from and model.word_vectors:
        raise UserError("`train.init_from` brings its own embeddings. Drop `model.word_vectors`.")
    if decode.top_p > 1:
        raise UserError(f"`decode.top_p` is a probability, so at most 1, not {decode.top_p}.")
    if decode.mbr and (decode.nbest or 1) > decode.mbr:
        raise UserError(
            f"`decode.nbest`={decode.nbest} is more than the `decode.mbr`={decode.mbr} candidates."
        )
    if (train.steps is None) == (train.epochs is None):
        raise UserError("Give exactly one of `train.steps` and `train.epochs`.")
    try:
        "a".encode(data.encoding)
    except LookupError:
        raise UserError(
            f"`data.encoding`={data.encoding} is not an encoding. "
            "Give a name such as utf-8, utf-16, cp1252 or gb18030."
        ) from None


def idle_settings(model: ModelConfig) -> dict[str, str]:
    """The settings that have no effect on this model, each with the reason."""
    idle: dict[str, str] = {}
    if model.arch == "lstm":
        names: tuple[str, ...] = (
            "model.heads",
            "model.d_k",
            "model.norm_position",
            "train.rematerialise",
        )
        idle |= dict.fromkeys(names, "on an LSTM")
    if model.attention in ("full", "linear"):
        idle["model.window"] = "without `model.attention`=local"
    if model.norm == "none":
        idle["model.norm_epsilon"] = "with `model.norm`=none"
    if model.positions != "learned":
        idle["model.max_positions"] = "without `model.positions`=learned"
    if model.positions != "relative":
        names = "model.buckets", "model.bucket_distance"
        idle |= dict.fromkeys(names, "without `model.positions`=relative")
    return idle


def idle_in_decoding(decode: DecodeConfig) -> list[str]:
    """The flags that were set for sampling, where there is none."""
    names = () if decode.sample else ("temperature", "top_k", "top_p", "seed")
    return [f"`decode.{n}`" for n in names if getattr(decode, n) != getattr(DecodeConfig, n)]


def _lstm_mistakes(model: ModelConfig) -> Iterator[str]:
    for name in VARIANTS:
        if (value := getattr(model, name)) != getattr(ModelConfig, name):
            yield (
                f"`model.{name}`={shown(value)} changes a part of the Transformer that "
                "`model.arch`=lstm lacks. Drop one."
            )
    if model.d_ff % 2:
        yield f"An LSTM's two directions share `model.d_ff`={model.d_ff}. Make it even."


def _attention_mistakes(model: ModelConfig) -> Iterator[str]:
    if model.d_k is None and model.d_model % model.heads:
        yield (
            f"`model.heads`={model.heads} does not divide `model.d_model`={model.d_model}. "
            "Change one of them, or set `model.d_k`."
        )
    if model.heads % model.key_heads:
        yield (
            f"`model.kv_heads`={model.kv_heads} does not divide `model.heads`={model.heads} into "
            "equal groups. Change one of them."
        )
    if model.positions == "rotary" and model.head_width % 2:
        yield (
            f"`model.positions`=rotary turns pairs of values, and a head has {model.head_width}. "
            "Give an even `model.d_k`."
        )
    if model.bucket_distance <= model.buckets // 2:
        yield f"`model.bucket_distance` must be more than half of `model.buckets`={model.buckets}."
    if model.attention == "linear" and model.positions in ("rotary", "relative", "alibi"):
        yield (
            f"`model.positions`={model.positions} acts on the score of each pair of tokens, which "
            "`model.attention`=linear never computes. Take sinusoidal or learned positions."
        )
