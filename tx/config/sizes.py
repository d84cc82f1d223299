"""The rule by which the preset `auto` follows the size of the corpus. docs/guide.md explains it."""

import math
from typing import Any, NamedTuple


class Size(NamedTuple):
    """The recipe for the corpora below so many training pairs, as its departures from `tiny`."""

    below: float
    settings: dict[str, Any]
    least_steps: int = 2_500
    most_steps: float = math.inf


AS_TINY = Size(200_000, {})
_SMALL = {"optimizer.learning_rate": 0.007, "optimizer.warmup_steps": 100, "train.ema_decay": 0.99}
_LARGE = {
    "model.encoder_layers": 6,
    "model.decoder_layers": 6,
    "optimizer.warmup_steps": 1000,
    "train.eval_every": 1000,
    "train.checkpoint_every": 1000,
    "train.ema_decay": 0.999,
}
SIZES = (
    Size(
        2_000,
        _SMALL
        | {
            "model.dropout": 0.3,
            "optimizer.weight_decay": 0.5,
            "train.epochs": 35.0,
            "train.batch_tokens": 512,
        },
        least_steps=1_500,
    ),
    Size(
        8_000,
        _SMALL
        | {
            "model.dropout": 0.25,
            "optimizer.weight_decay": 0.4,
            "train.epochs": 25.0,
            "train.batch_tokens": 1024,
        },
        least_steps=1_500,
    ),
    AS_TINY,
    Size(
        1_000_000,
        _LARGE
        | {
            "data.vocab_size": 16_384,
            "model.d_model": 256,
            "model.d_ff": 1024,
            "model.dropout": 0.1,
            "optimizer.learning_rate": 0.003,
            "train.batch_tokens": 8192,
        },
    ),
    Size(
        math.inf,
        _LARGE
        | {
            "data.vocab_size": 32_768,
            "model.d_model": 512,
            "model.heads": 8,
            "model.d_ff": 2048,
            "model.dropout": 0.1,
            "optimizer.learning_rate": 0.002,
            "train.batch_tokens": 25_000,
        },
        most_steps=100_000,
    ),
)
SIZED = tuple(sorted({name for size in SIZES for name in size.settings}))
BY_SIZE = "size"  # In `train.provisional`, it says that this rule holds.


def size_for(pairs: int) -> Size:
    return next(size for size in SIZES if pairs < size.below)


def span(size: Size) -> str:
    """Such as "2,000 to 7,999 pairs"."""
    least = max((each.below for each in SIZES if each.below < size.below), default=0)
    if size.below == math.inf:
        return f"{least:,} pairs or more"
    return f"{least:,} to {size.below - 1:,} pairs" if least else f"under {size.below:,} pairs"
