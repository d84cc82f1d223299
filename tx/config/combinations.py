"""Settings that are each right, but do not go together."""

import operator
from collections.abc import Iterator
from typing import TYPE_CHECKING

from tx.config.kinds import KINDS
from tx.config.registry import chosen_parts, known_settings
from tx.config.sections import SETTINGS, ModelConfig
from tx.config.setting import shown
from tx.config.specs import check_encoding, check_held_out, listed, parse_spec
from tx.errors import UserError

if TYPE_CHECKING:
    from tx.config.config import Config


def check_together(config: "Config") -> None:
    data, model, train, decode = config.data, config.model, config.train, config.decode
    for mistake in _lstm_mistakes(config) if model.arch == "lstm" else _attention_mistakes(model):
        raise UserError(mistake)
    for name, length in ("data", data.max_length), ("decode", decode.max_length):
        if model.positions == "learned" and length > model.max_positions:
            raise UserError(
                f"Learned positions end at `model.max_positions`={model.max_positions}, so "
                f"`{name}.max_length`={length} is too long. Lower it, or train with more positions."
            )
    if train.init_from and model.word_vectors:
        raise UserError("`train.init_from` brings its own embeddings. Drop `model.word_vectors`.")
    if train.objective == "r_drop" and not train.consistency:
        raise UserError("`train.objective`=r_drop needs a `train.consistency` above 0.")
    if train.objective == "likelihood" and train.consistency:
        raise UserError(
            "`train.consistency` is R-Drop's, and `train.objective`=likelihood has none. Drop one."
        )
    for name in "both_ways", "token_dropout":  # An imported model's sides and ids are its own.
        if getattr(train, name) and train.init_from:
            raise UserError(
                f"`train.{name}` is for a new model, not for `train.init_from`. "
                f"Give `train.{name}`=0."
            )
    if decode.top_p > 1:
        raise UserError(f"`decode.top_p` is a probability, so at most 1, not {decode.top_p}.")
    if decode.mbr and (decode.nbest or 1) > decode.mbr:
        raise UserError(
            f"`decode.nbest`={decode.nbest} is more than the `decode.mbr`={decode.mbr} candidates."
        )
    if (train.steps is None) == (train.epochs is None):
        raise UserError("Give exactly one of `train.steps` and `train.epochs`.")
    check_encoding(data.encoding, "`data.encoding`")
    for spec in data.train:
        parse_spec(spec)
    for spec in *listed(data.valid), *listed(data.test):
        check_held_out(spec)
    if "none" in data.clean and len(set(data.clean)) > 1:
        raise UserError("`data.clean` takes none, or rules, but not both.")


def variants(config: "Config") -> dict[str, object]:
    """The settings by which this model departs from the paper's Transformer."""
    values = {f"model.{name}": value for name, value in vars(config.model).items()}
    return {
        name: value
        for name, value in values.items()
        if (setting := SETTINGS[name]).variant
        and value != setting.default
        and not setting.idle(config)
    }


def idle_settings(config: "Config") -> dict[str, str]:
    """The settings that have no effect on a run with this config, each with the reason."""
    choosers = (kind.setting for kind in KINDS.values() if kind.setting)
    parts = chosen_parts((name, operator.attrgetter(name)(config)) for name in choosers)
    taken = {name for part in parts.values() for name in (*part.reads, *part.custom)}
    taken |= {f"{kind}.{name}" for (kind, _), part in parts.items() for name in part.keywords}
    if "objective.token_loss" in taken:
        taken |= {"train.loss", "train.label_smoothing"}
    idle = {}
    for name, setting in known_settings().items():
        reason = setting.idle(config)
        if setting.owner and (chooser := KINDS[setting.owner[0]].setting):
            reason = f"without `{chooser}`={setting.owner[1]}"
        if reason and name not in taken:
            idle[name] = reason
    return idle


def _lstm_mistakes(config: "Config") -> Iterator[str]:
    for name, value in variants(config).items():
        if name != "model.arch":
            yield (
                f"`{name}`={shown(value)} changes a part of the Transformer that "
                "`model.arch`=lstm lacks. Drop one."
            )
    if (d_ff := config.model.d_ff) % 2:
        yield f"An LSTM's two directions share `model.d_ff`={d_ff}. Make it even."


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
