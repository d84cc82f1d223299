"""`tx.export`: checks that the format can hold the model, and writes it to a new folder."""

import operator
import os

from tx.config import SETTINGS, Config
from tx.config.combinations import variants
from tx.config.directions import Direction, choose, choose_freely, in_common
from tx.config.setting import shown
from tx.errors import UserError
from tx.interop.ctranslate2 import write_ctranslate2
from tx.interop.transformers_export import ARCHITECTURES, write_transformers
from tx.runtime.devices import local_devices
from tx.runtime.extras import require
from tx.runtime.messages import say
from tx.storage.outputs import new_folder
from tx.storage.workdir import Workdir
from tx.translation.loading import read_model

# For each format, the layouts that it may choose from, as the settings' declarations name them.
_LAYOUTS = {
    "ctranslate2": ["ctranslate2"],
    "transformers": list(ARCHITECTURES),
    "marian": ["marian"],
}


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
        format: "ctranslate2", which needs the extra of that name, or "transformers", which needs
            the extra `pretrained` and takes whichever of that library's families can hold the
            model. "marian" is the same, but takes only `MarianMTModel`.
        output: The folder to write. It must be new or empty, and appears only when it is whole.
        checkpoint: Which weights to take, as in `tx.load`. By default, those that the workdir
            translates with.
        source: With `target`, the direction to export, for a model that has several. NLLB and
            M2M-100 keep all of theirs, and in transformers take this one by default.
        target: See `source`.

    Raises:
        UserError: The format cannot hold this model. The message names the settings in the way.

    Example:
        >>> tx.export("runs/demo", "ctranslate2", "demo-ct2")
    """
    if (kind := format.lower()) not in _LAYOUTS:
        raise UserError(f"`format` must be {' or '.join(_LAYOUTS)}, not {format!r}.")
    require("ctranslate2" if kind == "ctranslate2" else "pretrained", f"`format`={format}")
    run = Workdir(workdir)
    layout = _layout(run.read_config(), kind)
    direction = _direction(run, Direction(source, target))
    with new_folder("output", output) as folder:
        local_devices()  # JAX must start with the devices that later calls expect.
        config, vocabulary, params = read_model(run, checkpoint)
        config = config.override({"data": direction._asdict()})
        vocabulary = vocabulary.marking(direction.target, source=direction.source)
        if layout in ARCHITECTURES:
            write_transformers(layout, config, vocabulary, params, folder)
            say(f"transformers loads it as a {ARCHITECTURES[layout].class_name}.")
        else:
            write_ctranslate2(config, vocabulary, params, folder)


def _layout(config: Config, format: str) -> str:
    """The one of this format's that holds the model."""
    nearest = min(_LAYOUTS[format], key=lambda layout: len(_misfits(config, layout)))
    if not (misfits := _misfits(config, nearest)):
        return nearest
    fits = (name for name, own in _LAYOUTS.items() if not all(_misfits(config, x) for x in own))
    advice = " or ".join(f"`format`={name}" for name in fits)
    raise UserError(
        f"`format`={format} cannot hold this run's {', '.join(misfits)}"
        + f", even as {nearest}" * (len(_LAYOUTS[format]) > 1)
        + (
            f". Take {advice}."
            if advice
            else ". docs/pretrained.md lists the settings that export."
        )
    )


def _direction(run: Workdir, asked: Direction) -> Direction:
    """The export of NLLB or M2M-100 keeps every direction, so it needs none."""
    directions, vocabulary = run.read_directions(), run.read_vocabulary()
    if not vocabulary.is_many_to_many:
        return choose(directions, asked)
    chosen = choose_freely(directions, asked) if any(asked) else in_common(directions)
    vocabulary.direction_tokens(*chosen)  # A language that it lacks is refused now.
    return chosen


def _misfits(config: Config, layout: str) -> list[str]:
    """A layout holds a variant only if the setting's declaration says so."""
    model = config.model
    # These say in other words what leaving them unset says.
    usual = {"model.kv_heads": model.heads, "model.d_k": model.d_model / model.heads}
    misfits = {
        name: value
        for name, value in variants(config).items()
        if value != usual.get(name) and value not in SETTINGS[name].exports.get(layout, ())
    }
    for name, needed in ARCHITECTURES[layout].needs.items() if layout in ARCHITECTURES else ():
        if (value := operator.attrgetter(name)(config)) != needed:
            misfits[name] = value
    return [f"`{name}`={shown(value)}" for name, value in misfits.items()]
