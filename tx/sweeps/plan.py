"""Which trials a sweep asks for: a pure function of its plan and of the trials so far."""

import contextlib
import itertools
import math
import random
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import optuna
from optuna.distributions import BaseDistribution, FloatDistribution, IntDistribution

from tx.config import Config, Request, dotted, flatten, known_settings
from tx.config.registry import is_shared, part_named, plugins_for
from tx.data.corpus import CORPUS_FORMAT
from tx.errors import UserError
from tx.evaluation.metrics import BUILT_IN, merit
from tx.sweeps.results import ENDED, Point, Settings, Sweep, Trial, key, shared_values
from tx.sweeps.space import Range, Space
from tx.training.recipe import fitted_settings

MOST_TRIALS = 10_000
SAMPLERS = "tpe", "random"
_RANDOM_POINTS = 5  # TPE starts when this many points have a result.
_DRAWS = 100  # A range of whole numbers counts as used up after so many repeats in a row.
_VERBOSITY_LOCK = threading.Lock()


@dataclass(frozen=True)
class Plan:
    """What one launch asks for: the shared settings, and the points and seeds to try."""

    request: Request
    space: Space
    seeds: list[int]
    trials: int | None
    objective: str
    sampler: str
    corpus_format: int = CORPUS_FORMAT

    def __post_init__(self) -> None:
        if self.sampler not in SAMPLERS:
            raise UserError(f"`sampler` must be {' or '.join(SAMPLERS)}, not {self.sampler!r}.")
        if self.ranges and not self.trials:
            raise UserError(f"{next(iter(self.ranges))} has a range. Say how many `trials` to run.")
        if self.trials and self.trials % (seeds := len(self.seeds)):
            raise UserError(
                f"`trials`={self.trials} does not give each point its {seeds} seeds. A trial is "
                f"one point with one seed, so give a multiple of {seeds}."
            )
        if (count := self.point_count * len(self.seeds)) > MOST_TRIALS:
            raise UserError(f"That is {count:,} trials. Give `trials`={MOST_TRIALS} at most.")

    @property
    def config(self) -> Config:
        return self.request.config

    @property
    def lists(self) -> dict[str, list]:
        return {name: x for name, x in self.space.items() if not isinstance(x, Range)}

    @property
    def ranges(self) -> dict[str, Range]:
        return {name: x for name, x in self.space.items() if isinstance(x, Range)}

    @property
    def grid_size(self) -> int:
        return math.prod(map(len, self.lists.values()))

    @property
    def point_count(self) -> int:
        asked = self.trials // len(self.seeds) if self.trials else self.grid_size
        return asked if self.ranges else min(asked, self.grid_size)

    @property
    def plugins(self) -> list[tuple[str, Path | None]]:
        """The registered names that any trial may need, each with its file."""
        listed = ((name, value) for name, values in self.lists.items() for value in values)
        needed = plugins_for([*dotted(self.config).items(), *listed, *self.ranges.items()])
        metrics = [] if self.objective in (*BUILT_IN, "loss") else [self.objective]
        return [*needed.items(), *((name, part_named("metric", name).file) for name in metrics)]

    @property
    def pruned_by(self) -> str:
        """The objective if training measures it in every trial, and else BLEU."""
        metric = None if "train.metric" in self.space else self.config.train.metric
        return self.objective if self.objective in ("loss", metric) else "bleu"

    def results(self, workdir: str, trials: Sequence[Trial]) -> Sweep:
        varied = dict.fromkeys([*self.space, *(name for t in trials for name in t.settings)])
        return Sweep(
            workdir,
            self.request,
            list(varied),
            self.objective,
            len(self.seeds),
            list(trials),
            self.corpus_format,
        )


def wanted(plan: Plan, trials: Sequence[Trial]) -> Iterator[Trial]:
    """The plan's trials in order: those that exist as they stand, and the others as waiting."""
    known = {(key(trial.settings), trial.seed): trial for trial in trials}
    numbers = {key(trial.settings): int(trial.point) for trial in trials}
    unused = itertools.count(max(numbers.values(), default=0) + 1)
    for settings in _searched(plan, trials) if plan.ranges else _grid(plan):
        number = numbers.get(key(settings)) or next(unused)
        for seed in plan.seeds:
            yield known.get((key(settings), seed), Trial(f"{number:03}-seed{seed}", settings, seed))


