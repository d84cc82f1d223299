"""From a workdir, or from several as an ensemble, to a translator."""

import itertools
import os
from collections.abc import Iterable, Sequence

import jax

from tx.config import Config
from tx.config.directions import Direction
from tx.config.languages import same_language
from tx.config.sections import DecodeConfig
from tx.data.vocabulary import Vocabulary
from tx.errors import UserError
from tx.models import build_model, param_shapes
from tx.nn.types import Params
from tx.runtime.devices import local_devices
from tx.storage import checkpoints
from tx.storage.workdir import Workdir
from tx.translation.provenance import of_run, remember
from tx.translation.stored_weights import read_weights
from tx.translation.training_sources import warn_if_backwards
from tx.translation.translator import Translator
from tx.translation.weights import read_only

Workdirs = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


def load(
    workdir: Workdirs, *, checkpoint: str | int | None = None, devices: int | None = None
) -> Translator:
    """Loads a trained model, or several as an ensemble. The workdir is only read.

    Args:
        workdir: The folder of a run, or a list of folders whose models share a vocabulary.
        checkpoint: Which weights: "best", "last", "average" or the number of a step. By default,
            those that the run chose on validation.
        devices: How many of this machine's devices to use. By default, all.

    Returns:
        A `tx.Translator`.

    Example:
        >>> tx.load("runs/demo").translate("I am a student.")
    """
    first, *others = members(workdir)
    return load_with(first.read_config().decode, first, checkpoint, devices, others)


def members(workdir: Workdirs) -> list[Workdir]:
    """The workdirs that a caller names: one, or several that can predict together."""
    paths = [workdir] if isinstance(workdir, str | os.PathLike) else list(workdir)
    if not paths:
        raise UserError("The list of workdirs is empty.")
    folders = list(map(Workdir, paths))
    first = folders[0]
    for other in folders[1:]:
        if other.read_vocabulary().checksum != first.read_vocabulary().checksum:
            raise UserError(
                f"{first.name} and {other.name} have different vocabularies, so they make no "
                "ensemble. Train on the same pairs with the same `data.vocab_size`."
            )
    shared_directions(folders)
    for folder in folders:
        warn_if_backwards(folder)
    return folders


def shared_directions(folders: Sequence[Workdir]) -> list[Direction]:
    """Those of the first run whose target all the others have too."""
    first, directions = folders[0], folders[0].read_directions()
    for other in folders[1:]:
        own, theirs = ([each.target for each in x] for x in (directions, other.read_directions()))
        is_shared = [any(not (a and b) or same_language(a, b) for b in theirs) for a in own]
        if not (directions := list(itertools.compress(directions, is_shared))):
            mine, others = (", ".join(sorted(set(map(str, x)))) for x in (own, theirs))
            raise UserError(f"{first.name} translates into {mine}, and {other.name} into {others}.")
    return directions


def load_with(
    decode: DecodeConfig,
    folder: Workdir,
    checkpoint: str | int | None,
    devices: int | None,
    others: Sequence[Workdir] = (),
) -> Translator:
    """`load`, for workdirs that have been checked, and with these settings for decoding."""
    local = local_devices(devices)
    models = [read_model(member, checkpoint) for member in (folder, *others)]
    (config, params), *rest = (
        # Weights that are read-only already need no copy.
        (own.override({"decode": vars(decode)}), jax.tree.map(read_only, weights))
        for own, _, weights in models
    )
    vocabulary = models[0][1]
    provenance = of_run(folder, config, vocabulary, checkpoint)
    remember(config, vocabulary, provenance)
    if others:
        directions = list(map(list, shared_directions([folder, *others])))
        provenance = provenance._replace(origin=provenance.origin | {"directions": directions})
    return Translator(config, vocabulary, params, local, rest, provenance=provenance)


def read_model(workdir: Workdir, checkpoint: str | int | None) -> tuple[Config, Vocabulary, Params]:
    """A run's settings, its vocabulary, and the weights that `checkpoint` names."""
    config, vocabulary = workdir.read_config(), workdir.read_vocabulary()
    steps = checkpoints.select(workdir, checkpoint)
    shapes = param_shapes(build_model(config))
    return config, vocabulary, read_weights(workdir, steps, shapes, config.train)
