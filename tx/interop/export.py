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
from tx.runtime.extras import require
from tx.storage.outputs import new_folder
from tx.storage.workdir import Workdir
from tx.translation.loading import read_model

_FORMATS: dict[str, Any] = {
    "ctranslate2": (ctranslate2.write_ctranslate2, {}),
    "marian": (marian_export.write_marian, marian_export.HOLDS),
}
_EXTRAS = {"ctranslate2": "ctranslate2", "marian": "pretrained"}


def export(
    workdir: str | os.PathLike[str],
    format: str,
    output: str | os.PathLike[str],
    *,
    checkpoint: str | int | None = None,
) -> None:
    """Writes a workdir's model to a new folder, in a format that another library runs.

    Args:
        workdir: A trained or imported model.
        format: "ctranslate2", which needs the extra of that name, or "marian", which
            transformers loads as a `MarianMTModel` and which needs the extra `pretrained`.
        output: The folder to write. It must be new or empty, and appears only when it is whole.
        checkpoint: Which weights to take, as in `tx.load`. By default, those that the workdir
            translates with.

    Raises:
        UserError: The format cannot hold this model. The message names the settings in the way.

    Example:
        >>> tx.export("runs/demo", "ctranslate2", "demo-ct2")
    """
    if format.lower() not in _FORMATS:
        raise UserError(f"`format` must be {' or '.join(_FORMATS)}, not {format!r}.")
    require(_EXTRAS[format.lower()], f"`format`={format}")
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
