"""Takes over a sweep of format 1 or 2, which kept its trials in an Optuna study.

Its sweep.json was written after the study, and the study could be cut short or lost. So either
may know more than the other.
"""

import copy
import json
from typing import Any

import optuna
import sqlalchemy
from optuna.storages import BaseStorage, JournalStorage, RDBStorage
from optuna.storages.journal import BaseJournalBackend

from tx.errors import needing_plugins
from tx.runtime.messages import warn
from tx.storage.checksums import unsealed
from tx.storage.files import keep_copy, reading
from tx.sweeps import pruning
from tx.sweeps.database import Database, refusing_damage
from tx.sweeps.folder import SweepFolder
from tx.sweeps.record import Record
from tx.sweeps.results import Trial
from tx.sweeps.store import Store

_HOW_FAR = {"running": 0, "failed": 1, "pruned": 2, "complete": 2}  # Only a failure is retried.


def migrated(record: Record, store: Store) -> Record:
    """The record from a sweep.json, with all that the sweep's study and logs know besides."""
    record = copy.deepcopy(record)
    _add_study(record, store)
    for name, trial in record.trials.items():
        if trial.state == "complete" and (log := store.folder.trial(trial).read_metrics()):
            figure = "loss" if record.basis["objective"] == "loss" else "bleu"
            record.curves[name] = pruning.curve(log, figure)
    return record


def _add_study(record: Record, store: Store) -> None:
    if not isinstance(store, Database):
        if store.folder.journal.exists():
            _add(record, JournalStorage(_Journal(store.folder)), store.folder)
        return
    with store.connected() as connection:
        if sqlalchemy.inspect(connection).has_table("studies"):
            url = store.url.render_as_string(hide_password=False)
            options = {"poolclass": sqlalchemy.NullPool}
            storage = RDBStorage(
                url, options, skip_compatibility_check=True, skip_table_creation=True
            )
            with refusing_damage():
                _add(record, storage, store.folder, store.study)


def _add(record: Record, storage: BaseStorage, folder: SweepFolder, name: str = "") -> None:
    names = [each for each in optuna.get_all_study_names(storage) if name in ("", each)]
    study = optuna.load_study(study_name=names[0], storage=storage) if names else None
    if not study or "basis" not in study.user_attrs:
        return
    basis: Any = unsealed(study.user_attrs["basis"], is_required=False)
    record.basis = basis
    for stored in study.trials:
        with needing_plugins(folder.name):
            trial = Trial.from_json(unsealed(stored.user_attrs["trial"], is_required=False))
        known = record.trials.setdefault(trial.name, trial)
        record.trials[trial.name] = max(known, trial, key=lambda each: _HOW_FAR[each.state])
        if trial.state == "complete":
            record.curves[trial.name] = stored.intermediate_values


class _Journal(BaseJournalBackend):
    """The lines of sweep.journal up to the first that is damaged. Format 1 has no checksums."""

    def __init__(self, folder: SweepFolder) -> None:
        self._lines: list[dict[str, Any]] = []
        with reading(path := folder.journal):
            lines = path.read_bytes().splitlines()
        try:
            for line in lines:
                self._lines.append(unsealed(json.loads(line), is_required=False))
        except ValueError:
            warn(f"{path} is damaged from line {len(self._lines) + 1} on, which is left out.")
            keep_copy(path)

    def read_logs(self, log_number_from: int) -> Any:
        return self._lines[log_number_from:]

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        raise TypeError("An earlier format's journal is only read.")
