"""`tx.export`: checks the request, and makes the folder appear whole or not at all."""

import os
import tempfile
from pathlib import Path

from tx import parallel
from tx.errors import UserError
from tx.interop.ctranslate2 import write_ctranslate2
from tx.translator import read_model
from tx.workdir import Workdir

_WRITERS = {"ctranslate2": write_ctranslate2}


def export(
    workdir: str | os.PathLike[str],
    format: str,
    output: str | os.PathLike[str],
    *,
    checkpoint: str | int | None = None,
) -> None:
    """Writes a workdir's model to a new folder, for another runtime."""
    if format.lower() not in _WRITERS:
        raise UserError(f"--format must be {' or '.join(_WRITERS)}, not {format!r}.")
    folder = Path(output).expanduser().absolute()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"--output={output} is in use. Give a new or empty folder.")
    parallel.local_devices()  # JAX must start with the devices that later calls expect.
    model = read_model(Workdir(workdir), checkpoint)
    nearest = next(parent for parent in folder.parents if parent.exists())
    with tempfile.TemporaryDirectory(dir=nearest) as scratch:
        (partial := Path(scratch, "model")).mkdir()
        _WRITERS[format.lower()](*model, partial)
        folder.parent.mkdir(parents=True, exist_ok=True)
        partial.replace(folder)
