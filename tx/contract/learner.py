"""Takes a toy model through tx's real training step."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from tx.config import Config, preset
from tx.config.request import as_request
from tx.contract.toys import END, START, WORDS, packed, random_params, sentences
from tx.data.vocabulary import Vocabulary
from tx.models import build_model, param_shapes
from tx.models.trainable import split
from tx.nn.types import Batch
from tx.runtime.devices import local_devices
from tx.training.compiled_step import CompiledStep, metrics_of
from tx.training.layout import Layout
from tx.training.preparation import new_run
from tx.training.state import State, state_for
from tx.training.step import Metrics, StepSpec, train_step
from tx.training.step_inputs import Step, hyperparameters, step_inputs

_TOTAL_STEPS = 10


class Lexicon(NamedTuple):
    """The ids that toy sentences are drawn from, and the vocabulary, if they are a real one's."""

    words: Sequence[int] = WORDS
    start: int = START
    end: int = END
    vocabulary: Vocabulary | None = None


def demo_corpus(config: Config) -> dict[str, Any]:
    """The settings that put the demo's corpus in the place of this config's."""
    own = "vocab_size", "max_length"  # They go with the model.
    return {f"data.{n}": x for n, x in vars(preset("demo").data).items() if n not in own}


def lexicon_of(config: Config) -> Lexicon:
    """With the vocabulary that `tx.train` would have. Without a corpus, the demo's stands in."""
    if not config.data.train:
        config = config.override(demo_corpus(config))
    run = new_run(as_request(config))
    vocabulary, ids = run.vocabulary, run.pairs.ids[:10_000]
    words = ids[ids != vocabulary.end_id].tolist()
    return Lexicon(words, vocabulary.start_id, vocabulary.end_id, vocabulary)


class Learner:
    """A model with random weights, and a batch whose rows differ in tokens and divide unevenly."""

    def __init__(self, config: Config, lexicon: Lexicon) -> None:
        words, start, end, self._vocabulary = self.lexicon = lexicon
        if self._vocabulary:
            config = config.override({"data.vocab_size": self._vocabulary.size})
        self.config = config.override({"train.accumulation": 1, "train.log_layers": False})
        self.model = build_model(self.config)
        self.params = random_params(self.model)
        self._trained, self._frozen = split(self.params, self.config.train)
        lengths = np.random.default_rng(0).integers(1, 30, (2, 13)).tolist()
        sources, targets = (sentences(side, lengths[side], words, end) for side in (0, 1))
        self.batch = packed(sources, targets, start)

    def step(self, batch: Batch, step: int = 1, seed: int = 0) -> Metrics:
        """What one step from the random weights logs."""
        config = self.config.override({"train.seed": seed})
        return self._steps(config, batch, [step], devices=1)[0][0]

    def two_steps(self, devices: int = 1, is_split: bool = False) -> tuple[list[Metrics], State]:
        """If `is_split`, a device takes micro-batches, and computes each layer twice."""
        config = self.config.override({"train.accumulation": 3 if is_split else 1})
        return self._steps(config, self.batch, [1, 2], devices, is_split)

    def losses(self, batch: Batch, seed: int = 0) -> Metrics:
        """As `step`, but without the gradient: a new shape of batch then compiles quickly."""
        config = self.config.override({"train.seed": seed})
        inputs = step_inputs(batch, hyperparameters(config, 1, _TOTAL_STEPS), 1, 1)
        return self._losses(*jax.tree.map(lambda x: x[0], inputs).opened())

    @functools.cached_property
    def _losses(self) -> jax.stages.Wrapped:
        spec = StepSpec.of(self.model, self.config, self._vocabulary)

        def losses(batch: Batch, rows: Any, hyper: Any) -> Metrics:
            state = state_for(self.config, self._trained)
            metrics = train_step(spec, state, batch, rows, hyper, frozen=self._frozen)[1]
            del metrics.figures["gradient_norm"]
            return metrics

        return jax.jit(losses)

    def _steps(
        self,
        config: Config,
        batch: Batch,
        steps: Sequence[int],
        devices: int,
        rematerialises: bool = False,
    ) -> tuple[list[Metrics], State]:
        local, model = local_devices(devices), build_model(config, rematerialises=rematerialises)
        layout = Layout(param_shapes(model), config, local)
        compiled = CompiledStep(StepSpec.of(model, self.config, self._vocabulary), layout, config)
        state, metrics = layout.start(self._trained), []
        frozen = layout.place_frozen(self._frozen).on_devices
        for step in steps:
            hyper = hyperparameters(config, step, _TOTAL_STEPS)
            state, result = compiled(state, [Step(batch, hyper)], frozen)
            metrics += metrics_of(result)
        return metrics, layout.fetch(state)
