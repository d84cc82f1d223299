"""What lies where in a sweep's folder. It tells all without the storage, and can be moved."""

import dataclasses
import os
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from tx.config import Config, flatten
from tx.config.setting import shown
from tx.errors import UserError, needing_plugins
from tx.pictures import tables
from tx.storage.checksums import sealed, unsealed, without_seal
from tx.storage.files import local_path, read_json, reading, write_json, write_whole
from tx.storage.outputs import entry_names, output_path
from tx.storage.workdir import FORMAT, SWEEP_FILE, Workdir, check_format
from tx.sweeps.results import ENDED, OBJECTIVES, Sweep, Trial
from tx.sweeps.space import parse_space


class Basis(TypedDict):
    """What all trials of a sweep have in common, whenever and wherever they run."""

    settings: dict[str, dict[str, Any]]
    preset: str | None
    given: list[str]  # The settings that did not come from the preset.
    corpus: dict[str, str]  # The size and checksum of each split, unless `data.*` is varied.
    objective: str
    corpus_format: NotRequired[int]  # As in a run's `Origin`.


class Launch(TypedDict):
    """What the latest launch asked for. The next one starts from it."""

    space: dict[str, Any]
    seeds: list[int]
    trials: int | None
    sampler: str
    prune: bool
    study: str
    in_database: bool


def basis_config(basis: Basis) -> Config:
    config = Config().override(basis["settings"])
    return dataclasses.replace(config, _preset=basis["preset"], _given=frozenset(basis["given"]))


class SweepFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.name = os.fspath(path)
        if not self.name:
            raise UserError("`workdir` is empty. Give a folder for the sweep.")
        self.path = local_path(path).absolute()
        self.journal = self.path / "sweep.journal"
        self.locks = self.path / "sweep.locks"
        self._summary = self.path / SWEEP_FILE

    def holds_sweep(self) -> bool:
        return self._summary.exists()

    def check_free_or_ours(self) -> None:
        output_path("workdir", self.name)
        if self.path.exists() and not self.holds_sweep():
            if not self.path.is_dir():
                raise UserError(f"`workdir`={self.name} is a file. Give a new or empty folder.")
            names = entry_names(self.path)
            others = [name for name in names if not name.startswith(self._summary.stem + ".")]
            # Another machine may have begun the sweep meanwhile.
            if others and not self.journal.exists() and not self.holds_sweep():
                raise UserError(
                    f"`workdir`={self.name} holds no sweep, but other files, such as {others[0]}. "
                    "Give a new or empty folder."
                )

    def trial(self, trial: Trial) -> Workdir:
        return Workdir(Path(self.name, "trials", trial.name))

    def write(self, basis: Basis, launch: Launch, sweep: Sweep) -> None:
        trials = list(map(dataclasses.asdict, sweep.trials))
        summary = {"basis": basis, "launch": launch, "varied": sweep.varied, "trials": trials}
        write_json(self._summary, sealed({"format": FORMAT, **summary}))
        write_whole(self.path / "results.csv", tables.comma_separated(_results(sweep)).encode())

    def read(self) -> tuple[Basis, Launch, Sweep]:
        with reading(self._summary):
            check_format(stored := dict(read_json(self._summary)), self._summary)
            stored = without_seal(stored) if stored.get("format") == 1 else unsealed(stored)
        with needing_plugins(self.name):
            config = basis_config(basis := stored["basis"])
            trials = list(map(Trial.from_json, stored["trials"]))
            parse_space(stored["launch"]["space"])
        ranked_by = basis["objective"], len(stored["launch"]["seeds"])
        sweep = Sweep(self.name, config, stored["varied"], *ranked_by, trials)
        return basis, stored["launch"], sweep


def _results(sweep: Sweep) -> tables.Rows:
    """One row for each trial that has ended."""
    figures, base = [f"valid_{name}" for name in OBJECTIVES], flatten(sweep.config)
    rows = [["trial", "state", *sweep.varied, "seed", *figures, "seconds", "reason"]]
    for trial in (trial for trial in sweep.trials if trial.state in ENDED):
        values = [shown(trial.settings.get(name, base[name])) for name in sweep.varied]
        numbers = trial.seed, trial.bleu, trial.chrf, trial.loss, trial.seconds
        values += ["" if number is None else repr(number) for number in numbers]
        rows.append([trial.name, trial.state, *values, trial.reason])
    return rows
