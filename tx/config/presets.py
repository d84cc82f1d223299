"""The named recipes, each as its departures from the paper's base model."""

import dataclasses
from typing import Any

from tx.config import Config, flatten
from tx.errors import UserError, suggestion

DEFAULT_PRESET = "tiny"
GENERAL_PRESETS = "tiny", "lstm"  # Their length, warm-up and vocabulary follow a small corpus.

_TINY = {
    "data.vocab_size": 6144,
    "model.encoder_layers": 4,
    "model.decoder_layers": 4,
    "model.d_model": 128,
    "model.heads": 4,
    "model.d_ff": 256,
    "model.dropout": 0.2,
    "model.norm_position": "pre",
    "optimizer.name": "muon",
    "optimizer.learning_rate": 0.005,
    "optimizer.warmup_steps": 200,
    "optimizer.schedule": "linear",
    "optimizer.weight_decay": 0.1,
    "optimizer.clip_norm": 1.0,
    "train.epochs": 12,
    "train.batch_tokens": 2048,
    "train.log_every": 50,
    "train.eval_every": 250,
    "train.checkpoint_every": 250,
    "train.average_last": 3,
    "train.ema_decay": 0.995,
    "decode.beam": 5,
    "decode.length_penalty": 1.0,
    "decode.extra_length": None,
}


def _built_in(corpus: str, source: str, target: str) -> dict[str, Any]:
    splits = {f"data.{split}": f"{corpus}:{split}" for split in ("train", "valid", "test")}
    return splits | {"data.source": source, "data.target": target}


PRESETS: dict[str, dict[str, Any]] = {
    "demo": _built_in("demo", "en", "zh")
    | {
        "data.vocab_size": 640,
        "model.encoder_layers": 2,
        "model.decoder_layers": 2,
        "model.d_model": 64,
        "model.heads": 4,
        "model.d_ff": 128,
        "model.dropout": 0.0,
        "model.norm_position": "pre",
        "optimizer.name": "muon",
        "optimizer.learning_rate": 0.01,
        "optimizer.warmup_steps": 50,
        "optimizer.schedule": "linear",
        "optimizer.weight_decay": 0.1,
        "optimizer.clip_norm": 1.0,
        "train.steps": 400,
        "train.batch_tokens": 512,
        "train.log_every": 50,
        "train.eval_every": 200,
        "train.checkpoint_every": 200,
        "train.average_last": 2,
        "decode.extra_length": None,
    },
    "tiny": _TINY,
    "multi30k": _TINY
    | _built_in("multi30k-tok", "en", "de")
    | {
        "model.dropout": 0.22,
        "optimizer.learning_rate": 0.007,
        "optimizer.weight_decay": 0.2,
        "train.epochs": 24,
        "train.eval_every": 600,
        "train.checkpoint_every": 600,
        "decode.length_penalty": 1.8,
        "decode.extra_length": 10,
    },
    "lstm": _TINY
    | {
        "model.arch": "lstm",
        "model.encoder_layers": 2,
        "model.decoder_layers": 1,
        "model.dropout": 0.1,
        "optimizer.weight_decay": 0.3,
    },
    "base": {},
    "big": {
        "model.d_model": 1024,
        "model.heads": 16,
        "model.d_ff": 4096,
        "model.dropout": 0.3,
        "train.steps": 300_000,
        "train.eval_every": 600,
        "train.checkpoint_every": 600,
        "train.average_last": 20,
    },
}


def preset(name: str = DEFAULT_PRESET) -> Config:
    """The settings of a named recipe: demo, tiny, multi30k, lstm, base or big."""
    if name not in PRESETS:
        raise UserError(
            f"There is no preset {name}.{suggestion(name, PRESETS, cutoff=0.4)} "
            f"`preset` takes {', '.join(PRESETS)}."
        )
    return dataclasses.replace(Config().override(PRESETS[name]), _preset=name, _given=frozenset())


def usual_settings(name: str, config: Config) -> dict[str, Any]:
    """What this preset gives with no flag: for a run that fine-tunes, with that recipe."""
    recipe = preset(name).override({"train.init_from": config.train.init_from})
    return flatten(recipe) | {"train.init_from": None}
