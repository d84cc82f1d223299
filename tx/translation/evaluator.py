"""Scores a model on held-out pairs: for `tx evaluate`, and for validation in training."""

import itertools
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, NotRequired, TypedDict

import numpy as np
from jaxtyping import Bool, Float, Int

from tx.data.text import Pair
from tx.errors import UserError
from tx.evaluation import metrics
from tx.runtime.messages import silenced, warn
from tx.storage.workdir import Workdir
from tx.translation.lines import name_lines, warn_of_lost_characters
from tx.translation.loading import Workdirs, load_with, members
from tx.translation.scored_pairs import (
    ScoredPairs,
    bleu_tokenizer,
    given_pairs,
    stored_pairs,
    warn_of_stored_layout,
)
from tx.translation.training_sources import chose_checkpoint, seen_in_training
from tx.translation.translator import Translator

DATA_SETTINGS = ("columns", "encoding", "bleu_tokenizer")  # Those that bear on an evaluation.


class Evaluation(TypedDict):
    bleu: float
    chrf: float
    loss: float  # Cross-entropy in nats a target token, without smoothing.
    sentences: int
    signature: str
    split: str
    chose_checkpoint: NotRequired[bool]
    seen_in_training: NotRequired[int | None]  # None where the training text is not known.
    bleu_unseen: NotRequired[float | None]  # These three come only if some pairs were seen.
    chrf_unseen: NotRequired[float | None]
    loss_unseen: NotRequired[float | None]


class Outcome(NamedTuple):
    """What a model makes of each pair. One that is too long to be scored has no tokens."""

    translations: list[str]
    log_probs: Float[np.ndarray, " pairs"]
    tokens: Int[np.ndarray, " pairs"]

    @property
    def loss(self) -> float:
        return float(-self.log_probs.sum() / self.tokens.sum()) if self.tokens.any() else math.nan

    def only(self, kept: Bool[np.ndarray, " pairs"]) -> "Outcome":
        translations = list(itertools.compress(self.translations, kept))
        return Outcome(translations, self.log_probs[kept], self.tokens[kept])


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
    pairs = given_pairs(data, test, paths) if test else stored_pairs(folder, data, None, paths)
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
            "`data.bleu_tokenizer`=none."
        )
    runs, sources = [folder, *others], pairs.sources
    seen = seen_in_training(runs, sources)
    translator = load_with(config.decode, folder, checkpoint, devices, others)
    outcome = run_on(pairs.pairs, translator)
    result = scores(pairs, outcome)
    result["chose_checkpoint"] = chose_checkpoint(runs, sources, checkpoint)
    if result["chose_checkpoint"]:
        warn(
            "These validation pairs chose the checkpoint, so the scores lean high. For a figure "
            "to quote, give other pairs with `test`."
        )
    result["seen_in_training"] = None if seen is None else int(seen.sum())
    if seen is not None and seen.any():
        rest: Any = {} if seen.all() else scores(pairs.only(~seen), outcome.only(~seen))
        result["bleu_unseen"], result["chrf_unseen"] = rest.get("bleu"), rest.get("chrf")
        result["loss_unseen"] = rest.get("loss")
        advice = "bleu_unseen leaves them out" if rest else "the scores say nothing of new text"
        warn(f"The model was trained on {seen.sum():,} of the {len(seen):,} sources; {advice}.")
    return result


def _check_held_out_by_all(first: Workdir, others: list[Workdir], split: str) -> None:
    for other in others:
        origin = other.read_origin()
        is_same = origin["corpus"][split] == first.read_origin()["corpus"][split]
        if not is_same and "pretrained" not in origin:
            raise UserError(
                f"{other.name} holds out other pairs than {first.name}, and may have trained on "
                "these. Give `test` some pairs that none of them has trained on."
            )


def keyword_settings(keywords: dict[str, Any]) -> dict[str, Any]:
    """Keywords such as `beam` and `encoding`, under their settings' dotted names."""
    return {f"{'data' if k in DATA_SETTINGS else 'decode'}.{k}": v for k, v in keywords.items()}


def run_on(pairs: Sequence[Pair], translator: Translator) -> Outcome:
    """Translates each source as `translate` would, and scores each target as `score` would."""
    sources, targets = zip(*pairs, strict=True)
    with silenced():  # Translating warns of the same sources and settings.
        log_probs = translator.score(sources, targets)
    ids = translator.vocabulary.encode_target(targets)
    numbered = list(zip(itertools.count(1), targets, ids))
    warn_of_lost_characters(translator.vocabulary, numbered, side=1)
    too_long = [number for number, log_prob in enumerate(log_probs, 1) if log_prob is None]
    if len(too_long) == len(pairs):
        raise UserError("Every pair is too long to be scored. Give shorter ones.")
    if too_long:
        warn(
            f"{name_lines(too_long)}: too long to be scored, and so left out of the loss. "
            "Split such pairs, or raise `decode.max_length` above their length."
        )
    tokens = [0 if x is None else len(each) for x, each in zip(log_probs, ids, strict=True)]
    translations = list(translator.stream(sources, len(pairs)))
    return Outcome(translations, np.array([x or 0.0 for x in log_probs]), np.array(tokens))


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
