"""A worker's loop: lock a trial that has not ended, run it, and record how it ended.

The loop is the same in the caller's process, in a worker's and on another machine. They know of
each other only through the store.
"""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from tx.config.setting import shown
from tx.errors import UserError
from tx.pictures import tables
from tx.runtime.messages import say, silenced
from tx.storage.progress import Validation
from tx.sweeps import pruning
from tx.sweeps.plan import Plan, wanted
from tx.sweeps.record import Record
from tx.sweeps.results import ENDED, Trial, point_request, title
from tx.sweeps.store import Store

Crashes = dict[str | None, list[str]]  # What ended a process, under the trial that it ran, if any.

_POLL_SECONDS = 1.0


@dataclass(frozen=True)
class Runner:
    """Runs the trials of a plan. Any number of them may work on one store at a time."""

    plan: Plan
    store: Store
    devices: int | None
    prune: bool
    is_quiet: bool = False  # Whether to hide training's own progress.

    def unended(self, record: Record) -> Iterator[Trial]:
        trials = wanted(self.plan, list(record.trials.values()))
        return (trial for trial in trials if trial.state not in ENDED)

    def run(
        self, crashes: Crashes, on_trial: Callable[[str | None], None] = lambda _: None
    ) -> None:
        """Returns when every trial has ended. It waits for those of others, who may yet die.

        Args:
            crashes: Those of earlier processes. A trial that has had two has failed.
            on_trial: Is told the name of each trial as it begins, and None as it ends.
        """
        has_told = False
        while True:
            with contextlib.ExitStack() as stack:
                trial, check_lock = self._claim(stack)
                if not trial:
                    return
                if check_lock:
                    on_trial(trial.name)
                    ending = self._train(trial, check_lock, crashes.get(trial.name, []))
                    check_lock()
                    self._end(dataclasses.replace(trial, **ending))
                    on_trial(None)
                    continue
            if not has_told:
                say(f"A worker is waiting: trial {trial.name} is with another.")
            has_told = True
            time.sleep(_POLL_SECONDS)

    def _claim(
        self, stack: contextlib.ExitStack
    ) -> tuple[Trial | None, Callable[[], object] | None]:
        """The first free trial, with its lock held in `stack`. Else one that is taken, if any."""
        trial = None
        with self.store.locked() as record:
            for trial in self.unended(record):
                if check_lock := stack.enter_context(self.store.lock(trial.name, wait=False)):
                    record.trials[trial.name] = dataclasses.replace(trial, state="running")
                    self.store.write(record)
                    return trial, check_lock
                stack.close()
        return trial, None

    def _train(
        self, trial: Trial, check_lock: Callable[[], object], crashes: list[str]
    ) -> dict[str, Any]:
        """The fields of `Trial` that tell how it ended."""
        if len(crashes) > 1:
            reason = f"Its process crashed twice, last with {crashes[-1]}."
            return {"state": "failed", "reason": reason}
        from tx.sweeps.trial import run_trial  # Only a process that trains needs JAX.

        plan, workdir = self.plan, self.store.folder.trial(trial)

        def should_prune(validation: Validation) -> bool:
            check_lock()
            if not self.prune:
                return False
            step, bleu, loss = validation
            log = [*workdir.read_metrics(), {"step": step, "valid_bleu": bleu, "valid_loss": loss}]
            with self.store.locked() as record:
                return pruning.should_prune(record, trial, pruning.curve(log, plan.objective))

        values = plan.results("", [trial]).points[0].settings | {"seed": trial.seed}
        say(f"Trial {trial.name}: " + ", ".join(f"{k}={shown(v)}" for k, v in values.items()))
        try:
            request = point_request(
                plan.request, plan.space, trial.settings | {"train.seed": trial.seed}
            )
        except UserError as error:
            return {"state": "failed", "reason": str(error)}
        with silenced(warnings=False) if self.is_quiet else contextlib.nullcontext():
            return run_trial(request, workdir.name, self.devices, plan, should_prune)

    def _end(self, trial: Trial) -> None:
        objective = self.plan.objective
        with self.store.locked() as record:
            record.trials[trial.name] = trial
            if trial.state == "complete":
                log = self.store.folder.trial(trial).read_metrics()
                record.curves[trial.name] = pruning.curve(log, objective)
            self.store.write(record)
        score = tables.with_spread(trial.score(objective), None, objective)
        outcome = trial.reason or f"validation {title(objective)} {score}."
        say(f"Trial {trial.name} {trial.state}: {outcome}")
