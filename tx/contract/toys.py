"""Toy sentences, toy sizes and random weights, on which the checks are quick."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from tx.config import Config
from tx.data.batches import Batches, one_per_row, teacher_forcing
from tx.data.tokenised import TokenisedPairs
from tx.models import Model, param_shapes
from tx.nn.types import Batch, Params
from tx.translation.inference import Ids

START, END, WORDS = 0, 1, (2, 3, 4)
ROWS, LENGTH = 4, 12


def shrunk(config: Config) -> Config:
    """The same variants, in a model so small that compiling takes most of the time."""
    model = config.model
    return config.override(
        {
            "data.vocab_size": len(WORDS) + 2,
            "model.encoder_layers": 1,
            # With no residual, each attention averages the tokens, and two layers leave no trace.
            "model.decoder_layers": 2 if model.residual else 1,
            "model.d_model": 4 * model.heads,
            "model.d_k": model.d_k and min(model.d_k, 6),
            "model.d_ff": 16,
            "model.dropout": 0.1,
            "model.window": min(model.window, 3),
            "model.word_vectors": None,
            "optimizer.learning_rate": 0.02,
            "optimizer.warmup_steps": 5,
            # A large epsilon keeps Adam from blowing up the rounding in gradients near zero.
            "optimizer.epsilon": 1e-3,
            "train.precision": "float32",
            "train.accumulation": None,
            "train.repeatable": True,  # The checks compare bits.
            "train.init_from": None,
        }
    )


def random_params(model: Model, seed: int = 0) -> Params:
    """Unlike a model's own start, these have no zeros that could hide a fault."""
    random = np.random.default_rng(seed)
    # Residuals with no norm would sum to logits in the hundreds, where rounding decides.
    gain = 0.5 if model.config.norm == "none" and model.config.residual else 1.0

    def draw(x: Any) -> np.ndarray:
        deviation = min(0.5, 1.5 * x.shape[0] ** -0.5) if x.ndim == 2 else 0.5
        return np.asarray(random.normal(0, gain * deviation, x.shape), np.float32)

    return jax.tree.map(draw, param_shapes(model))


def sentences(
    seed: int, lengths: Sequence[int], words: Sequence[int] = WORDS, end: int = END
) -> list[Ids]:
    random = np.random.default_rng(seed)
    return [[*random.choice(words, n - 1).tolist(), end] for n in lengths]


def unpacked(sources: Sequence[Ids], targets: Sequence[Ids]) -> Batch:
    shape = max(ROWS, len(sources)), LENGTH
    return teacher_forcing(one_per_row(sources, shape), one_per_row(targets, shape), START)


def packed(sources: Sequence[Ids], targets: Sequence[Ids], start: int = START) -> Batch:
    rows = [side for pair in zip(sources, targets, strict=True) for side in pair]
    lengths = np.array(list(map(len, rows))).reshape(-1, 2)
    return Batches(TokenisedPairs(np.concatenate(rows), lengths), start, 99, 1000, 0).at(1)
