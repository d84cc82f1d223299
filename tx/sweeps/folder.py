"""What lies where in a sweep's folder. It tells all without a database, and can be moved."""

import os
from pathlib import Path

from tx.config.setting import shown
from tx.errors import UserError, needing_plugins
from tx.pictures import tables
from tx.storage.files import local_path, read_json, reading, write_json, write_whole
from tx.storage.outputs import entry_names, output_path
from tx.storage.workdir import SWEEP_FILE, Workdir
from tx.sweeps.record import Record, basis_request
from tx.sweeps.results import ENDED, Sweep, Trial, shared_values
from tx.sweeps.space import parse_space


class SweepFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.name = os.fspath(path)
        if not self.name:
            raise UserError("`workdir` is empty. Give a folder for the sweep.")
        self.path = local_path(path).absolute()
        self.locks = self.path / "sweep.locks"
        self.journal = self.path / "sweep.journal"  # Only in formats 1 and 2.
        # The same bytes twice. The second is read only if the first is gone.
        self._files = self.path / SWEEP_FILE, self.path / "sweep.backup.json"

    def holds_sweep(self) -> bool:
        return any(map(Path.exists, self._files))

    def check_free_or_ours(self) -> None:
        output_path("workdir", self.name)
        if self.path.exists() and not self.holds_sweep():
            if not self.path.is_dir():
                raise UserError(f"`workdir`={self.name} is a file. Give a new or empty folder.")
            others = [name for name in entry_names(self.path) if not name.startswith("sweep.")]
            # Another machine may have begun the sweep meanwhile.
            if others and not self.journal.exists() and not self.holds_sweep():
                raise UserError(
                    f"`workdir`={self.name} holds no sweep, but other files, such as {others[0]}. "
                    "Give a new or empty folder."
                )

    def trial(self, trial: Trial) -> Workdir:
        return Workdir(Path(self.name, "trials", trial.name))

    def write(self, record: Record) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        stored, rows = record.to_json(), _csv_rows(self.results(record))
        for path in self._files:
            write_json(path, stored)
        write_whole(self.path / "results.csv", tables.comma_separated(rows).encode())

    def read(self) -> Record:
        path = next(filter(Path.exists, self._files), self._files[0])
        with needing_plugins(self.name), reading(path):
            return Record.from_json(read_json(path), path)

    def results(self, record: Record | None = None) -> Sweep:
        """The ranking of a record's trials: by default, of the one in this folder."""
        record = record or self.read()
        request, space = basis_request(record.basis), parse_space(record.launch["space"])
        trials, seeds = record.begun, len(record.launch["seeds"])
        varied = list(dict.fromkeys([*space, *(name for t in trials for name in t.settings)]))
        objective, corpus_format = record.basis["objective"], record.basis.get("corpus_format", 1)
        return Sweep(self.name, request, varied, objective, seeds, trials, corpus_format)


def _csv_rows(sweep: Sweep) -> tables.Rows:
    """One row for each trial that has ended."""
    figures, base = [f"valid_{name}" for name in sweep.figures], shared_values(sweep.config)
    rows = [["trial", "state", *sweep.varied, "seed", *figures, "seconds", "reason"]]
    for trial in (trial for trial in sweep.trials if trial.state in ENDED):
        values = [shown(trial.settings.get(name, base[name])) for name in sweep.varied]
        numbers = trial.seed, *map(trial.score, sweep.figures), trial.seconds
        values += ["" if number is None else repr(number) for number in numbers]
        rows.append([trial.name, trial.state, *values, trial.reason])
    return rows
