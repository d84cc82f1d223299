"""From a workdir, or from several as an ensemble, to a translator."""

import os
from collections.abc import Iterable, Sequence

import numpy as np

from tx.config import Config
from tx.config.languages import same_language
from tx.config.sections import DecodeConfig
from tx.data.training_text import TrainingText, describe_training_text
from tx.data.vocabulary import Vocabulary
from tx.errors import UserError
from tx.models import build_model, param_shapes
from tx.nn.types import Params
from tx.runtime.devices import local_devices
from tx.storage import checkpoints
from tx.storage.workdir import Workdir
from tx.translation.training_sources import warn_if_backwards
from tx.translation.translator import Translator

Workdirs = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


def load(
    workdir: Workdirs, *, checkpoint: str | int | None = None, devices: int | None = None
) -> Translator:
    """The model in a workdir, which is only read, or the ensemble of those in a list of them.

    `checkpoint` is "best", "last", "average" or a step; by default, the run's own choice.
    """
    first, *others = members(workdir)
    return load_with(first.read_config().decode, first, checkpoint, devices, others)


def members(workdir: Workdirs) -> list[Workdir]:
    """One workdir, or several that can predict together."""
    paths = [workdir] if isinstance(workdir, str | os.PathLike) else list(workdir)
    if not paths:
        raise UserError("The list of workdirs is empty.")
    folders = list(map(Workdir, paths))
    first, data = folders[0], folders[0].read_config().data
    for other in folders[1:]:
        own = other.read_config().data
        if other.read_vocabulary().checksum != first.read_vocabulary().checksum:
            raise UserError(
                f"{first.name} and {other.name} have different vocabularies, so they make no "
                "ensemble. Train on the same pairs with the same `data.vocab_size`."
            )
        if own.target and data.target and not same_language(own.target, data.target):
            raise UserError(
                f"{first.name} translates into {data.target}, and {other.name} into {own.target}."
            )
    return folders


def load_with(
    decode: DecodeConfig,
    folder: Workdir,
    checkpoint: str | int | None,
    devices: int | None,
    others: Sequence[Workdir] = (),
) -> Translator:
    """`load`, with other settings for decoding than the workdir's."""
    local = local_devices(devices)
    warn_if_backwards(folder)
    models = [read_model(member, checkpoint) for member in (folder, *others)]
    (config, params), *rest = ((c.override({"decode": vars(decode)}), p) for c, _, p in models)
    return Translator(
        config, models[0][1], params, local, rest, _trained_on(folder, *models[0][:2])
    )


def _trained_on(workdir: Workdir, config: Config, vocabulary: Vocabulary) -> TrainingText:
    origin = workdir.read_origin()
    if stored := origin.get("training_text"):
        return TrainingText(**stored)
    # An imported model or a run of format 1 has no such record, so its held-out pairs stand in.
    pairs = workdir.read_pairs("valid")
    sources, targets = ([pair[side] for pair in pairs] for side in (0, 1))
    sides = vocabulary.encode_source(sources), vocabulary.encode_target(targets)
    lengths = np.array([list(map(len, side)) for side in sides]).T
    text = describe_training_text(pairs, lengths, config.data.source)
    # They tell how long its targets are, but not what a published model was trained on.
    return text._replace(sentences=1, translates=()) if "pretrained" in origin else text


def read_model(workdir: Workdir, checkpoint: str | int | None) -> tuple[Config, Vocabulary, Params]:
    config, vocabulary = workdir.read_config(), workdir.read_vocabulary()
    steps = checkpoints.select(workdir, checkpoint)
    shapes = param_shapes(build_model(config))
    return config, vocabulary, checkpoints.load_weights(workdir, steps, shapes)
