"""Trials, the points that they belong to, and the ranking of those."""

import dataclasses
import itertools
import statistics
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tx.config import Config, Request, flatten, known_settings, parse_settings
from tx.config.command import train_command
from tx.config.presets import FITTED_TO_MODEL
from tx.config.setting import shown
from tx.data.corpus import CORPUS_FORMAT
from tx.errors import UserError
from tx.evaluation.metrics import merit, title
from tx.pictures import tables
from tx.training.recipe import left_to_size

FIGURES = {"bleu": "BLEU", "chrf": "chrF", "loss": "loss"}  # Measured whatever the objective.
ENDED = "complete", "failed", "pruned"

Settings = dict[str, Any]  # By dotted name.


@dataclass(frozen=True)
class Trial:
    """One run of a sweep: one point with one seed.

    Attributes:
        name: That of its workdir under `trials/`, such as "002-seed1".
        settings: The values in which it departs from the sweep's shared settings.
        seed: Its `train.seed`.
        state: "waiting", then "running", and at last "complete", "failed" or "pruned". One that
            was interrupted is still "running".
        reason: Why it failed or was pruned.
        bleu: BLEU on the validation pairs. Only a complete trial has scores.
        chrf: chrF on those pairs.
        loss: Their cross-entropy, in nats a target token.
        seconds: How long it trained.
        metric: The score of the sweep's objective, if that is none of those.
    """

    name: str
    settings: Settings
    seed: int
    state: str = "waiting"
    reason: str = ""
    bleu: float | None = None
    chrf: float | None = None
    loss: float | None = None
    seconds: float | None = None
    metric: float | None = None

    @property
    def point(self) -> str:
        """The name of its point, such as "002"."""
        return self.name.partition("-")[0]

    def score(self, figure: str) -> Any:
        """Returns its "bleu", "chrf" or "loss", or else its score on the sweep's objective."""
        return getattr(self, figure if figure in FIGURES else "metric")

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Trial":
        return dataclasses.replace(cls(**stored), settings=parse_settings(stored["settings"]))


@dataclass(frozen=True)
class Point:
    """One choice of the varied settings, with its trials: one for each seed.

    Attributes:
        settings: The value of each varied setting, by its dotted name.
        trials: All its trials, in any state.
        mean: The objective's mean over the complete trials. None if there is none.
        spread: Their standard deviation. None with fewer than two.
    """

    settings: Settings
    trials: list[Trial]
    mean: float | None
    spread: float | None

    @property
    def name(self) -> str:
        """Its number, such as "002", with which its trials' names begin."""
        return self.trials[0].point

    @property
    def complete(self) -> list[Trial]:
        """Its trials that ran to the end, and so have scores."""
        return [trial for trial in self.trials if trial.state == "complete"]


def key(settings: Settings) -> frozenset[tuple[str, Any]]:
    return frozenset(settings.items())


