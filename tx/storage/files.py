"""Writes that a kill cannot spoil, and reads whose failure names the file."""

import contextlib
import itertools
import json
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tx.errors import UserError, WorkdirError
from tx.runtime.messages import warn

DAMAGED = "damaged"  # In the folder of a run or a sweep: what tx has set aside.


def local_path(name: str | os.PathLike[str]) -> Path:
    """The path that the user means. A URL would become a local folder such as `gs:`."""
    # `Path` has already turned the two slashes into one, if the name came through it.
    found = re.match(r"([A-Za-z][A-Za-z0-9+.-]+:)/(/?)", text := os.fspath(name))
    if found and (found[2] or not Path(text).exists()):
        mount = "s3fs" if found[1].lower().startswith("s3") else "gcsfuse"
        raise UserError(
            f"{text} is a URL, and tx needs a path on a file system. Mount a bucket first, as with "
            f"`{mount} BUCKET /mnt/bucket`, and give a path below /mnt/bucket."
        )
    return Path(name).expanduser()


def write_json(path: Path, value: object) -> None:
    write_whole(path, (json.dumps(value, indent=2) + "\n").encode())


def read_json(path: Path) -> Any:
    with reading(path):
        return json.loads(path.read_bytes())


def write_whole(path: Path, content: bytes) -> None:
    """Replaces the file in one move, so that a kill or a full disk leaves the old one whole."""
    if path.exists() and path.read_bytes() == content:
        return
    partial = partial_path(path)
    with partial.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    with contextlib.suppress(OSError):  # There may be no old file, or no permissions on this disk.
        shutil.copymode(path, partial)
    partial.replace(path)


def partial_path(path: Path) -> Path:
    """Where `write_whole` writes first."""
    return path.with_name(f"{path.name}.partial")


def set_aside(path: Path, root: Path) -> None:
    """Moves what tx cannot use out of its way, within the folder of its run or sweep."""
    place = _place_aside(path, root)
    shutil.move(path, place)
    warn(f"{path} is set aside as {place}.")


def keep_copy(path: Path) -> None:
    """Sets aside a copy of a file that is about to lose a part."""
    copies = (path.parent / DAMAGED).glob(f"{path.name}*")
    with reading(path):
        content = path.read_bytes()
    if not any(copy.read_bytes() == content for copy in copies):
        write_whole(place := _place_aside(path, path.parent), content)
        warn(f"{path} is kept as it was in {place}.")


def _place_aside(path: Path, root: Path) -> Path:
    (folder := root / DAMAGED).mkdir(exist_ok=True)
    name = "-".join(path.relative_to(root).parts)
    names = itertools.chain([name], (f"{name}.{number}" for number in itertools.count(2)))
    return next(folder / name for name in names if not os.path.lexists(folder / name))


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """For a file that tx wrote. A failure of the disk may pass, so it is not called damage."""
    try:
        yield
    except UserError:
        raise
    except FileNotFoundError:
        raise UserError(f"Cannot read {path}: it is missing. Restore it from a copy.") from None
    except OSError as error:
        raise WorkdirError(
            f"Cannot read {path}: {error.strerror or error}. "
            "Check its disk and its permissions, and try again."
        ) from None
    except (ValueError, RuntimeError):
        raise UserError(
            f"{path} is damaged, or has changed since tx wrote it. Restore it from a copy."
        ) from None


@contextlib.contextmanager
def parsing(keyword: str, path: Path, kind: str) -> Iterator[None]:
    """For a file of this kind that the user wrote, and gave as the argument `keyword`."""
    try:
        yield
    except OSError as error:
        raise UserError(f"Cannot read `{keyword}`={path}: {error.strerror}.") from None
    except UserError as error:
        raise UserError(f"In `{keyword}`={path}: {error}") from None
    except ValueError as error:
        raise UserError(f"`{keyword}`={path} is not {kind} in UTF-8: {error}.") from None
