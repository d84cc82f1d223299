"""A small copy of a model with random weights, and sentences to try it on."""

import functools
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from tx import nn
from tx.config import Config
from tx.data.batches import Batches, one_per_row, teacher_forcing
from tx.data.prepared import TokenisedPairs
from tx.models import build_model, param_shapes
from tx.models.linen_dropout import linen_dropout
from tx.nn.types import Batch, DecodingState, Params
from tx.runtime import parallel
from tx.runtime.devices import local_devices
from tx.training.compiled_step import compiled_step, step_inputs
from tx.training.state import State, new_state
from tx.training.step import Metrics, StepSpec
from tx.translation.inference import Ids, Inference, Query

START, END, WORDS = 0, 1, (2, 3, 4)
ROWS, LENGTH = 4, 12
_VOCABULARY: Any = SimpleNamespace(start_id=START, end_id=END, unwritable_ids=(START,))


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
        }
    )


class Subject:
    def __init__(self, config: Config) -> None:
        self.config = shrunk(config)
        self.model = build_model(self.config)
        # Residuals with no norm would sum to logits in the hundreds, where rounding decides.
        gain = 0.5 if self.config.model.norm == "none" and self.config.model.residual else 1.0
        self.params = _random_like(param_shapes(self.model), gain)
        apply: Any = linen_dropout(None)(
            functools.partial(self.model.apply, {"params": self.params})
        )
        self.step = jax.jit(functools.partial(apply, method="step"))
        self._init_state = jax.jit(
            functools.partial(apply, method="init_state"), static_argnums=(1, 2)
        )
        self._logits = jax.jit(lambda batch: nn.output_logits(*apply(batch.source, batch.target)))
        self.trained = functools.cache(self._trained)

    def logits(self, batch: Batch) -> Float[np.ndarray, "batch length vocabulary"]:
        return np.asarray(self._logits(batch))

    def init_state(self, batch: Batch, beam_size: int, cache_length: int) -> DecodingState:
        return self._init_state(batch.source, beam_size, cache_length)

    def search(self, sources: Sequence[Ids], devices: int = 1, **decode: Any) -> list[Ids]:
        local, settings = local_devices(devices), self.config.override({"decode": decode})
        inference = Inference([(self.model, self.params)], _VOCABULARY, local)
        found = inference.search(list(map(Query, sources)), settings.decode)
        return [[*best.ids, END] for (best,) in found]

    def _trained(
        self, devices: int, micro_batches: int, rematerialises: bool = False
    ) -> tuple[list[Metrics], State]:
        """Two steps with dropout, on rows that differ in tokens and do not divide evenly."""
        config = self.config.override({"train.accumulation": micro_batches})
        model, local = (
            build_model(config, rematerialises=rematerialises),
            local_devices(devices),
        )
        lengths = np.random.default_rng(0).integers(1, 30, (2, 13)).tolist()
        batch = packed(sentences(0, lengths[0]), sentences(1, lengths[1]))
        state, metrics = parallel.replicate(new_state(self.params, config), local), []
        for step in 1, 2:
            inputs = step_inputs(batch, step, 10, config, local)
            state, latest = compiled_step(StepSpec.of(model, config), local)(state, *inputs)
            metrics.append(parallel.fetch(latest))
        return metrics, parallel.fetch(state)


def sentences(seed: int, lengths: Sequence[int]) -> list[Ids]:
    random = np.random.default_rng(seed)
    return [[*random.choice(WORDS, n - 1).tolist(), END] for n in lengths]


def unpacked(sources: Sequence[Ids], targets: Sequence[Ids]) -> Batch:
    shape = max(ROWS, len(sources)), LENGTH
    return teacher_forcing(one_per_row(sources, shape), one_per_row(targets, shape), START)


def packed(sources: Sequence[Ids], targets: Sequence[Ids]) -> Batch:
    rows = [side for pair in zip(sources, targets, strict=True) for side in pair]
    lengths = np.array(list(map(len, rows))).reshape(-1, 2)
    return Batches(TokenisedPairs(np.concatenate(rows), lengths), START, 99, 1000, 0).at(1)


def _random_like(shapes: Params, gain: float) -> Params:
    """Unlike a model's own start, these have no zeros that could hide a fault."""
    random = np.random.default_rng(0)

    def draw(x: Any) -> np.ndarray:
        deviation = min(0.5, 1.5 * x.shape[0] ** -0.5) if x.ndim == 2 else 0.5
        return random.normal(0, gain * deviation, x.shape).astype(np.float32)

    return jax.tree.map(draw, shapes)