@dataclass(frozen=True)
class Sweep:
    """The results of `tx.sweep`. Printing it gives the ranked table.

    Attributes:
        workdir: The sweep's folder.
        request: The settings that all trials share, and which of them were given.
        varied: The dotted names of the settings that vary, or that once did.
        objective: The figure that ranks the points.
        seeds: How many seeds each point should have.
        trials: Every trial that has begun, in order. Each has `name`, `settings`, `seed`, `state`
            and `reason`, and if complete `bleu`, `chrf`, `loss` and `score(objective)`.

    Example:
        >>> result = tx.sweep(tx.preset("demo"), "runs/heads", {"model.heads": [1, 4]}, seeds=2)
        >>> for point in result.points:
        ...     print(point.settings, point.mean, point.spread)
        >>> translator = tx.train(result.winner, "runs/winner")
    """

    workdir: str
    request: Request
    varied: list[str]
    objective: str
    seeds: int
    trials: list[Trial]
    corpus_format: int = CORPUS_FORMAT

    @property
    def figures(self) -> dict[str, str]:
        """The names of the scores that each complete trial has, with their titles in a table."""
        return FIGURES | {self.objective: title(self.objective)}

    @property
    def points(self) -> list[Point]:
        """The points, best first. Each has `settings`, `mean`, `spread` and `trials`.

        A point that lacks seeds comes after those that have all, as its mean may rest on luck.
        """
        by_point = defaultdict(list)
        for trial in self.trials:
            by_point[key(trial.settings)].append(trial)
        points = list(map(self._point, by_point.values()))
        points.sort(key=_mean_loss)  # This decides ties, as between runs too short for any BLEU.
        points.sort(key=lambda point: -merit(self.objective, point.mean or 0))
        return sorted(points, key=lambda point: -min(len(point.complete), self.seeds))

    @property
    def config(self) -> Config:
        """The settings that all trials share."""
        return self.request.config

    @property
    def winner(self) -> Config:
        """The best point's settings, ready for `tx.train`."""
        return self.winner_request.config

    @property
    def winner_request(self) -> Request:
        """`winner`, with the names of the settings that were given."""
        if not (points := self.points) or not points[0].complete:
            raise UserError(f"No trial in {self.workdir} is complete.")
        request = point_request(self.request, self.varied, points[0].trials[0].settings)
        if not request.config.train.init_from or self.corpus_format > 3:
            return request
        # A new run would fit these, where this sweep's trials did not.
        values = flatten(request.config)
        return request.override({n: values[n] for n in FITTED_TO_MODEL} | {"data.grow": "nothing"})

    @property
    def command(self) -> str:
        """The shell command that trains the winner, in the folder `winner` of the sweep's."""
        return train_command(self.winner_request, Path(self.workdir, "winner"))

    def __str__(self) -> str:
        states = {trial.state for trial in self.trials}
        if "waiting" in states or "complete" not in states:
            rows = ([t.name, *self._cells(t), str(t.seed), t.state] for t in self.trials)
            return tables.text([["trial", *self.varied, "seed", "state"], *rows])
        return f"{tables.text(self._ranking())}\n\nTrain the winner with\n  {self.command}"

    def _repr_pretty_(self, printer: Any, _: bool) -> None:
        printer.text(str(self))

    def _point(self, trials: list[Trial]) -> Point:
        values = [trial.score(self.objective) for trial in trials if trial.state == "complete"]
        mean = statistics.mean(values) if values else None
        spread = statistics.stdev(values) if len(values) > 1 else None
        return Point(self._varied(trials[0]), trials, mean, spread)

    def _varied(self, trial: Trial) -> Settings:
        values = shared_values(self.config) | trial.settings
        return {name: values[name] for name in self.varied}

    def _cells(self, trial: Trial) -> list[str]:
        return list(map(shown, self._varied(trial).values()))

    def _ranking(self) -> tables.Rows:
        figure = f"validation {title(self.objective)}"
        rows = [["rank", "point", *self.varied, figure, "trials"]]
        for rank, point in enumerate(self.points, 1):
            score = tables.with_spread(point.mean, point.spread, self.objective)
            place = str(rank) if point.complete else ""
            rows.append([place, point.name, *self._cells(point.trials[0]), score, tally(point)])
        return rows


def _mean_loss(point: Point) -> float:
    return statistics.mean([trial.loss or 0.0 for trial in point.complete] or [0.0])


def tally(point: Point) -> str:
    """Such as "2 complete, 1 failed"."""
    states = [trial.state for trial in point.trials]
    return ", ".join(f"{states.count(state)} {state}" for state in sorted(set(states)))


def shared_values(config: Config) -> Settings:
    """What a trial has where it does not vary. One that is left to the corpus is unset."""
    return flatten(config) | dict.fromkeys(left_to_size(config))


def point_request(base: Request, varied: Iterable[str], departures: Settings) -> Request:
    """A varied setting counts as given, so that fine-tuning leaves it alone."""
    fine_tunes = base.config.train.init_from or departures.get("train.init_from")
    is_kept = (
        known_settings()[n].inherited != "never" or not n.startswith("data.") for n in varied
    )
    names = itertools.compress(varied, is_kept) if fine_tunes else ()
    return base.override({name: flatten(base.config)[name] for name in names} | departures)
