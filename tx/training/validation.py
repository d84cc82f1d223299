"""Scores a run's weights on its validation pairs."""

from typing import NamedTuple

import jax

from tx.config import Config
from tx.config.sections import DecodeConfig
from tx.evaluation.metrics import merit
from tx.nn.types import Params
from tx.runtime.devices import on_this_host
from tx.runtime.hosts import from_leader, is_leader
from tx.runtime.memory import device_memory, size_in_bytes
from tx.runtime.messages import silenced
from tx.storage.progress import Validation
from tx.training.layout import Layout
from tx.training.preparation import Run
from tx.translation.chosen_metrics import validation_metrics
from tx.translation.outcomes import mean_scores, run_on_sets, scores
from tx.translation.scored_pairs import recorded_sets
from tx.translation.translator import Translator
from tx.translation.weights import read_only

_SAMPLES = 2
_MOST_FOR_WEIGHTS = 2 / 3  # Of a device's free memory.


class Validated(NamedTuple):
    validation: Validation
    figures: dict[str, float]  # As the log names them: the means, and then each set's own.
    samples: list[tuple[str, ...]]  # A few (source, translation, reference).


class Validator:
    """Decodes greedily: that is quick, and stays comparable when `decode.*` changes."""

    def __init__(self, run: Run, layout: Layout) -> None:
        devices = layout.peers.devices
        room = device_memory(devices) - size_in_bytes(
            (layout.share_shapes, layout.frozen_share_shapes)
        )
        # Each device translates with all of the weights, beside its share of the state.
        is_tight = size_in_bytes(layout.model_shapes) > _MOST_FOR_WEIGHTS * room
        self._run, self._config = run, _greedy(run.config, "bfloat16" if is_tight else "float32")
        self._devices = on_this_host(devices)

    def __call__(self, step: int, weights: Params) -> Validated:
        """It has the leader's scores on every host."""
        figures, samples = self._measure(weights) if is_leader() else (None, [])
        figures, metric = from_leader(figures), self._config.train.metric
        validation = Validation(
            step, merit(metric, figures[f"valid_{metric}"]), figures["valid_loss"]
        )
        return Validated(validation, figures, samples)

    def _measure(self, weights: Params) -> tuple[dict[str, float], list[tuple[str, ...]]]:
        run = self._run
        weights = jax.tree.map(read_only, weights)  # So that they are not copied.
        translator = Translator(
            self._config, run.vocabulary, weights, self._devices, provenance=run.provenance
        )
        sets = recorded_sets(run.origin, run.config.data, "valid", run.corpus.valid)
        with silenced():  # A young model runs into the length limit all the time.
            outcomes = run_on_sets(sets, translator)
        metrics = validation_metrics(run.config)
        by_set = {s.name: scores(s, own, metrics) for s, own in zip(sets, outcomes, strict=True)}
        names, means = ["loss", *metrics], mean_scores(by_set.values())
        figures = {f"valid_{name}": means[name] for name in names}
        for set_name, own in by_set.items() if len(sets) > 1 else ():
            figures |= {f"valid_{name}/{set_name}": own[name] for name in names}
        translations = [line for outcome in outcomes for line in outcome.translations]
        triples = [
            (s, line, t) for (s, t), line in zip(run.corpus.valid, translations, strict=True)
        ]
        shown = triples[len(triples) // 3 :: len(triples) // 3 + 1][:_SAMPLES]
        return figures, [tuple(text[:200] for text in triple) for triple in shown]


def _greedy(config: Config, precision: str) -> Config:
    kept = "length_penalty", "batch_size", "max_length", "extra_length", "split"
    decode = DecodeConfig(beam=1, **{name: getattr(config.decode, name) for name in kept})
    return config.override({"decode": vars(decode) | {"precision": precision}})
