"""`tx.import_model`: a Hugging Face model as an ordinary workdir."""

import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from tx.config import Config, known_settings, parse_settings
from tx.config.presets import FINE_TUNING
from tx.errors import UserError
from tx.interop.family import EMBEDDING, OUTPUT_MATRIX, Family
from tx.interop.m2m import M2M100
from tx.interop.marian import Marian, Pegasus
from tx.interop.pretrained import Pretrained
from tx.interop.t5 import MT5, T5
from tx.interop.tensors import Tensors
from tx.models import build_model, count_parameters, param_shapes
from tx.nn.types import Params
from tx.runtime.devices import local_devices
from tx.runtime.extras import require
from tx.runtime.messages import say
from tx.storage import checkpoints
from tx.storage.outputs import new_folder
from tx.storage.progress import Progress
from tx.storage.workdir import Workdir
from tx.translation.loading import load
from tx.translation.provenance import without_training
from tx.translation.translator import Translator

_FAMILIES: dict[str, Callable[[Pretrained], Family]] = {
    "m2m_100": M2M100,
    "marian": Marian,
    "mt5": MT5,
    "pegasus": Pegasus,
    "t5": T5,
}
_NLLB = "facebook/nllb-200-distilled-600M"
_NEAREST = {  # To the kinds of model that are most often asked for.
    "nllb-moe": "facebook/nllb-200-3.3B",
    "mbart": "facebook/m2m100_418M",
    "umt5": "google/mt5-small",
    "longt5": "google/flan-t5-small",
}


def import_model(
    pretrained: str | os.PathLike[str],
    workdir: str | os.PathLike[str],
    settings: Mapping[str, Any] | None = None,
    *,
    task: str | None = None,
    revision: str | None = None,
) -> Translator:
    """Makes an ordinary workdir of a published model, to run or to fine-tune.

    It takes NLLB-200, M2M-100, Marian, T5 and mT5, and needs the extra `pretrained`. Only
    safetensors are read, and none of the model's code runs.

    Args:
        pretrained: The model's name on the Hugging Face Hub, or a folder that transformers'
            `save_pretrained` wrote.
        workdir: The folder to write. It must be new or empty.
        settings: The direction, as "data.source" and "data.target", if the model has several.
            NLLB and M2M-100 keep all of theirs, and take this one by default.
            They may also give pairs to keep ("data.valid", "data.test") and any "decode.*".
        task: The text that T5 reads before each source. By default, the prefix that the model
            itself lists for the direction.
        revision: A branch, tag, commit or pull request ("refs/pr/3") on the Hub; by default main.

    Returns:
        The model's `Translator`, as `tx.load(workdir)` gives it.

    Example:
        >>> direction = {"data.source": "en", "data.target": "de"}
        >>> translator = tx.import_model("google-t5/t5-small", "runs/t5", direction)
        >>> translator.translate(["A dog runs along the beach."])
    """
    require("pretrained", "Importing a model")
    given = parse_settings(settings or {})
    for name in (name for name in given if not known_settings()[name].importable):
        raise UserError(f"An imported model has no use for `{name}`. Give it when you fine-tune.")
    with new_folder("workdir", Workdir(workdir).name) as scratch:
        # With this recipe, the model's own config is a start for fine-tuning it.
        asked = Config().override(FINE_TUNING | given | {"train.provisional": ()})
        _write(Pretrained(os.fspath(pretrained), revision), asked, task, scratch)
    return load(workdir)


def _write(files: Pretrained, asked: Config, task: str | None, path: os.PathLike[str]) -> None:
    family = _family(files)
    shape = family.shape()
    try:
        vocabulary, (source, target) = family.vocabulary(asked.data, task)
    except (RuntimeError, KeyError):
        raise UserError(f"The tokeniser of {files.name} is damaged. Fetch it again.") from None
    data = {"source": source, "target": target, "vocab_size": vocabulary.size}
    config = asked.override({"model": shape, "data": data})
    origin, valid, test, *_ = without_training(config.data)
    local_devices()
    config, params = _weights(family, config)
    origin["pretrained"] = files.provenance
    folder = Workdir(path)
    folder.write_run(config, origin, vocabulary, valid, test)
    checkpoints.save(folder, Progress(choice="best"), params, training=None)
    direction = f", {source} → {target}" if source and target else ""
    if vocabulary.is_many_to_many:
        direction = (
            f", {len(vocabulary.languages)} languages{direction}{' by default' * bool(direction)}"
        )
    say(f"Imported {files.name}: {count_parameters(config):,} parameters{direction}.")


def _family(files: Pretrained) -> Family:
    if (kind := files.json("config.json").get("model_type")) not in _FAMILIES:
        raise UserError(
            f"{files.name} has the model_type {kind}, and tx imports only "
            f"{', '.join(_FAMILIES)}. The nearest of those is {_NEAREST.get(str(kind), _NLLB)}."
        )
    return _FAMILIES[str(kind)](files)


def _weights(family: Family, config: Config) -> tuple[Config, Params]:
    """Whether the output is tied shows only in the weights, so the settings come back too."""
    tensors = Tensors(family.files.name, family.files.tensors())
    embedding, output = family.embeddings(tensors)
    is_tied = embedding is output or all(map(np.array_equal, embedding, output))
    config = config.override({"model.tie_output": is_tied})
    known = {EMBEDDING: embedding, OUTPUT_MATRIX: output}
    weights = {
        path: known[path] if path in known else family.weight(tensors, path, wanted.shape)
        for path, wanted in flatten_dict(param_shapes(build_model(config))).items()
    }
    tensors.check_none_left()
    return config, unflatten_dict(weights)
