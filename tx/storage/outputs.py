"""The files and folders that a user asks for: they appear whole, and never on a run's own."""

import contextlib
import errno
import fnmatch
import json
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from tx.errors import UserError
from tx.runtime.signals import before_dying
from tx.storage.checksums import checksum
from tx.storage.files import DAMAGED, local_path

Name = str | os.PathLike[str]

# Patterns for paths from the folder of a run, and from that of a sweep.
_RUN_FILES = (
    *("config.json", "tx-run.*", "metrics.jsonl", "metrics.checksums", "training_sources.bin"),
    *("sentencepiece.model", "vocabulary.json", "source.spm", "target.spm"),
    *("valid.jsonl", "test.jsonl", "frozen.npz", "tensorboard", "tensorboard/events.*"),
    *("checkpoints", "checkpoints/*", DAMAGED, f"{DAMAGED}/*"),
)
_SWEEP_FILES = (
    *("sweep.json", "sweep.journal", "sweep.locks", "sweep.locks/*", "results.csv", "trials"),
    *("sweep.backup.json", DAMAGED, f"{DAMAGED}/*"),
)
_SCRATCH = ".tx-partial-"
_MOVES = "moves.json"  # In a scratch folder: the names that are being moved out of it.
_MOST_LINKS = 40


def output_path(keyword: str, name: Name) -> Path:
    """The path given as the argument `keyword`, unless it is a URL or is a run's or a sweep's."""
    path = local_path(name)
    for place in _link_chain(path):
        if owner := _owner(place):
            raise UserError(
                f"`{keyword}`={name} would land on {place}, which belongs to the {owner}. "
                "Give another name."
            )
    return path


def check_writable(keyword: str, name: Name) -> None:
    """For a folder that may not exist yet."""
    nearest = _nearest(local_path(name).resolve())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise UserError(f"Cannot write in {nearest}. Give `{keyword}` a place somewhere else.")


@contextlib.contextmanager
def new_file(keyword: str, name: Name) -> Iterator[BinaryIO]:
    """A file to fill, which then replaces the one of this name. A pipe or device streams."""
    path = output_path(keyword, name)
    with contextlib.ExitStack() as stack:
        with _writing(keyword, name):
            stream = _open_stream(path)
            # A file without a name leaves nothing behind, however the process ends.
            file = stack.enter_context(stream or _nameless_file(path.resolve()))
        yield file
        if not stream:
            with _writing(keyword, name):
                _replace(path.resolve(), file)


@contextlib.contextmanager
def new_folder(keyword: str, name: Name) -> Iterator[Path]:
    """A folder to fill, which then appears under this name, whole or not at all."""
    folder = output_path(keyword, name).resolve()
    for moves in folder.glob(f"{_SCRATCH}*/{_MOVES}"):
        _undo_moves(moves.parent)
    _check_unused(keyword, name, folder)
    check_writable(keyword, name)
    with scratch_folder(_nearest(folder), str(folder)) as scratch:
        (partial := scratch / "model").mkdir()
        (witness := scratch / "begun").touch()
        yield partial
        if not witness.exists():
            raise UserError(f"Another process is writing `{keyword}`={name}. Give another name.")
        _check_unused(keyword, name, folder)
        if folder.exists():  # It may be a mount point, or the current directory: it must stay.
            _move_entries(scratch, folder)
        else:
            folder.parent.mkdir(parents=True, exist_ok=True)
            partial.replace(folder)


@contextlib.contextmanager
def scratch_folder(parent: Path, purpose: str) -> Iterator[Path]:
    """A hidden folder for a while. One that SIGKILL leaves goes with the next of its purpose."""
    prefix = f"{_SCRATCH}{checksum(os.fsencode(purpose))}-"
    for leftover in parent.glob(f"{prefix}*"):
        shutil.rmtree(leftover, ignore_errors=True)
    scratch = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))

    def remove() -> None:
        _undo_moves(scratch)
        shutil.rmtree(scratch, ignore_errors=True)

    with before_dying(remove):
        try:
            yield scratch
        finally:
            remove()


def entry_names(folder: Path) -> list[str]:
    """What a folder holds, apart from scratch folders."""
    return sorted(entry.name for entry in folder.iterdir() if not entry.name.startswith(_SCRATCH))


