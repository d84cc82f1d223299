"""A run's checkpoints: which to resume from, which to load, and which to keep.

Arrays are compared with their checksums once, as they are chosen for reading: by `resumable`,
`select` and `lost_steps`. Everything else looks only at sizes. What is damaged is never deleted.
"""

import contextlib
import shutil
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import numpy as np

from tx.errors import UserError, WorkdirError
from tx.nn.types import Params
from tx.runtime.memory import aligned, check_host_holds, size_in_bytes
from tx.runtime.messages import silenced, warn
from tx.storage.checkpoint_folder import EVERYTHING, TRAINING, WEIGHTS, CheckpointFolder, Damage
from tx.storage.files import keep_copy, reading, set_aside
from tx.storage.frozen_file import read_frozen, write_frozen
from tx.storage.orbax_arrays import read_arrays, write_arrays
from tx.storage.progress import Progress
from tx.storage.workdir import Workdir


def save(workdir: Workdir, progress: Progress, weights: Params, training: Any) -> None:
    """Writes a checkpoint of NumPy arrays, which are tied to no device."""
    folder = _folder(workdir, progress.step)
    if folder.path.exists():
        discard(workdir, progress.step)
    try:
        folder.begin()
        for item, tree in (WEIGHTS, weights), (TRAINING, training):
            if jax.tree.leaves(tree):  # An imported model has only weights.
                write_arrays(folder.path / item, tree)
        folder.commit(progress)
    except (OSError, ValueError) as error:
        free = shutil.disk_usage(workdir.path).free
        with contextlib.suppress(OSError, WorkdirError):
            if folder.is_unfinished():
                folder.remove()
        raise _cannot_write(folder.path, free, error) from None


def save_frozen(workdir: Workdir, frozen: Params) -> None:
    """Writes the weights that the run's checkpoints leave out, if there are any."""
    try:
        if frozen:
            workdir.write_frozen(lambda path: write_frozen(path, frozen))
    except OSError as error:
        place = f"the frozen weights in {workdir.path}"
        raise _cannot_write(place, shutil.disk_usage(workdir.path).free, error) from None


def _cannot_write(place: object, free: int, error: Exception) -> WorkdirError:
    cause = getattr(error, "strerror", None) or str(error)[:200]
    return WorkdirError(
        f"Cannot write {place}, with {free / 1e6:,.0f} MB free on its disk: {cause}\n"
        "Earlier checkpoints are unharmed. Make room, and try again."
    )


def amend(workdir: Workdir, progress: Progress) -> None:
    """Replaces the progress of a checkpoint that has been saved."""
    _folder(workdir, progress.step).amend(progress)


def prune(workdir: Workdir, latest: Progress) -> None:
    """Keeps what the newest checkpoint needs, and what the one before needs to stand in for it."""
    try:
        found = survey(workdir, EVERYTHING)
        earlier = (progress for step, progress in _whole(found).items() if step < latest.step)
        needed = latest.needed_steps | next(earlier, latest).needed_steps
        for step in set(workdir.checkpoint_steps()) - needed:
            folder = _folder(workdir, step)
            item = EVERYTHING if (folder.path / TRAINING).exists() else WEIGHTS  # It may go.
            if isinstance(damage := folder.inspect(item), Progress) or folder.is_unfinished():
                folder.remove()
            else:
                warn(f"Checkpoint {step} is damaged: {damage}.")
                discard(workdir, step)
    except (OSError, WorkdirError) as error:
        warn(f"Old checkpoints stay for now. {error}")


def go_back_to(workdir: Workdir, start: Progress) -> None:
    """Clears the way for a run that resumes from what `resumable` gave."""
    later = [step for step in workdir.checkpoint_steps() if step > start.step]
    with silenced():  # A validation shows that there was a checkpoint, even if it has gone.
        validated = {int(line["step"]) for line in workdir.read_metrics() if "valid_loss" in line}
    has_gone = max(validated, default=0) > max([start.step, *later])
    is_saved = not all(_folder(workdir, step).is_unfinished() for step in later)
    if has_gone:
        warn(f"The log goes beyond the checkpoints that are left. Going back to step {start.step}.")
    if has_gone or (is_saved and workdir.metrics.exists()):
        keep_copy(workdir.metrics)  # Its later lines belong with those checkpoints.
    stored = _folder(workdir, start.step).inspect(WEIGHTS)
    lost = stored.needed_steps - start.needed_steps if isinstance(stored, Progress) else set()
    for step in *later, *lost:
        discard(workdir, step)


def discard(workdir: Workdir, step: int) -> None:
    """Sets a checkpoint aside. It deletes only one that was never finished."""
    folder = _folder(workdir, step)
    if not folder.is_unfinished():
        set_aside(folder.path, workdir.path)
    elif folder.path.exists():
        folder.remove()


def survey(workdir: Workdir, item: str = WEIGHTS) -> dict[int, Progress | Damage]:
    """How each finished checkpoint looks by its files' sizes, newest first."""
    folders = {step: _folder(workdir, step) for step in workdir.checkpoint_steps()}
    return {step: each.inspect(item) for step, each in folders.items() if not each.is_unfinished()}


def newest(workdir: Workdir) -> Progress | None:
    """The progress of the newest checkpoint whose weights look whole. None before the first."""
    found = survey(workdir)
    if found and not _whole(found):
        raise _no_weights(workdir, found[max(found)])
    return next(iter(_whole(found).values()), None)


