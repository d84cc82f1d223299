"""Scores a run's weights on its validation pairs."""

from tx import parallel
from tx.evaluation.metrics import bleu
from tx.evaluator import HeldOut
from tx.inference import Inference
from tx.models import build_model
from tx.nn.types import Params
from tx.progress import Validation
from tx.sections import DecodeConfig
from tx.training.preparation import Run

_SAMPLES = 2


class Validator:
    """Decodes greedily: that is quick, and stays comparable when `decode.*` changes."""

    def __init__(self, run: Run, devices: parallel.Devices) -> None:
        config, vocabulary = run.config, run.vocabulary
        self._pairs = HeldOut(run.corpus.valid, vocabulary, _greedy(config.decode))
        self._tokenizer = run.origin["bleu_tokenizers"]["valid"]
        self._model = build_model(config)
        self._vocabulary, self._devices = vocabulary, parallel.on_this_host(devices)

    def __call__(self, step: int, weights: Params) -> tuple[Validation, list[tuple[str, ...]]]:
        """The leader's scores, on every host, and a few (source, translation, reference)."""
        scores, samples = None, []
        if parallel.is_leader():
            inference = Inference([(self._model, weights)], self._vocabulary, self._devices)
            translations, loss = self._pairs.run(inference)
            scores = bleu(translations, [self._pairs.targets], self._tokenizer)[0], loss
            triples = list(zip(self._pairs.sources, translations, self._pairs.targets, strict=True))
            shown = triples[len(triples) // 3 :: len(triples) // 3 + 1][:_SAMPLES]
            samples = [tuple(text[:200] for text in triple) for triple in shown]
        return Validation(step, *parallel.from_leader(scores)), samples


def _greedy(decode: DecodeConfig) -> DecodeConfig:
    kept = "length_penalty", "batch_size", "max_length", "extra_length"
    return DecodeConfig(beam=1, **{name: getattr(decode, name) for name in kept})
