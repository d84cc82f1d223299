"""Scores a model on held-out pairs: for `tx evaluate`, and for validation in training."""

import itertools
import math
import os
from collections.abc import Container, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from tx.config import Config
from tx.data.text import Pair
from tx.errors import UserError
from tx.evaluation.metrics import bleu_signature
from tx.runtime.messages import silenced, warn
from tx.storage.workdir import Workdir
from tx.translation.chosen_metrics import (
    Metrics,
    check_settings_apply,
    chosen_metrics,
    measure,
    metric_settings,
)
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


Evaluation = dict[str, Any]  # `evaluate` lists its fields.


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
    metrics: Sequence[str] = (),
    checkpoint: str | int | None = None,
    devices: int | None = None,
    **settings: Any,
) -> Evaluation:
    """Translates held-out pairs, and scores the translations.

    Args:
        workdir: The folder of a run. A list of them is scored as an ensemble, on the first's pairs.
        test: The pairs to score, such as "test.en,test.de". By default the run's test pairs, or
            its validation pairs if it has none.
        references: Files of further translations, each with one line for every pair.
        metrics: The names of further metrics, which `tx.register` has added.
        checkpoint: Which weights, as in `tx.load`.
        devices: How many of this machine's devices to use. By default, all.
        **settings: Settings of `decode.*`, such as `beam=5`; `columns`, `encoding` and
            `bleu_tokenizer`; and the metrics' own, by their bare names or as "custom.NAME".

    Returns:
        A dictionary with:
            bleu, chrf, and each of `metrics`: The scores.
            loss: The cross-entropy in nats a target token, without smoothing.
            sentences, split: How many pairs were scored, and whether "test" or "valid" ones.
            signature: sacreBLEU's record of how BLEU was computed.
            chose_checkpoint: Whether these are the pairs by which the weights were chosen.
            seen_in_training: How many of the sources the model was trained on; None if that is
                not known. If there are any, `bleu_unseen`, `loss_unseen` and so on score the rest.

    Example:
        >>> tx.evaluate("runs/de", "test.en,test.de", beam=5)["bleu"]
    """
    first, *others = runs = members(workdir)
    custom = metric_settings(settings)
    changes = keyword_settings({key: x for key, x in settings.items() if key not in custom})
    config = first.read_config().override(changes | {custom[key]: settings[key] for key in custom})
    chosen = chosen_metrics(metrics, config)
    check_settings_apply(custom.values(), chosen)
    pairs = _pairs_to_score(runs, config, test, references, settings)
    for name in chosen if len(pairs.references) > 1 else ():
        if "further_references" not in chosen[name].keywords:
            warn(f"The metric {name} takes no further_references, so it does not see `references`.")
    sources = pairs.sources
    seen = seen_in_training(runs, sources)
    outcome = run_on(pairs.pairs, load_with(config.decode, first, checkpoint, devices, others))
    result = scores(pairs, outcome, chosen)
    result["chose_checkpoint"] = chose_checkpoint(runs, sources, checkpoint)
    if result["chose_checkpoint"]:
        warn(
            "These validation pairs chose the checkpoint, so the scores lean high. For a figure "
            "to quote, give other pairs with `test`."
        )
    result["seen_in_training"] = None if seen is None else int(seen.sum())
    if seen is not None and seen.any():
        rest = {} if seen.all() else scores(pairs.only(~seen), outcome.only(~seen), chosen)
        result |= {f"{name}_unseen": rest.get(name) for name in (*chosen, "loss")}
        advice = "bleu_unseen leaves them out" if rest else "the scores say nothing of new text"
        warn(f"The model was trained on {seen.sum():,} of the {len(seen):,} sources; {advice}.")
    return result


def _pairs_to_score(
    runs: list[Workdir],
    config: Config,
    test: str | os.PathLike[str] | None,
    references: Sequence[str | os.PathLike[str]],
    given: Container[str],  # The caller's keywords.
) -> ScoredPairs:
    (first, *others), data = runs, config.data
    files = [references] if isinstance(references, str | os.PathLike) else references
    paths = list(map(Path, files))
    pairs = given_pairs(data, test, paths) if test else stored_pairs(first, data, None, paths)
    if not test:
        _check_held_out_by_all(first, others, pairs.split)
    if "bleu_tokenizer" in given:
        spec, targets = test or getattr(data, pairs.split), [target for _, target in pairs.pairs]
        pairs = pairs._replace(tokenizer=bleu_tokenizer(data, spec and os.fspath(spec), targets))
    if test or paths:
        warn_of_stored_layout(data, given)
    ends = [target.endswith(" .") for _, target in pairs.pairs]
    if pairs.tokenizer != "none" and sum(ends) > len(ends) / 2:
        warn(
            "The references look tokenised. Scores published on such text use "
            "`data.bleu_tokenizer`=none."
        )
    return pairs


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


def scores(pairs: ScoredPairs, outcome: Outcome, metrics: Metrics | None = None) -> Evaluation:
    """The figures of an outcome. `metrics` come from `chosen_metrics`: by default, the usual."""
    metrics = metrics or chosen_metrics((), Config())
    return {
        **{
            name: measure(name, each, pairs, outcome.translations) for name, each in metrics.items()
        },
        "loss": outcome.loss,
        "sentences": len(pairs.pairs),
        "signature": bleu_signature(pairs.references, pairs.tokenizer),
        "split": pairs.split,
    }
