"""Scores a model on held-out pairs: for `tx evaluate`, and for validation in training."""

import dataclasses
import itertools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

from tx.config import Config
from tx.data.corpus import Pair
from tx.data.vocabulary import Vocabulary
from tx.evaluation import metrics
from tx.inference import Inference
from tx.messages import warn
from tx.scored_pairs import ScoredPairs, bleu_tokenizer, given_pairs, stored_pairs
from tx.sections import DataConfig
from tx.translator import Translator, cut, load_with
from tx.workdir import Workdir

DATA_SETTINGS = ("columns", "encoding", "bleu_tokenizer")  # Those that bear on an evaluation.


class Evaluation(TypedDict):
    bleu: float
    chrf: float
    loss: float  # Cross-entropy in nats a target token, without smoothing.
    sentences: int
    signature: str
    split: str


class Outcome(NamedTuple):
    translations: list[str]
    loss: float


class HeldOut:
    """Pairs that are tokenised once, and can be scored many times."""

    def __init__(self, pairs: Sequence[Pair], vocabulary: Vocabulary, config: Config) -> None:
        self.sources, self.targets = (list(side) for side in zip(*pairs, strict=True))
        self._vocabulary, self._decode = vocabulary, config.decode
        self._source_ids, self._target_ids = (
            cut(ids, config.decode.max_length, (f"held-out {side} {n}" for n in itertools.count(1)))
            for side, ids in (
                ("source", vocabulary.encode_source(self.sources)),
                ("target", vocabulary.encode_target(self.targets)),
            )
        )

    def run(self, inference: Inference, beam: int) -> Outcome:
        decode = dataclasses.replace(self._decode, beam=beam)
        log_probs = inference.log_probs(self._source_ids, self._target_ids, decode.batch_size)
        found = sorted(inference.search(self._source_ids, decode))
        translations = [self._vocabulary.decode_target(ids) for _, ids in found]
        return Outcome(translations, float(-log_probs.sum() / sum(map(len, self._target_ids))))


def evaluate(
    workdir: str | os.PathLike[str],
    test: str | os.PathLike[str] | None = None,
    *,
    references: Sequence[str | os.PathLike[str]] = (),
    checkpoint: str | int | None = None,
    devices: int | None = None,
    **settings: Any,
) -> Evaluation:
    """BLEU, chrF and loss on the SPEC `test`, else on the run's test or validation pairs.

    `references` are files of further translations, one line a pair. Other keywords override
    `decode.*`, or `data.columns`, `data.encoding` and `data.bleu_tokenizer`.
    """
    folder = Workdir(workdir)
    config = folder.read_config().override(keyword_settings(settings))
    files = [references] if isinstance(references, str | os.PathLike) else references
    paths, data = list(map(Path, files)), config.data
    pairs = (
        given_pairs(folder, data, test, paths) if test else stored_pairs(folder, data, None, paths)
    )
    if "bleu_tokenizer" in settings:
        spec, targets = test or getattr(data, pairs.split), [target for _, target in pairs.pairs]
        pairs = pairs._replace(tokenizer=bleu_tokenizer(data, spec and os.fspath(spec), targets))
    for name in ("columns", "encoding") if test or paths else ():
        if name not in settings and (value := getattr(data, name)) != getattr(DataConfig, name):
            warn(
                f"Reading with the run's --data.{name}={value}. "
                "Give that flag if these files differ."
            )
    ends = [target.endswith(" .") for _, target in pairs.pairs]
    if pairs.tokenizer != "none" and sum(ends) > len(ends) / 2:
        warn(
            "The references look tokenised. Scores published on such text use "
            "--data.bleu_tokenizer=none."
        )
    return scores(pairs, run_on(pairs, load_with(config, folder, checkpoint, devices)))


def keyword_settings(keywords: dict[str, Any]) -> dict[str, Any]:
    """Keywords such as `beam` and `encoding`, under their settings' dotted names."""
    return {f"{'data' if k in DATA_SETTINGS else 'decode'}.{k}": v for k, v in keywords.items()}


def run_on(pairs: ScoredPairs, translator: Translator) -> Outcome:
    held_out = HeldOut(pairs.pairs, translator._vocabulary, translator.config)
    return held_out.run(translator._inference, translator.config.decode.beam)


def scores(pairs: ScoredPairs, outcome: Outcome) -> Evaluation:
    bleu, signature = metrics.bleu(outcome.translations, pairs.references, pairs.tokenizer)
    return Evaluation(
        bleu=bleu,
        chrf=metrics.chrf(outcome.translations, pairs.references),
        loss=outcome.loss,
        sentences=len(pairs.pairs),
        signature=signature,
        split=pairs.split,
    )
