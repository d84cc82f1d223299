"""A worker's loop: lock trials that have not ended, run them, and record how they ended.

The loop is the same in the caller's process, in a worker's and on another machine. They know of
each other only through the store.
"""

import contextlib
import dataclasses
import itertools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tx.config.setting import shown
from tx.errors import UserError
from tx.pictures import tables
from tx.runtime.messages import say, silenced
from tx.sweeps import pruning
from tx.sweeps.checks import MOST_AT_ONCE
from tx.sweeps.claims import Claim, claim, unended
from tx.sweeps.plan import Plan, is_inside
from tx.sweeps.results import Trial, point_request, title
from tx.sweeps.store import Store

if TYPE_CHECKING:  # Only a process that trains needs JAX.
    from tx.training.interrupts import Interrupts
    from tx.training.jobs import Job

Crashes = dict[str, list[str]]  # What ended a process, under each trial that it ran.
OnTrials = Callable[[list[str]], None]

_POLL_SECONDS = 1.0
_ROUNDS = 4  # In which a sweep runs by default, if its later trials gain from earlier results.


@dataclass(frozen=True)
class Runner:
    """Runs the trials of a plan. Any number of them may work on one store at a time."""

    plan: Plan
    store: Store
    devices: int | None
    prune: bool
    vectorise: int | None
    workers: int = 1  # On this machine.
    is_quiet: bool = False  # Whether to hide training's own progress.

    def run(self, crashes: Crashes, on_trials: OnTrials = lambda _: None) -> None:
        """Returns when every trial has ended. It waits for those of others, who may yet die.

        Args:
            crashes: Those of earlier processes. A trial that has had one runs alone, to show
                whether it was to blame, and one that has had two has failed.
            on_trials: Is told the names of the trials under way, whenever those change.
        """
        has_told = False
        while self.unended(1):
            self._run_free_trials(crashes, on_trials)
            for trial in self.unended(1):
                if not has_told:
                    say(f"A worker is waiting: trial {trial.name} is with another.")
                has_told = True
                time.sleep(_POLL_SECONDS)

    def unended(self, most: int) -> list[Trial]:
        with self.store.locked() as record:
            return list(itertools.islice(unended(self.plan, record), most))

    def _run_free_trials(self, crashes: Crashes, on_trials: OnTrials) -> None:
        from tx.training.interrupts import Interrupts
        from tx.training.scheduler import Scheduler

        under_way: list[str] = []
        first: Trial | None = None
        interrupts = Interrupts()

        def job(claimed: Claim) -> "Job[None]":
            name = claimed.trial.name
            with claimed.release:
                under_way.append(name)
                on_trials([*under_way])
                ending = yield from self._train(claimed, crashes.get(name, []), interrupts)
                claimed.check_lock()
                self._end(dataclasses.replace(claimed.trial, **ending), claimed.twins)
                under_way.remove(name)
                on_trials([*under_way])

        def supply(is_companion: bool) -> "Job[None] | None":
            nonlocal first
            if not is_companion:
                claimed = claim(self.plan, self.store, ())
                first = claimed and claimed.trial
            elif first and first.name not in crashes:
                claimed = claim(self.plan, self.store, {*under_way, *crashes}, like=first)
            else:
                return None
            return claimed and job(claimed)

        with interrupts.handled():
            Scheduler(supply, interrupts, self.vectorise, self._most_places()).run()

    def _most_places(self) -> float:
        plan, most = self.plan, math.inf
        if self.workers > 1:  # Leave the others their share.
            most = math.ceil(len(self.unended(self.workers * MOST_AT_ONCE)) / self.workers)
        # Trials that begin together can neither guide nor prune each other.
        if not self.vectorise and (self.prune or (plan.ranges and plan.sampler == "tpe")):
            most = min(most, math.ceil(plan.point_count / _ROUNDS) * len(plan.seeds))
        return most

    def _train(
        self, claimed: Claim, crashes: list[str], interrupts: "Interrupts"
    ) -> "Job[dict[str, Any]]":
        """The fields of `Trial` that tell how it ended."""
        if len(crashes) > 1:
            reason = f"Its process crashed twice, last with {crashes[-1]}."
            return {"state": "failed", "reason": reason}
        from tx.sweeps.trial import Setup, run_trial

        plan, trial, folder = self.plan, claimed.trial, self.store.folder
        workdir = folder.trial(trial)

        def should_prune(line: dict[str, Any]) -> bool:
            claimed.check_lock()
            if not self.prune:
                return False
            log = [*workdir.read_metrics(), line]
            with self.store.locked() as record:
                return pruning.should_prune(record, trial, pruning.curve(log, plan.pruned_by))

        values = plan.results("", [trial]).points[0].settings | {"seed": trial.seed}
        say(f"Trial {trial.name}: " + ", ".join(f"{k}={shown(v)}" for k, v in values.items()))
        try:
            request = point_request(
                plan.request, plan.space, trial.settings | {"train.seed": trial.seed}
            )
        except UserError as error:
            return {"state": "failed", "reason": str(error)}
        # `retry_failed` misses those that have left the space, so their failures may be old.
        usable = (t for t in claimed.twins if t.state != "failed" or is_inside(plan, t.settings))
        twins = [] if workdir.holds_run() else [(twin, folder.trial(twin)) for twin in usable]
        setup = Setup(plan, self.devices, interrupts, should_prune, twins)
        with silenced(warnings=False) if self.is_quiet else contextlib.nullcontext():
            return (yield from run_trial(request, workdir, setup))

    def _end(self, trial: Trial, twins: list[Trial]) -> None:
        objective = self.plan.objective
        with self.store.locked() as record:
            record.trials[trial.name] = trial
            is_counted = any(twin.name in record.curves for twin in twins)  # One model, one curve.
            if trial.state == "complete" and not is_counted:
                log = self.store.folder.trial(trial).read_metrics()
                record.curves[trial.name] = pruning.curve(log, self.plan.pruned_by)
            self.store.write(record)
        score = tables.with_spread(trial.score(objective), None, objective)
        outcome = trial.reason or f"validation {title(objective)} {score}."
        say(f"Trial {trial.name} {trial.state}: {outcome}")
