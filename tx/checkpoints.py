"""Orbax checkpoints that are known to be whole, and the choice among them.

`checkpoints/STEP/` holds `weights/` for inference, `training/` for resuming, and `progress.json`.
That file is written last and lists the others with their sizes: with it, a checkpoint exists.
"""

import dataclasses
import json
import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from tx import parallel
from tx.errors import UserError, WorkdirError
from tx.files import write_json
from tx.messages import warn
from tx.nn.types import Params
from tx.orbax_noise import quiet_orbax
from tx.progress import Progress, Validation
from tx.workdir import Workdir

WEIGHTS, TRAINING = "weights", "training"
_PROGRESS = "progress.json"


def save(workdir: Workdir, progress: Progress, weights: Params, training: Any) -> None:
    """Writes a checkpoint of NumPy arrays, which are tied to no device."""
    folder = workdir.checkpoint(progress.step)
    try:
        with quiet_orbax():
            for item, tree in (WEIGHTS, weights), (TRAINING, training):
                if tree is not None:  # An imported model has only weights.
                    _checkpointer().save(folder / item, _by_name(tree))
        paths = sorted(path for path in folder.rglob("*") if path.is_file())
        sizes = {path.relative_to(folder).as_posix(): path.stat().st_size for path in paths}
        write_json(folder / _PROGRESS, {"progress": dataclasses.asdict(progress), "files": sizes})
    except (OSError, ValueError) as error:  # TensorStore reports a failed write as a ValueError.
        free = shutil.disk_usage(workdir.path).free
        shutil.rmtree(folder, ignore_errors=True)
        code = re.search(r"os_error_code='(\d+)'", str(error))
        cause = os.strerror(int(code[1])) if code else getattr(error, "strerror", str(error)[:200])
        raise WorkdirError(
            f"Cannot write {folder}, with {free / 1e6:,.0f} MB free on its disk: {cause}\n"
            "Earlier checkpoints are unharmed. Make room, and run the same command to go on."
        ) from None


def amend(workdir: Workdir, progress: Progress) -> None:
    """Replaces the progress of a checkpoint that has been saved."""
    path = workdir.checkpoint(progress.step) / _PROGRESS
    write_json(path, json.loads(path.read_bytes()) | {"progress": dataclasses.asdict(progress)})


def prune(workdir: Workdir, latest: Progress) -> None:
    """Keeps what the newest checkpoint needs, and what the one before needs to stand in for it."""
    earlier = (_read_progress(workdir, s) for s in workdir.checkpoint_steps() if s < latest.step)
    fallback = next(filter(None, earlier), latest)
    for step in set(workdir.checkpoint_steps()) - latest.needed_steps - fallback.needed_steps:
        remove(workdir, step)


def remove(workdir: Workdir, step: int) -> None:
    (workdir.checkpoint(step) / _PROGRESS).unlink(missing_ok=True)
    shutil.rmtree(workdir.checkpoint(step))


def newest(workdir: Workdir) -> Progress | None:
    """The progress of the newest checkpoint whose weights are whole."""
    return next(filter(None, _by_step(workdir, WEIGHTS).values()), None)


def resumable(workdir: Workdir) -> Progress:
    """The progress of the newest checkpoint that a run can go on from, or that of a new run."""
    whole = {step: progress for step, progress in _by_step(workdir, WEIGHTS).items() if progress}
    found = _by_step(workdir)
    progress = next(filter(None, found.values()), Progress())
    if not progress.step and (len(whole) > 1 or any(p.choice for p in whole.values())):
        raise UserError(
            f"No checkpoint in {workdir.name} has all that training needs, though it can translate."
            f"\nRestore {workdir.checkpoint(max(whole))} from a copy, or give a new --workdir."
        )
    for step in found:
        if step > progress.step:
            warn(f"Checkpoint {step} is incomplete or damaged. Going back to step {progress.step}.")
    lost = progress.needed_steps - whole.keys() - {0}
    for step in sorted(lost):
        warn(f"Checkpoint {step} is missing or damaged, and is left out of the final choice.")
    return progress.without(lost)


