"""The named recipes, each as its departures from the paper's base model."""

from typing import Any

from tx.config.sizes import BY_SIZE, SIZED

DEFAULT_PRESET = "auto"
# Under `tiny` and `lstm`, a new run fits these to a small corpus. Under `auto`, it fits `SIZED`.
FITTED = "train.epochs", "optimizer.warmup_steps", "data.vocab_size"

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
    "train.steps": None,
    "train.epochs": 12.0,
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
_FOR_ANY_CORPUS = {"train.provisional": ("preset", *FITTED, "data.max_length")}


def _built_in(corpus: str, source: str, target: str) -> dict[str, Any]:
    held_out = {f"data.{split}": f"{corpus}:{split}" for split in ("valid", "test")}
    return held_out | {
        "data.train": (f"{corpus}:train",),
        "data.source": source,
        "data.target": target,
    }


_MULTI30K = (
    _TINY
    | _built_in("multi30k-tok", "en", "de")
    | {
        "model.d_model": 160,
        "model.d_ff": 384,
        "model.dropout": 0.15,
        "optimizer.learning_rate": 0.007,
        "optimizer.weight_decay": 0.3,
        "train.epochs": 16.0,
        "train.consistency": 1.5,
        "train.eval_every": 600,
        "train.checkpoint_every": 600,
        "decode.length_penalty": 1.8,
        "decode.extra_length": 10,
    }
)

# To move a value here, first see `_EARLIER_VALUES` in training/resuming.py.
PRESETS: dict[str, dict[str, Any]] = {
    "auto": _TINY | {"train.provisional": ("preset", BY_SIZE, *SIZED, "data.max_length")},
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
    "tiny": _TINY | _FOR_ANY_CORPUS,
    "multi30k": _MULTI30K,
    "multi30k-long": _MULTI30K
    | {
        "model.d_model": 224,
        "model.d_ff": 448,
        "model.dropout": 0.2,
        "optimizer.learning_rate": 0.006,
        "optimizer.weight_decay": 0.35,
        "train.epochs": 30.0,
        "train.token_dropout": 0.05,
        "train.clean_end": 0.5,
        "train.both_ways": 0.5,
        "train.eval_every": 1200,
        "train.ema_decay": 0.998,
    },
    "lstm": _TINY
    | _FOR_ANY_CORPUS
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

# What takes the place of a preset's values in a run that starts from a trained model.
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
    "train.consistency": 0.0,
    "train.token_dropout": 0.0,
    "train.clean_end": 0.0,
    "train.both_ways": 0.0,
    "train.log_every": 10,
    "train.eval_every": 100,
    "train.checkpoint_every": 100,
    "train.average_last": 1,
    "train.ema_decay": 0.0,
    "decode.extra_length": None,
}
# And what takes the place of those under `train.lora`.
LORA = {"optimizer.learning_rate": 3e-3}
# A run that fine-tunes fits these to its model, unless they are given: see training/recipe.py.
FITTED_TO_MODEL = "optimizer.learning_rate", "train.epochs", "train.batch_tokens"
