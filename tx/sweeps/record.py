"""The one record of a sweep: its settings, its latest options and every trial so far."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any, NotRequired, TypedDict

from tx.config import Request, flatten, from_stored
from tx.errors import UserError
from tx.storage.checksums import sealed, unsealed, without_seal
from tx.sweeps.results import Trial
from tx.sweeps.space import parse_space

FORMAT = 3  # In formats 1 and 2, Optuna's storage held the trials: see `migration`.

Curve = dict[int, float]  # A trial's validations by step, as pruning compares them.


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


def basis_request(basis: Basis) -> Request:
    config, given = from_stored(basis["settings"], basis["given"]), frozenset(basis["given"])
    if "provisional" not in basis["settings"]["train"]:  # It follows from what was given.
        request = Request.from_preset(basis["preset"] or "base")
        left = request.override({name: flatten(config)[name] for name in given}).config.train
        config = config.override({"train.provisional": left.provisional})
    return Request(config, basis["preset"], given)


@dataclass
class Record:
    """All that is known of a sweep. Only the holder of its store's lock may change it."""

    basis: Basis
    launch: Launch
    trials: dict[str, Trial] = field(default_factory=dict)  # By name, in the plans' order.
    curves: dict[str, Curve] = field(default_factory=dict)  # Those of the complete trials.
    format: int = FORMAT  # The one that it was read from.

    @property
    def begun(self) -> list[Trial]:
        """Without those that a later trial has overtaken, and that so far only hold their names."""
        return [trial for trial in self.trials.values() if trial.state != "waiting"]

    def to_json(self) -> dict[str, Any]:
        stored = {"format": FORMAT, "basis": self.basis, "launch": self.launch}
        trials = list(map(dataclasses.asdict, self.trials.values()))
        return sealed({**stored, "trials": trials, "curves": self.curves})

    @classmethod
    def from_json(cls, stored: Any, place: object) -> "Record":
        """Raises ValueError if it is damaged. `place` says where it was found, for messages."""
        if (version := dict(stored).get("format", FORMAT)) not in range(1, FORMAT + 1):
            raise UserError(
                f"{place} has format {version}, and this tx reads only formats 1 to {FORMAT}. "
                "Upgrade tx to open it. If no newer tx wrote it, it is damaged."
            )
        stored = without_seal(stored) if version == 1 else unsealed(stored)
        # These raise if a plug-in is missing, and name it better than a trial's settings would.
        basis_request(stored["basis"]), parse_space(stored["launch"]["space"])
        trials = {trial["name"]: Trial.from_json(trial) for trial in stored["trials"]}
        curves = {
            name: {int(step): value for step, value in curve.items()}
            for name, curve in stored.get("curves", {}).items()
        }
        return cls(stored["basis"], stored["launch"], trials, curves, version)
