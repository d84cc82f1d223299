"""Scores a model on held-out pairs: for `tx evaluate`, and for validation in training."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

from tx.data.corpus import Pair
from tx.data.vocabulary import Vocabulary
from tx.errors import UserError
from tx.evaluation import metrics
from tx.hypotheses import hypotheses
from tx.inference import Inference, Query
from tx.loading import Workdirs, load_with, members
from tx.messages import warn
from tx.scored_pairs import (
    ScoredPairs,
    bleu_tokenizer,
    given_pairs,
    stored_pairs,
    warn_of_stored_layout,
)
from tx.sections import DecodeConfig
from tx.translator import Translator, encode_pairs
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

    def __init__(self, pairs: Sequence[Pair], vocabulary: Vocabulary, decode: DecodeConfig) -> None:
        self.sources, self.targets = (list(side) for side in zip(*pairs, strict=True))
        self._source_ids, self._target_ids = encode_pairs(pairs, vocabulary, decode)
        self._decode = dataclasses.replace(decode, nbest=None)  # A list would widen the beam.

    def run(self, inference: Inference) -> Outcome:
        decode = self._decode
        log_probs = inference.log_probs(self._source_ids, self._target_ids, decode.batch_size)
        lists = hypotheses(inference, list(map(Query, self._source_ids)), decode)
        translations = [found[0].text for found in lists]
        return Outcome(translations, float(-log_probs.sum() / sum(map(len, self._target_ids))))


def evaluate(
    workdir: Workdirs,
    test: str | os.PathLike[str] | None = None,
    *,
    references: Sequence[str | os.PathLike[str]] = (),
    checkpoint: str | int | None = None,
    devices: int | None = None,
    **settings: Any,
) -> Evaluation:
    """BLEU, chrF and loss on the SPEC `test`, else on the run's test or validation pairs.

    A list of workdirs is scored as an ensemble, on the first one's pairs.
    `references` are files of further translations, one line a pair. Other keywords override
    `decode.*`, or `data.columns`, `data.encoding` and `data.bleu_tokenizer`.
    """
    folder, *others = members(workdir)
    config = folder.read_config().override(keyword_settings(settings))
    files = [references] if isinstance(references, str | os.PathLike) else references
    paths, data = list(map(Path, files)), config.data
    pairs = (
        given_pairs(folder, data, test, paths) if test else stored_pairs(folder, data, None, paths)
    )
    if not test:
        _check_held_out_by_all(folder, others, pairs.split)
    if "bleu_tokenizer" in settings:
        spec, targets = test or getattr(data, pairs.split), [target for _, target in pairs.pairs]
        pairs = pairs._replace(tokenizer=bleu_tokenizer(data, spec and os.fspath(spec), targets))
    if test or paths:
        warn_of_stored_layout(data, settings)
    ends = [target.endswith(" .") for _, target in pairs.pairs]
    if pairs.tokenizer != "none" and sum(ends) > len(ends) / 2:
        warn(
            "The references look tokenised. Scores published on such text use "
            "--data.bleu_tokenizer=none."
        )
    return scores(
        pairs, run_on(pairs, load_with(config.decode, folder, checkpoint, devices, others))
    )


def _check_held_out_by_all(first: Workdir, others: list[Workdir], split: str) -> None:
    for other in others:
        origin = other.read_origin()
        is_same = origin["corpus"][split] == first.read_origin()["corpus"][split]
        if not is_same and "pretrained" not in origin:
            raise UserError(
                f"{other.name} holds out other pairs than {first.name}, and may have trained on "
                "these. Give --data.test=SPEC with pairs that none of them has trained on."
            )


def keyword_settings(keywords: dict[str, Any]) -> dict[str, Any]:
    """Keywords such as `beam` and `encoding`, under their settings' dotted names."""
    return {f"{'data' if k in DATA_SETTINGS else 'decode'}.{k}": v for k, v in keywords.items()}


def run_on(pairs: ScoredPairs, translator: Translator) -> Outcome:
    held_out = HeldOut(pairs.pairs, translator._vocabulary, translator._settings({}))
    return held_out.run(translator._inference)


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
