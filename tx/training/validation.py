"""Scores a run's weights on its validation pairs."""

import jax

from tx.config import Config
from tx.config.sections import DecodeConfig
from tx.evaluation.metrics import bleu
from tx.nn.types import Params
from tx.runtime.devices import on_this_host
from tx.runtime.hosts import from_leader, is_leader
from tx.runtime.memory import device_memory, size_in_bytes
from tx.runtime.messages import silenced
from tx.storage.progress import Validation
from tx.training.layout import Layout
from tx.training.preparation import Run
from tx.translation.evaluator import run_on
from tx.translation.translator import Translator
from tx.translation.weights import read_only

_SAMPLES = 2
_MOST_FOR_WEIGHTS = 2 / 3  # Of a device's free memory.


class Validator:
    """Decodes greedily: that is quick, and stays comparable when `decode.*` changes."""

    def __init__(self, run: Run, layout: Layout) -> None:
        devices = layout.peers.devices
        room = device_memory(devices) - size_in_bytes(layout.share_shapes)
        # Each device translates with all of the weights, beside its share of the state.
        is_tight = size_in_bytes(layout.weight_shapes) > _MOST_FOR_WEIGHTS * room
        self._run, self._config = run, _greedy(run.config, "bfloat16" if is_tight else "float32")
        self._devices = on_this_host(devices)

    def __call__(self, step: int, weights: Params) -> tuple[Validation, list[tuple[str, ...]]]:
        """The leader's scores, on every host, and a few (source, translation, reference)."""
        run, scores, samples = self._run, None, []
        if is_leader():
            weights = jax.tree.map(read_only, weights)  # So that they are not copied.
            translator = Translator(
                self._config, run.vocabulary, weights, self._devices, provenance=run.provenance
            )
            with silenced():  # A young model runs into the length limit all the time.
                outcome = run_on(run.corpus.valid, translator)
            sources, targets = zip(*run.corpus.valid, strict=True)
            tokenizer = run.origin["bleu_tokenizers"]["valid"]
            scores = bleu(outcome.translations, [targets], tokenizer)[0], outcome.loss
            triples = list(zip(sources, outcome.translations, targets, strict=True))
            shown = triples[len(triples) // 3 :: len(triples) // 3 + 1][:_SAMPLES]
            samples = [tuple(text[:200] for text in triple) for triple in shown]
        return Validation(step, *from_leader(scores)), samples


def _greedy(config: Config, precision: str) -> Config:
    kept = "length_penalty", "batch_size", "max_length", "extra_length", "split"
    decode = DecodeConfig(beam=1, **{name: getattr(config.decode, name) for name in kept})
    return config.override({"decode": vars(decode) | {"precision": precision}})
