"""What a model makes of held-out pairs, and its scores: for evaluating, and for validation."""

import contextlib
import itertools
import math
import statistics
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from tx.data.text import Pair
from tx.errors import UserError
from tx.runtime.messages import silenced, warn, warnings_about
from tx.translation.chosen_metrics import Metrics, measure
from tx.translation.lines import name_lines, warn_of_lost_characters
from tx.translation.scored_pairs import ScoredPairs
from tx.translation.translator import Translator

Scores = dict[str, Any]  # By metric, and the loss. That is None where no model gave the lines.


class Outcome(NamedTuple):
    """What a model makes of each pair. One that is too long to be scored has no tokens."""

    translations: list[str]
    log_probs: Float[np.ndarray, " pairs"]
    tokens: Int[np.ndarray, " pairs"]
    has_model: bool = True

    @classmethod
    def of_lines(cls, translations: list[str]) -> "Outcome":
        """Of another system, of which nothing else is known."""
        nothing = np.zeros(len(translations), int)
        return cls(translations, nothing, nothing, has_model=False)

    @property
    def loss(self) -> float | None:
        if not self.has_model:
            return None
        return float(-self.log_probs.sum() / self.tokens.sum()) if self.tokens.any() else math.nan

    def only(self, kept: Bool[np.ndarray, " pairs"]) -> "Outcome":
        translations = list(itertools.compress(self.translations, kept))
        return Outcome(translations, self.log_probs[kept], self.tokens[kept], self.has_model)


def run_on_sets(sets: Sequence[ScoredPairs], translator: Translator) -> list[Outcome]:
    """Each set in its own direction."""
    outcomes = []
    for pairs in sets:
        with warnings_about(f"In {pairs.name}") if len(sets) > 1 else contextlib.nullcontext():
            outcomes.append(run_on(pairs.pairs, translator.with_direction(*pairs.direction)))
    return outcomes


def run_on(pairs: Sequence[Pair], translator: Translator) -> Outcome:
    """Translates each source as `translate` would, and scores each target as `score` would."""
    sources, targets = zip(*pairs, strict=True)
    with silenced():  # Translating warns of the same sources and settings.
        log_probs = translator.score(sources, targets)
    given = len(translator.vocabulary.target_marks)  # They are not scored.
    ids = [row[given:] for row in translator.vocabulary.encode_target(targets)]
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


def scores(pairs: ScoredPairs, outcome: Outcome, metrics: Metrics) -> Scores:
    measured = {n: measure(n, each, pairs, outcome.translations) for n, each in metrics.items()}
    return measured | {"loss": outcome.loss}


def mean_scores(by_set: Iterable[Scores]) -> Scores:
    """Every set counts the same, whatever its size."""
    first, *_ = sets = list(by_set)
    return {
        name: None if value is None else statistics.fmean(own[name] for own in sets)
        for name, value in first.items()
    }
