"""Trials, the points that they belong to, and the ranking of those."""

import dataclasses
import itertools
import shlex
import statistics
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tx.config import Config, Request, dotted, flatten, known_settings, parse_settings, preset
from tx.config.registry import plugins_for
from tx.config.setting import shown
from tx.errors import UserError
from tx.pictures import tables

OBJECTIVES = {"bleu": "BLEU", "chrf": "chrF", "loss": "loss"}
ENDED = "complete", "failed", "pruned"

Settings = dict[str, Any]  # By dotted name.


@dataclass(frozen=True)
class Trial:
    """One point with one seed."""

    name: str  # Of its folder under trials/.
    settings: Settings  # Where its point departs from the sweep's settings.
    seed: int
    state: str = "waiting"  # Then "running", and at last one of ENDED.
    reason: str = ""
    bleu: float | None = None  # These three are on the validation pairs.
    chrf: float | None = None
    loss: float | None = None
    seconds: float | None = None

    @property
    def point(self) -> str:
        return self.name.partition("-")[0]

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Trial":
        return dataclasses.replace(cls(**stored), settings=parse_settings(stored["settings"]))


@dataclass(frozen=True)
class Point:
    """One choice of settings, with all its seeds."""

    settings: Settings  # Every varied setting.
    trials: list[Trial]
    mean: float | None  # Of the objective, over the complete trials.
    spread: float | None  # Their standard deviation.

    @property
    def name(self) -> str:
        return self.trials[0].point

    @property
    def complete(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.state == "complete"]


def merit(objective: str, value: float) -> float:
    """Higher is better."""
    return -value if objective == "loss" else value


def key(settings: Settings) -> frozenset[tuple[str, Any]]:
    return frozenset(settings.items())


@dataclass(frozen=True)
class Sweep:
    """What `tx.sweep` returns. `print` gives the ranked table."""

    workdir: str
    request: Request  # What the trials depart from.
    varied: list[str]
    objective: str
    seeds: int  # How many each point should have.
    trials: list[Trial]

    @property
    def points(self) -> list[Point]:
        """Best first. A point that lacks seeds comes later, as its mean may rest on luck."""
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
        if not (points := self.points) or not points[0].complete:
            raise UserError(f"No trial in {self.workdir} is complete.")
        return point_request(self.request, self.varied, points[0].trials[0].settings)

    @property
    def command(self) -> str:
        """The shell command that trains the winner."""
        wanted, name = flatten(self.winner), self.request.preset or "base"
        start, given = preset(name), self.winner_request.given
        del wanted["train.provisional"]  # It follows from the flags that are given.
        # Left out, these would follow the corpus or the model that is fine-tuned.
        kept = sorted(given & {*start.train.provisional, "train.steps", "decode.max_length"})
        if self.winner.train.init_from:
            kept += [n for n in sorted(given) if known_settings()[n].inherited != "never"]
        changes = {k: v for k, v in wanted.items() if v != flatten(start)[k]}
        changes |= {name: wanted[name] for name in kept}
        implied = flatten(start.override({k: v for k, v in changes.items() if v is not None}))
        flags = [
            f"--{k}={shown(item)}"
            for k, v in wanted.items()
            if v != implied[k] or (k in changes and v is not None)
            for item in (v or [""] if isinstance(v, tuple) else [v])
        ]
        workdir = f"--workdir={Path(self.workdir, 'winner')}"
        files = dict.fromkeys(plugins_for(dotted(self.winner).items()).values())
        plugins = [f"--plugin={file or 'FILE'}" for file in files]
        return shlex.join(["tx", "train", workdir, *plugins, f"--preset={name}", *flags])

    def __str__(self) -> str:
        states = {trial.state for trial in self.trials}
        if "waiting" in states or "complete" not in states:
            rows = ([t.name, *self._cells(t), str(t.seed), t.state] for t in self.trials)
            return tables.text([["trial", *self.varied, "seed", "state"], *rows])
        return f"{tables.text(self._ranking())}\n\nTrain the winner with\n  {self.command}"

    def _repr_pretty_(self, printer: Any, _: bool) -> None:
        printer.text(str(self))

    def _point(self, trials: list[Trial]) -> Point:
        values = [getattr(trial, self.objective) for trial in trials if trial.state == "complete"]
        mean = statistics.mean(values) if values else None
        spread = statistics.stdev(values) if len(values) > 1 else None
        return Point(self._varied(trials[0]), trials, mean, spread)

    def _varied(self, trial: Trial) -> Settings:
        values = flatten(self.config) | trial.settings
        return {name: values[name] for name in self.varied}

    def _cells(self, trial: Trial) -> list[str]:
        return list(map(shown, self._varied(trial).values()))

    def _ranking(self) -> tables.Rows:
        figure = f"validation {OBJECTIVES[self.objective]}"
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


def point_request(base: Request, varied: Iterable[str], departures: Settings) -> Request:
    """A varied setting counts as given, so that fine-tuning leaves it alone."""
    fine_tunes = base.config.train.init_from or departures.get("train.init_from")
    is_kept = (
        known_settings()[n].inherited != "never" or not n.startswith("data.") for n in varied
    )
    names = itertools.compress(varied, is_kept) if fine_tunes else ()
    return base.override({name: flatten(base.config)[name] for name in names} | departures)
