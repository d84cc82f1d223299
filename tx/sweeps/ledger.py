"""A sweep's Optuna study, from which workers take trials and to which they report."""

import dataclasses
import datetime
from collections.abc import Iterable
from typing import Any, NamedTuple

import optuna
from optuna.storages import BaseStorage
from optuna.trial import TrialState

from tx.errors import UserError
from tx.storage.checksums import sealed, unsealed
from tx.storage.progress import Validation
from tx.sweeps.folder import Basis, Launch, SweepFolder
from tx.sweeps.plan import Plan, wanted
from tx.sweeps.results import ENDED, Sweep, Trial, merit
from tx.sweeps.storage import Lock, Storage, held

_STATES = {"complete": TrialState.COMPLETE, "failed": TrialState.FAIL, "pruned": TrialState.PRUNED}
_PRUNE_AFTER = 3  # Complete trials.


class Claim(NamedTuple):
    trial: Trial
    number: int  # Optuna's.
    lock: Lock


def stored_basis(storage: Storage, backend: BaseStorage, study: str, first: Basis) -> Basis:
    """The basis of the study with this name, which starts from `first` if it is new."""
    with held(storage, "study"):
        found = optuna.create_study(
            storage=backend, study_name=study, direction="maximize", load_if_exists=True
        )
        if "basis" not in found.user_attrs:
            found.set_user_attr("basis", sealed(first))
        return _checked(found.user_attrs["basis"])


def _checked(stored: dict[str, Any]) -> Any:
    """A record from the storage. Those of format 1 have no checksum."""
    try:
        return unsealed(stored, is_required=False)
    except ValueError:
        raise UserError(
            "The database in `storage` holds a damaged record of this sweep. Give a new database: "
            "it is filled from sweep.json."
        ) from None


class Ledger:
    """Any number of threads, processes and machines may hold one for the same study."""

    def __init__(
        self,
        storage: Storage,
        backend: BaseStorage,
        folder: SweepFolder,
        basis: Basis,
        launch: Launch,
        plan: Plan,
    ) -> None:
        self._storage, self._backend, self._folder = storage, backend, folder
        self._basis, self._launch, self._plan = basis, launch, plan
        self._study = optuna.load_study(study_name=launch["study"], storage=backend)
        self._id = backend.get_study_id_from_name(launch["study"])

    def restore(self, trials: Iterable[Trial], retry_failed: bool) -> None:
        """Takes in what the folder knows and the storage has lost, and reopens failed trials."""
        with held(self._storage, "study"):
            known = self._read()
            for trial in (trial for trial in trials if trial.name not in known):
                self._record(trial, self._create(trial))
            for trial in wanted(self._plan, self._trials()) if retry_failed else ():
                if trial.state == "failed":
                    self._create(Trial(trial.name, trial.settings, trial.seed, "running"))
            self._publish()

    def claim(self) -> Claim | None:
        """The first trial that is neither ended nor locked."""
        with held(self._storage, "study"):
            known = self._read()
            for trial in wanted(self._plan, [trial for _, trial in known.values()]):
                if trial.state not in ENDED and (lock := self._storage.lock(trial.name, False)):
                    trial = dataclasses.replace(trial, state="running")
                    try:
                        number = (
                            known[trial.name][0] if trial.name in known else self._create(trial)
                        )
                        self._publish()
                    except BaseException:
                        lock.release()
                        raise
                    return Claim(trial, number, lock)
        return None

    def should_prune(self, claim: Claim, validation: Validation) -> bool:
        """Whether the trial's best so far is below the median of complete trials at this step.

        A point's seeds share the fate of the first that ends, or its mean would be of the lucky.
        """
        claim.lock.check()
        figure = "loss" if self._plan.objective == "loss" else "bleu"
        value, trial_id = merit(figure, getattr(validation, figure)), self._trial_id(claim.number)
        with held(self._storage, "study"):
            self._backend.set_trial_intermediate_value(trial_id, validation.step, value)
            pruner = optuna.pruners.MedianPruner(_PRUNE_AFTER, n_min_trials=_PRUNE_AFTER)
            trial = self._backend.get_trial(trial_id)
            fates = {t.state for t in self._trials() if t.point == claim.trial.point}
            if not self._launch["prune"] or "complete" in fates:
                return False
            return "pruned" in fates or pruner.prune(self._study, trial)

    def end(self, claim: Claim, trial: Trial) -> None:
        claim.lock.check()
        with held(self._storage, "study"):
            self._record(trial, claim.number)
            self._publish()

    def unended(self) -> Trial | None:
        trials = wanted(self._plan, self.results().trials)
        return next((trial for trial in trials if trial.state not in ENDED), None)

    def results(self) -> Sweep:
        with held(self._storage, "study"):
            return self._publish()

    def _read(self) -> dict[str, tuple[int, Trial]]:
        """Each trial under its name, with Optuna's number. A retry replaces its failure."""
        stored = self._backend.get_all_trials(self._id, deepcopy=False)
        trials = ((t.number, Trial.from_json(_checked(t.user_attrs["trial"]))) for t in stored)
        return {trial.name: (number, trial) for number, trial in trials}

    def _trials(self) -> list[Trial]:
        return [trial for _, trial in self._read().values()]

    def _create(self, trial: Trial) -> int:
        attributes = {"trial": sealed(dataclasses.asdict(trial))}
        template = optuna.create_trial(state=TrialState.RUNNING, user_attrs=attributes)
        template.datetime_start = datetime.datetime.now()
        return self._backend.get_trial_number_from_id(
            self._backend.create_new_trial(self._id, template)
        )

    def _record(self, trial: Trial, number: int) -> None:
        if trial.state in ENDED:
            objective, trial_id = self._plan.objective, self._trial_id(number)
            value = getattr(trial, objective)
            self._backend.set_trial_user_attr(trial_id, "trial", sealed(dataclasses.asdict(trial)))
            values = None if value is None else [merit(objective, value)]
            self._backend.set_trial_state_values(trial_id, _STATES[trial.state], values)

    def _trial_id(self, number: int) -> int:
        return self._backend.get_trial_id_from_study_id_trial_number(self._id, number)

    def _publish(self) -> Sweep:
        sweep = self._plan.results(self._folder.name, self._trials())
        self._folder.write(self._basis, self._launch, sweep)
        return sweep
