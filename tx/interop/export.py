"""`tx.export`: checks that the format can hold the model, and writes it to a new folder."""

import os

from tx.config import SETTINGS, Config
from tx.config.combinations import variants
from tx.config.directions import Direction, choose
from tx.config.setting import shown
from tx.errors import UserError
from tx.interop import ctranslate2, marian_export
from tx.runtime.devices import local_devices
from tx.runtime.extras import require
from tx.storage.outputs import new_folder
from tx.storage.workdir import Workdir
from tx.translation.loading import read_model

_WRITERS = {"ctranslate2": ctranslate2.write_ctranslate2, "marian": marian_export.write_marian}
_EXTRAS = {"ctranslate2": "ctranslate2", "marian": "pretrained"}


def export(
    workdir: str | os.PathLike[str],
    format: str,
    output: str | os.PathLike[str],
    *,
    checkpoint: str | int | None = None,
    source: str | None = None,
    target: str | None = None,
) -> None:
    """Writes a workdir's model to a new folder, in a format that another library runs.

    Args:
        workdir: A trained or imported model.
        format: "ctranslate2", which needs the extra of that name, or "marian", which
            transformers loads as a `MarianMTModel` and which needs the extra `pretrained`.
        output: The folder to write. It must be new or empty, and appears only when it is whole.
        checkpoint: Which weights to take, as in `tx.load`. By default, those that the workdir
            translates with.
        source: With `target`, the direction to export, for a model that has several.
        target: See `source`.

    Raises:
        UserError: The format cannot hold this model. The message names the settings in the way.

    Example:
        >>> tx.export("runs/demo", "ctranslate2", "demo-ct2")
    """
    if format.lower() not in _WRITERS:
        raise UserError(f"`format` must be {' or '.join(_WRITERS)}, not {format!r}.")
    require(_EXTRAS[format.lower()], f"`format`={format}")
    write, run = _WRITERS[format.lower()], Workdir(workdir)
    if misfits := _misfits(run.read_config(), format.lower()):
        raise UserError(
            f"`format`={format} cannot hold this run's {', '.join(misfits)}. "
            "docs/pretrained.md lists the settings that export."
        )
    direction = choose(run.read_directions(), Direction(source, target))
    with new_folder("output", output) as folder:
        local_devices()  # JAX must start with the devices that later calls expect.
        config, vocabulary, params = read_model(run, checkpoint)
        config = config.override({"data": direction._asdict()})
        write(config, vocabulary.marking(direction.target), params, folder)


def _misfits(config: Config, format: str) -> list[str]:
    """A format holds a variant only if the setting's declaration says so."""
    model = config.model
    # These say in other words what leaving them unset says.
    usual = {"model.kv_heads": model.heads, "model.d_k": model.d_model / model.heads}
    return [
        f"`{name}`={shown(value)}"
        for name, value in variants(config).items()
        if value != usual.get(name) and value not in SETTINGS[name].exports.get(format, ())
    ]