def select(workdir: Workdir, checkpoint: str | int | None) -> Sequence[int]:
    """The steps whose mean weights `--checkpoint` asks for."""
    found = _by_step(workdir, WEIGHTS)
    whole = {step: progress for step, progress in found.items() if progress}
    if not whole:
        raise UserError(f"--workdir={workdir.name} has no checkpoint yet. Train it further.")
    progress = whole[max(whole)]
    if max(found) != progress.step:
        warn(f"Checkpoint {max(found)} is incomplete or damaged, and is left out.")
    name = str(checkpoint if checkpoint is not None else progress.choice or "best").lower()
    named = {
        "best": [progress.best.step if progress.best else progress.step],
        "last": [progress.step],
        "average": progress.averaged_steps or [progress.step],
    }
    steps = (named | {str(step): [step] for step in whole}).get(name)
    if steps is None:
        raise UserError(
            f"--checkpoint={name} is not there. Give best, last, average or a step that is kept: "
            f"{', '.join(map(str, sorted(whole)))}."
        )
    kept = [step for step in steps if step in whole] or [progress.step]
    if kept != list(steps):
        warn(f"A checkpoint for {name!r} is missing or damaged. Using the steps {kept}.")
    return kept


def load_weights(workdir: Workdir, steps: Sequence[int], shapes: Params) -> Params:
    """The mean of these checkpoints' weights, read one at a time."""
    total = load(workdir, steps[0], WEIGHTS, shapes)
    for step in steps[1:]:
        total = jax.tree.map(np.add, total, load(workdir, step, WEIGHTS, shapes))
    return jax.tree.map(lambda x: x / np.float32(len(steps)), total)


def load(workdir: Workdir, step: int, item: str, shapes: Any) -> Any:
    """One item of a checkpoint, as NumPy arrays in the structure of `shapes`."""
    path, wanted = workdir.checkpoint(step) / item, _by_name(shapes)
    as_numpy = dict.fromkeys(wanted, ocp.RestoreArgs(restore_type=np.ndarray))
    try:
        with quiet_orbax():
            arrays = _checkpointer().restore(path, ocp.args.PyTreeRestore(wanted, as_numpy))
    except (OSError, ValueError):
        arrays = {}
    if any(name not in arrays or np.shape(arrays[name]) != x.shape for name, x in wanted.items()):
        raise UserError(
            f"{path} is damaged, or config.json was changed and no longer fits it. "
            "Undo the change, or remove that checkpoint to go back to the one before."
        )
    leaves = [np.asarray(arrays[name], x.dtype) for name, x in wanted.items()]
    return jax.tree.unflatten(jax.tree.structure(shapes), leaves)


def _by_name(tree: Any) -> dict[str, Any]:
    """The leaves under flat names, so that a checkpoint does not depend on the tree's classes."""
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="."): x for path, x in leaves}


def _checkpointer() -> ocp.Checkpointer:
    host = parallel.host_index()  # Each host holds whole arrays, and waits for no other.
    alone = ocp.options.MultiprocessingOptions(primary_host=host, active_processes={host})
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


def _by_step(workdir: Workdir, item: str = "") -> dict[int, Progress | None]:
    """Newest first."""
    return {step: _read_progress(workdir, step, item) for step in workdir.checkpoint_steps()}


def _read_progress(workdir: Workdir, step: int, item: str = "") -> Progress | None:
    """A checkpoint's progress, or None if a file of `item` is missing or has another size."""
    folder: Path = workdir.checkpoint(step)
    try:
        stored = json.loads((folder / _PROGRESS).read_bytes())
        sizes = {name: size for name, size in stored["files"].items() if name.startswith(item)}
        if any((folder / name).stat().st_size != size for name, size in sizes.items()):
            return None
    except (FileNotFoundError, ValueError):  # Other errors may pass, and must cost no checkpoint.
        return None
    fields = stored["progress"]
    best = fields["best"] and Validation(*fields["best"])
    return Progress(**fields | {"best": best, "averaged_steps": tuple(fields["averaged_steps"])})