def _grid(plan: Plan) -> Iterator[Settings]:
    return (
        _departures(plan, corner) for corner in itertools.islice(_corners(plan), plan.point_count)
    )


def _corners(plan: Plan) -> Iterator[Settings]:
    """The combinations of listed values, again and again; at random if not all can be tried."""
    draws, size = random.Random(0), plan.grid_size
    if plan.point_count >= size:
        order = list(range(size))
    else:
        chosen: dict[int, None] = {}
        while len(chosen) < plan.point_count:
            chosen[draws.randrange(size)] = None
        order = list(chosen)
    for index in itertools.cycle(order):
        corner = {}
        for name, values in reversed(plan.lists.items()):
            index, place = divmod(index, len(values))
            corner[name] = values[place]
        yield corner


def _searched(plan: Plan, trials: Sequence[Trial]) -> Iterator[Settings]:
    """The points that lie in the space already, then new ones as they are asked for."""
    earlier = [p for p in plan.results("", trials).points if is_inside(plan, p.trials[0].settings)]
    earlier.sort(key=lambda point: int(point.name))
    yield from (point.trials[0].settings for point in earlier)
    seen = {key(trial.settings) for trial in trials}
    for corner in itertools.islice(_corners(plan), len(earlier), plan.point_count):
        history = _history(plan, earlier, corner) if plan.sampler == "tpe" else []
        for draw in range(_DRAWS):
            values = _sample(plan, [] if draw else history, seed=len(seen) * _DRAWS + draw)
            if key(settings := _departures(plan, corner | values)) not in seen:
                seen.add(key(settings))
                yield settings
                break
        else:
            return


def _history(plan: Plan, points: list[Point], corner: Settings) -> list[tuple[Settings, float]]:
    """The ended points with these listed values. One that failed or was pruned counts as worst."""
    alike = [point for point in points if corner.items() <= point.settings.items()]
    merits = [None if p.mean is None else merit(plan.objective, p.mean) for p in alike]
    worst = min((value for value in merits if value is not None), default=0.0) - 1
    return [
        ({name: point.settings[name] for name in plan.ranges}, worst if value is None else value)
        for point, value in zip(alike, merits, strict=True)
        if value is not None or all(trial.state in ENDED for trial in point.trials)
    ]


def _sample(plan: Plan, history: list[tuple[Settings, float]], seed: int) -> Settings:
    """Optuna's next values for the ranges, given each earlier point's merit over its seeds."""
    distributions: dict[str, BaseDistribution] = {
        name: IntDistribution(int(low), int(high), log)
        if known_settings()[name].kind is int
        else FloatDistribution(low, high, log)
        for name, (low, high, log) in plan.ranges.items()
    }
    sampler = optuna.samplers.TPESampler(n_startup_trials=_RANDOM_POINTS, seed=seed)
    with _quiet_optuna():  # It would announce each study.
        study = optuna.create_study(direction="maximize", sampler=sampler)
    for values, value in history:
        study.add_trial(
            optuna.create_trial(params=values, distributions=distributions, value=value)
        )
    values = study.ask(distributions).params
    return {name: _rounded(value, plan.ranges[name]) for name, value in values.items()}


def _rounded(value: float, limits: Range) -> float:
    """To four digits, which a table can show and a person can type."""
    short = value if isinstance(value, int) else float(f"{value:.4g}")
    return short if limits.low <= short <= limits.high else value


def _departures(plan: Plan, values: Settings) -> Settings:
    """So a point is the same whether a setting was left alone, or varied to its usual value.

    A setting that would follow the corpus has no usual value, nor one that several parts have.
    """
    base = flatten(plan.config)
    fits_since = 4 if plan.config.train.init_from else 2  # As corpus formats.
    fitted = fitted_settings(plan.config) if plan.corpus_format >= fits_since else ()
    return {n: values[n] for n in plan.space if values[n] != base[n] or n in fitted or is_shared(n)}


def is_inside(plan: Plan, settings: Settings) -> bool:
    values = shared_values(plan.config) | settings
    return (
        settings.keys() <= plan.space.keys()
        and all(values[name] in listed for name, listed in plan.lists.items())
        and all(
            values[name] is not None and low <= values[name] <= high
            for name, (low, high, _) in plan.ranges.items()
        )
    )


@contextlib.contextmanager
def _quiet_optuna() -> Iterator[None]:
    with _VERBOSITY_LOCK:
        level = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        try:
            yield
        finally:
            optuna.logging.set_verbosity(level)