def _link_chain(path: Path) -> Iterator[Path]:
    """The path, and each that it links to in turn, with no link among their parents."""
    for _ in range(_MOST_LINKS):
        path = Path(os.path.normpath(Path(os.path.realpath(path.parent), path.name)))
        yield path
        if not path.is_symlink():
            return
        path = path.parent / path.readlink()
    raise UserError(f"{path} is one of a loop of links. Give another name.")


def _owner(path: Path) -> str | None:
    """The run or sweep that keeps a file here, or may yet."""
    for folder in path.parents:
        # Some file systems do not tell upper case from lower.
        inner = path.relative_to(folder).as_posix().lower().removesuffix(".partial")
        for kind, patterns, is_here in (
            ("run", _RUN_FILES, _is_run),
            ("sweep", _SWEEP_FILES, _is_sweep),
        ):
            if any(fnmatch.fnmatchcase(inner, each) for each in patterns) and is_here(folder):
                return f"{kind} in {folder}"
    return None


def _is_run(folder: Path) -> bool:
    return (folder / "tx-run.json").exists() or (folder / "tx-run.lock").exists()


def _is_sweep(folder: Path) -> bool:
    has_trials = (folder / "sweep.json").exists() and (folder / "trials").exists()
    return has_trials or any((folder / x).exists() for x in ("sweep.backup.json", "sweep.journal"))


def _nearest(path: Path) -> Path:
    return next(place for place in (path, *path.parents) if place.exists())


@contextlib.contextmanager
def _writing(keyword: str, name: Name) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"Cannot write `{keyword}`={name}: {error.strerror}.") from None


def _open_stream(path: Path) -> BinaryIO | None:
    """None for an ordinary file. /dev/stdout is a stream even if the shell has made it a file."""
    for place in _link_chain(path):
        if place.parent == Path("/dev/fd").resolve() and place.name.isdecimal():
            return os.fdopen(os.dup(int(place.name)), "wb")
    return path.open("wb") if path.exists() and not path.is_file() else None


def _nameless_file(target: Path) -> BinaryIO:
    if target.exists():
        os.close(os.open(target, os.O_WRONLY))  # A file that is read-only is not to be replaced.
        if not os.access(target.parent, os.W_OK):
            return tempfile.TemporaryFile()
    return tempfile.TemporaryFile(dir=target.parent)


def _replace(target: Path, content: BinaryIO) -> None:
    try:
        with scratch_folder(target.parent, target.name) as scratch:
            _copy(content, partial := scratch / "file")
            if target.exists():
                _take_on_permissions(partial, target.stat())
            partial.replace(target)
    except OSError as error:
        if error.errno not in (errno.EBUSY, errno.EACCES, errno.EPERM, errno.EROFS):
            raise
        _copy(content, target)  # It is a mount point, or its folder is not ours to change.


def _copy(content: BinaryIO, path: Path) -> None:
    content.seek(0)
    with path.open("wb") as file:
        shutil.copyfileobj(content, file)
        file.flush()
        os.fsync(file.fileno())


def _take_on_permissions(path: Path, old: os.stat_result) -> None:
    """As far as this user and this file system allow."""
    for owner in (-1, old.st_uid) if hasattr(os, "chown") else ():
        with contextlib.suppress(OSError):
            os.chown(path, owner, old.st_gid)
    with contextlib.suppress(OSError):
        path.chmod(stat.S_IMODE(old.st_mode))


def _check_unused(keyword: str, name: Name, folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or entry_names(folder)):
        raise UserError(f"`{keyword}`={name} is in use. Give a new or empty folder.")


def _move_entries(scratch: Path, folder: Path) -> None:
    """With `config.json` last, since that tells readers that a model is there."""
    names = sorted(entry_names(scratch / "model"), key=lambda name: name == "config.json")
    (scratch / "list").write_text(json.dumps(names))
    if scratch.parent == folder:
        (scratch / "list").replace(scratch / _MOVES)
    for name in names:
        (scratch / "model" / name).replace(folder / name)
    (scratch / _MOVES).unlink(missing_ok=True)


def _undo_moves(scratch: Path) -> None:
    """Takes back what `_move_entries` had moved when it was stopped, so that a retry finds room."""
    if (scratch / _MOVES).exists():
        for name in json.loads((scratch / _MOVES).read_bytes()):
            if (scratch.parent / name).exists() and not (scratch / "model" / name).exists():
                (scratch.parent / name).replace(scratch / "model" / name)
        (scratch / _MOVES).unlink()
