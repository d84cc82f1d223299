"""Finds an arm's best learning rate and warm-up, on validation."""

import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import training
from results import QUICK

import tx

RATES = 0.00025, 0.0005, 0.001, 0.002, 0.004, 0.008, 0.016, 0.032, 0.064
WARM_UPS = 100, 250, 500, 750  # Of the 800 steps.
COLLAPSED_BLEU = 5  # Below this, a model has learnt to ignore its source.
RESCUE_RATES, RESCUE_WARM_UP = [0.001, 0.002, 0.004, 0.008, 0.016], 500
_SETTINGS = "optimizer.learning_rate", "optimizer.warmup_steps"


class Recipe(NamedTuple):
    rate: float
    warm_up: int


Losses = Callable[[list[float], list[int]], Mapping[Recipe, float]]  # Of each combination.


def climb(losses: Losses, start: Recipe) -> Recipe:
    """A recipe that no next rate and no next warm-up beats. Of equals, the lower one wins."""
    best = start
    while True:
        found = losses(_around(best.rate, RATES), [best.warm_up])
        if (better := min(sorted(found), key=found.__getitem__)) == best:
            found = losses([best.rate], _around(best.warm_up, WARM_UPS))
            if (better := min(sorted(found), key=found.__getitem__)) == best:
                return best
        best = better


def tuned(name: str, settings: tx.Config, start: Recipe) -> tuple[Recipe, list[Path]]:
    """The best recipe for the first seed, and the finished runs of all seeds with it.

    A collapsed model can have the lower loss, so it is ruled out. If `start` gives one, BLEU first
    chooses among many rates, and the search ends there if they all do.
    """

    def points(rates: list[float], warm_ups: list[int], seeds: int) -> dict[Recipe, Any]:
        vary = dict(zip(_SETTINGS, (rates, warm_ups), strict=True))
        found = training.sweep(name, settings, vary, seeds).points
        return {Recipe(*map(point.settings.get, _SETTINGS)): point for point in found}

    def first_seeds(rates: list[float], warm_ups: list[int]) -> dict[Recipe, Any]:
        return {
            recipe: min(point.trials, key=lambda trial: trial.seed)
            for recipe, point in points(rates, warm_ups, seeds=1).items()
            if recipe.rate in rates and recipe.warm_up in warm_ups
        }

    def losses(rates: list[float], warm_ups: list[int]) -> dict[Recipe, float]:
        return {
            recipe: trial.loss if (trial.bleu or 0) >= COLLAPSED_BLEU else math.inf
            for recipe, trial in first_seeds(rates, warm_ups).items()
        }

    def bleus(rates: list[float], warm_up: int) -> dict[Recipe, float]:
        return {recipe: x.bleu or 0.0 for recipe, x in first_seeds(rates, [warm_up]).items()}

    def search() -> Recipe:
        found = bleus([start.rate], start.warm_up)
        if found[start] < COLLAPSED_BLEU:
            found = bleus(RESCUE_RATES, RESCUE_WARM_UP)
        best = max(sorted(found), key=found.__getitem__)
        return best if found[best] < COLLAPSED_BLEU else climb(losses, best)

    best = start if QUICK.value else search()
    point = points([best.rate], [best.warm_up], training.seeds())[best]
    return best, training.finished_runs(name, point)


def _around(value: float, ladder: tuple) -> list:
    place = ladder.index(value)
    return list(ladder[max(place - 1, 0) : place + 2])
