"""`tx.export`: checks that the format can hold the model, and writes it to a new folder."""

import os
from collections.abc import Mapping
from typing import Any

from tx.config.combinations import VARIANTS
from tx.config.sections import ModelConfig
from tx.config.setting import shown
from tx.errors import UserError
from tx.interop import ctranslate2, marian_export
from tx.runtime.devices import local_devices
from tx.storage.outputs import new_folder
from tx.storage.workdir import Workdir
from tx.translation.loading import read_model

_FORMATS: dict[str, Any] = {
    "ctranslate2": (ctranslate2.write_ctranslate2, {}),
    "marian": (marian_export.write_marian, marian_export.HOLDS),
}


def export(
    workdir: str | os.PathLike[str],
    format: str,
    output: str | os.PathLike[str],
    *,
    checkpoint: str | int | None = None,
) -> None:
    """Writes a workdir's model to a new folder, for another runtime."""
    if format.lower() not in _FORMATS:
        raise UserError(f"`format` must be {' or '.join(_FORMATS)}, not {format!r}.")
    (write, holds), source = _FORMATS[format.lower()], Workdir(workdir)
    if flags := _misfits(source.read_config().model, holds):
        raise UserError(
            f"`format`={format} cannot hold this run's {', '.join(flags)}. "
            "docs/pretrained.md lists the settings that export."
        )
    with new_folder("output", output) as folder:
        local_devices()  # JAX must start with the devices that later calls expect.
        write(*read_model(source, checkpoint), folder)


def _misfits(model: ModelConfig, holds: Mapping[str, tuple]) -> list[str]:
    fitting: dict[str, tuple] = {n: (getattr(ModelConfig, n),) for n in ("arch", *VARIANTS)}
    fitting["kv_heads"] = None, model.heads
    fitting["d_k"] = None, model.d_model / model.heads
    values = vars(model)
    misfits = (name for name, fits in {**fitting, **holds}.items() if values[name] not in fits)
    return [f"`model.{name}`={shown(values[name])}" for name in misfits]
