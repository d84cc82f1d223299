"""From the paths that a user names to systems, each with a run or a file for every seed."""

import math
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tx.config import known_settings
from tx.errors import UserError
from tx.runtime.messages import say, warn
from tx.storage import checkpoints
from tx.storage.files import local_path
from tx.storage.progress import Progress
from tx.storage.workdir import Workdir
from tx.sweeps.folder import SweepFolder
from tx.translation.line_files import separate_files
from tx.translation.scored_pairs import Name, Names, as_names
from tx.translation.training_sources import warn_if_backwards

Operands = Names | Iterable[Name] | Mapping[str, Names]


class System(NamedTuple):
    name: str
    runs: list[Workdir]
    stands_for: int = 1  # A sweep's winner: the number of points that it was chosen from.
    leads: int = 1  # The same, where the other points follow as systems of their own.
    files: Sequence[list[str]] = ()  # In place of runs: for each seed, its translations.
    is_named: bool = False  # By the user.

    def settings(self) -> dict[str, Any]:
        return dict.fromkeys(known_settings()) | (self.runs[0].read_settings() if self.runs else {})


def find_systems(operands: Operands, all_points: bool) -> list[System]:
    """A sweep stands for its winner, or for all its points. Runs that share settings are seeds."""
    found: list[System] = []
    for name, path in (named := list(_named(operands))):
        if (folder := SweepFolder(path)).holds_sweep():
            systems = _points(folder, all_points or len(named) == 1)
        else:
            systems = [_files(path) or _run(Workdir(path))]
        for system in systems:
            point = f":{system.name.rpartition(':')[2]}" * (len(systems) > 1)
            found.append(system._replace(name=name + point, is_named=True) if name else system)
    merged = _merged(found)
    if len(merged) < 2 and (len(found) < 2 or found[0].is_named):
        raise UserError("A comparison takes two runs or more, or a sweep with two points or more.")
    return merged if len(merged) > 1 else found


def _named(operands: Operands) -> Iterator[tuple[str, str]]:
    """Each path, after its name or "". A path that exists has no name, though it hold an =."""
    if isinstance(operands, Mapping):
        yield from ((str(name), p) for name, own in operands.items() for p in as_names(own))
        return
    for text in as_names(
        operands if isinstance(operands, str | os.PathLike) else list(operands or ())
    ):
        cuts = [(text[:i], text[i + 1 :]) for i, sign in enumerate(text) if sign == "=" and i]
        ways = [("", text), *cuts]
        name, path = next((way for way in ways if _exists(way[1])), ways[bool(cuts)])
        yield name.strip(), path


def _exists(path: str) -> bool:
    return any(local_path(name).exists() for name in (path, path.partition(",")[0]))


def _files(path: str) -> System | None:
    """A file of translations, or one for each set with commas between them."""
    names = separate_files([path])
    if not _exists(path) or local_path(names[0]).is_dir():
        return None
    return System(os.path.normpath(path), [], files=[names])


def possible_comparisons(systems: list[System]) -> int:
    """How many pairs could have been tested, had validation ranked the sweeps' points otherwise."""
    first, *others = systems
    outside = sum(system.stands_for for system in others) - (first.leads - 1)
    return math.comb(first.leads, 2) + first.leads * first.stands_for * outside


def _run(folder: Workdir) -> System:
    if not folder.holds_run():
        raise UserError(f"{folder.name} holds no run and no sweep, and is no file of translations.")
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
    for place, system in enumerate(systems):
        if system.is_named or not system.runs:
            groups[("named", system.name) if system.is_named else place].append(system)
        else:
            is_chosen = system.stands_for > 1 or system.leads > 1  # It keeps its own row.
            groups[system.name if is_chosen else _recipe(system)].append(system)
    merged = []
    for group in groups.values():
        runs = [run for system in group for run in system.runs]
        if group[0].is_named or not runs:
            merged.append(_as_seeds(group))
        elif len({run.read_config().train.seed for run in runs}) == len(runs) == len(group):
            merged.append(group[0]._replace(name=_joint_name(group), runs=runs))
        else:  # With a seed twice, something other than settings tells them apart.
            merged += group
    return merged


def _recipe(system: System) -> object:
    """Equal for the seeds of one system."""
    settings = frozenset((system.settings() | {"train.seed": 0}).items())
    return settings, system.runs[0].read_origin()["corpus"]["train"]


def _as_seeds(group: list[System]) -> System:
    """What the user has given one name. Each seed may have synthetic data of its own."""
    runs, files = [r for s in group for r in s.runs], [f for s in group for f in s.files]
    paths = [run.path.resolve() for run in runs] + [Path(own[0]).resolve() for own in files]
    if (runs and files) or len(set(paths)) < len(paths):
        raise UserError(
            f"The paths named {group[0].name} are its seeds, so they must be different runs or "
            "different files. Give each system a name of its own."
        )
    settings = [system.settings() for system in group]
    if unlike := [
        n for n in settings[0] if len({own[n] for own in settings}) > 1 and n != "train.seed"
    ]:
        warn(f"The runs named {group[0].name} count as seeds, but differ in {', '.join(unlike)}.")
    return group[0]._replace(runs=runs, files=files, stands_for=max(s.stands_for for s in group))


def _joint_name(group: list[System]) -> str:
    """As a shell would write them: runs/seed{0,1,2}."""
    start = os.path.commonprefix([system.name for system in group])
    ends = ",".join(system.name.removeprefix(start) for system in group)
    return f"{start}{{{ends}}}" if len(group) > 1 else start