def resumable(workdir: Workdir) -> Progress:
    """The progress of the newest checkpoint that a run can go on from, or that of a new run."""
    steps, progress, damaged = list(survey(workdir)), Progress(), {}
    for step in steps:
        if isinstance(found := _folder(workdir, step).verify(EVERYTHING), Progress):
            progress = found
            break
        damaged[step] = found
    # This is how a kill left a first checkpoint of format 1, which had no marker.
    may_be_unfinished = len(steps) == 1 and not _folder(workdir, steps[0]).has_record()
    if damaged and not progress.step and not may_be_unfinished:
        raise UserError(
            f"No checkpoint in {workdir.name} has all that training needs: {damaged[steps[0]]}.\n"
            "Nothing has been changed. Restore that file from a copy, or give a new `workdir`."
        )
    for step, damage in damaged.items():
        warn(
            f"Checkpoint {step} is incomplete or damaged: {damage}. "
            f"Going back to step {progress.step}."
        )
    return progress.without(lost_steps(workdir, progress.needed_steps - {progress.step}))


def lost_steps(workdir: Workdir, steps: Iterable[int]) -> set[int]:
    """Those of the steps whose weights are not intact, with a warning for each."""
    lost = set()
    for step in sorted(steps):
        if isinstance(damage := _folder(workdir, step).verify(WEIGHTS), Damage):
            warn(f"Checkpoint {step} is missing or damaged, and is left out: {damage}.")
            lost.add(step)
    return lost


def select(workdir: Workdir, checkpoint: str | int | None) -> Sequence[int]:
    """The steps whose mean weights `checkpoint` asks for. Their weights are intact."""
    found = survey(workdir)
    if not found:
        raise UserError(f"`workdir`={workdir.name} has no checkpoint yet. Train it further.")
    if not (whole := _whole(found)):
        raise _no_weights(workdir, found[max(found)])
    progress = whole[max(whole)]
    name = str(checkpoint if checkpoint is not None else progress.choice or "best").lower()
    if name in map(str, found):
        if isinstance(damage := _folder(workdir, int(name)).verify(WEIGHTS), Damage):
            raise UserError(f"`checkpoint`={name} is damaged: {damage}. Give another.")
        return [int(name)]
    steps = {
        "best": [progress.best.step if progress.best else progress.step],
        "last": [progress.step],
        "average": list(progress.averaged_steps) or [progress.step],
    }.get(name)
    if steps is None:
        raise UserError(
            f"`checkpoint`={name} is not there. Give best, last, average or a step that is kept: "
            f"{', '.join(map(str, sorted(whole)))}."
        )
    if (last := max(found)) != progress.step:
        warn(f"Checkpoint {last} is incomplete or damaged, and is left out: {found[last]}.")
    lost = lost_steps(workdir, steps)
    stand_ins = ([s] for s in whole if s not in lost and not lost_steps(workdir, [s]))
    if not (kept := [step for step in steps if step not in lost] or next(stand_ins, [])):
        raise _no_weights(workdir, _folder(workdir, steps[-1]).verify(WEIGHTS))
    if lost:
        warn(f"A checkpoint for {name!r} is missing or damaged. Using the steps {kept}.")
    return kept


def load_weights(
    workdir: Workdir, steps: Sequence[int], shapes: Params, is_part: bool = False
) -> Params:
    """The mean of these checkpoints' weights, read one at a time. See `load` for `is_part`."""
    check_host_holds(size_in_bytes(shapes), f"Loading {workdir.name}")
    total = load(workdir, steps[0], WEIGHTS, shapes, is_part)
    if len(steps) == 1:
        return total
    for step in steps[1:]:
        total = jax.tree.map(np.add, total, load(workdir, step, WEIGHTS, shapes, is_part))
    return jax.tree.map(lambda x: x / np.float32(len(steps)), total)


def load_frozen(workdir: Workdir, step: int, shapes: Params) -> Params:
    """The frozen weights that go with a checkpoint, read-only."""
    if not workdir.has_frozen():  # An earlier release kept them in each checkpoint.
        return jax.tree.map(aligned, load(workdir, step, WEIGHTS, shapes, is_part=True))
    with reading(path := workdir.intact_frozen()):
        try:
            return read_frozen(path, shapes)
        except ValueError:
            raise UserError(
                f"config.json or a plug-in has changed, and no longer fits {path}. Undo the change."
            ) from None


def load(workdir: Workdir, step: int, item: str, shapes: Any, is_part: bool = False) -> Any:
    """One item of a checkpoint that has been verified, as arrays in the structure of `shapes`.

    If that `is_part`, the item may hold others too.
    """
    with reading(path := workdir.checkpoint(step) / item):
        try:
            return read_arrays(path, shapes, is_part)
        except (ValueError, KeyError, FileNotFoundError):
            raise UserError(
                f"{path} is damaged, or config.json or a plug-in has changed and no longer fits "
                "it. Undo the change, or move that checkpoint elsewhere to use the one before."
            ) from None


def _folder(workdir: Workdir, step: int) -> CheckpointFolder:
    return CheckpointFolder(workdir.checkpoint(step))


def _whole(found: dict[int, Progress | Damage]) -> dict[int, Progress]:
    return {step: each for step, each in found.items() if isinstance(each, Progress)}


def _no_weights(workdir: Workdir, damage: object) -> UserError:
    return UserError(
        f"Every checkpoint in {workdir.name} is damaged: {damage}. Restore that file from a copy."
    )
