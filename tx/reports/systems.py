"""From the folders that a user names to systems: settings, each with one run for every seed."""

import math
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tx.config import known_settings
from tx.errors import UserError
from tx.runtime.messages import say, warn
from tx.storage import checkpoints
from tx.storage.progress import Progress
from tx.storage.workdir import Workdir
from tx.sweeps.folder import SweepFolder
from tx.translation.training_sources import warn_if_backwards


class System(NamedTuple):
    name: str
    runs: list[Workdir]
    stands_for: int = 1  # A sweep's winner: the number of points that it was chosen from.
    leads: int = 1  # The same, where the other points follow as systems of their own.

    def settings(self) -> dict[str, Any]:
        return dict.fromkeys(known_settings()) | self.runs[0].read_settings()


def find_systems(paths: Sequence[str | os.PathLike[str]], all_points: bool) -> list[System]:
    """A sweep stands for its winner, or for all its points. Runs that share settings are seeds."""
    found: list[System] = []
    for path in paths:
        if (folder := SweepFolder(path)).holds_sweep():
            found += _points(folder, all_points or len(paths) == 1)
        else:
            found.append(_run(Workdir(path)))
    if len(found) < 2:
        raise UserError("A comparison takes two runs or more, or a sweep with two points or more.")
    merged = _merged(found)
    return merged if len(merged) > 1 else found


def possible_comparisons(systems: list[System]) -> int:
    """How many pairs could have been tested, had validation ranked the sweeps' points otherwise."""
    first, *others = systems
    outside = sum(system.stands_for for system in others) - (first.leads - 1)
    return math.comb(first.leads, 2) + first.leads * first.stands_for * outside


def _run(folder: Workdir) -> System:
    if not folder.holds_run():
        raise UserError(f"{folder.name} holds no run and no sweep.")
    if (progress := checkpoints.newest(folder)) is None:
        raise UserError(f"{folder.name} has no checkpoint yet. Train it further.")
    if not progress.choice:
        warn(f"{folder.name} has not finished: it is at step {progress.step}.")
    warn_if_backwards(folder)
    return System(os.path.normpath(folder.name), [folder])


def _points(folder: SweepFolder, all_points: bool) -> list[System]:
    points = [point for point in folder.results().points if point.complete]
    if not points:
        raise UserError(f"No trial in {folder.name} is complete yet.")
    if len(points) > 1 and not all_points:
        say(f"{folder.name} stands for point {points[0].name}, its best on validation.")
    systems = []
    for point in points if all_points else points[:1]:
        runs = list(map(folder.trial, point.complete))
        for run in runs:
            if not (checkpoints.newest(run) or Progress()).choice:
                raise UserError(f"{run.name} is not whole. Copy it from the machine that ended it.")
        warn_if_backwards(runs[0])
        systems.append(System(f"{Path(folder.name)}:{point.name}", runs))
    best, count = systems[0], len(points)
    return [
        best._replace(leads=count) if all_points else best._replace(stands_for=count),
        *systems[1:],
    ]


def _merged(systems: list[System]) -> list[System]:
    groups: dict[object, list[System]] = defaultdict(list)
    for system in systems:
        settings = frozenset((system.settings() | {"train.seed": 0}).items())
        corpus = system.runs[0].read_origin()["corpus"]["train"]
        is_chosen = system.stands_for > 1 or system.leads > 1  # A sweep's best keeps its own row.
        groups[system.name if is_chosen else (settings, corpus)].append(system)
    merged = []
    for group in groups.values():
        runs = [run for system in group for run in system.runs]
        if len({run.read_config().train.seed for run in runs}) == len(runs) == len(group):
            merged.append(group[0]._replace(name=_joint_name(group), runs=runs))
        else:  # With a seed twice, something other than settings tells them apart.
            merged += group
    return merged


def _joint_name(group: list[System]) -> str:
    """As a shell would write them: runs/seed{0,1,2}."""
    start = os.path.commonprefix([system.name for system in group])
    ends = ",".join(system.name.removeprefix(start) for system in group)
    return f"{start}{{{ends}}}" if len(group) > 1 else start
