"""Corpora of TensorFlow Datasets, kept as ArrayRecord or Parquet, which need no TensorFlow."""

import contextlib
import importlib
import itertools
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from tx.config.sections import DataConfig
from tx.data.readers.records import record_pairs
from tx.data.readers.tfds_records import file_formats, read_records
from tx.data.text import Pair, clean
from tx.errors import UserError, suggestion
from tx.runtime.cache import checksum
from tx.runtime.process import root_logger_kept

# The name may end in a version, and the split in a slice: wmt14_translate/de-en:1.0.0:train[:1%].
_SPEC = re.compile(r"tfds:(?P<name>\w+(/[\w.-]+)?(:\d[\d.*]*)?)(:(?P<split>[A-Za-z].*))?")


def tfds_pairs(
    spec: str, data: DataConfig, pairs_of: Callable[..., Iterator[Pair]] = record_pairs
) -> Iterator[Pair]:
    """The pairs of tfds:NAME/CONFIG:SPLIT. The name is checked now; the rest, on first use."""
    match = _SPEC.fullmatch(spec)
    if not match:
        raise UserError(f"{spec} must have the form tfds:NAME/CONFIG:SPLIT.")
    tfds, builder = _library(), _builder(match["name"])
    examples = _examples(builder, match["name"], match["split"] or "train")
    features = builder.info.features
    parts = features.items() if isinstance(features, tfds.features.FeaturesDict) else []
    for key, feature in [(None, features), *parts]:
        if isinstance(feature, tfds.features.TranslationVariableLanguages):
            translations = (example[key] if key else example for example in examples)
            return _pairs_among(translations, feature.languages, data, spec)
    if isinstance(features, tfds.features.Translation) and data.source and data.target:
        _chosen(features.languages, data, spec)  # A wrong language should cost no download.
    return pairs_of(enumerate(examples, 1), data, f"{spec}, example")


def tfds_identity(spec: str) -> object:
    """The stored examples that the SPEC names, by their bytes. None until they are prepared."""
    match = _SPEC.fullmatch(spec)
    if not match or not (builder := _builder(match["name"])).is_prepared():
        return None
    shards, _ = _shards(builder, match["name"], match["split"] or "train")
    stored = [(checksum(Path(shard.filename)), shard.skip, shard.take) for shard in shards]
    return builder.info.features.to_json(), stored


def _chosen(languages: list[str], data: DataConfig, spec: str) -> Pair:
    """The source's and the target's, chosen as columns are."""
    return next(record_pairs([(1, {code: code for code in languages})], data, f"{spec}, example"))


def _pairs_among(
    examples: Iterable[Any], languages: list[str] | None, data: DataConfig, spec: str
) -> Iterator[Pair]:
    """Each example lists its own languages, as in ted_multi_translate, and may repeat one."""
    if not languages:  # The builder does not declare them, so only all the examples can tell.
        examples = list(examples)
        languages = sorted({code.decode() for each in examples for code in each["language"]})
    sides = [code.encode() for code in _chosen(languages, data, spec)]
    for example in examples:
        texts = list(zip(example["language"], example["translation"], strict=True))
        sources, targets = ([t.decode() for code, t in texts if code == side] for side in sides)
        yield from itertools.product(sources, targets)


def _library() -> Any:
    try:
        import tensorflow_metadata.proto.v0.statistics_pb2  # noqa: F401
    except Exception as error:  # Which kind depends on protobuf's version.
        raise UserError(
            f"TensorFlow Datasets cannot start ({_summary(error)})\n"
            "Run: pip install 'tensorflow-metadata>=1.17.2,<1.18'"
        ) from None
    # Builders register on import, and the library leaves WMT's unimported.
    for module in ("tensorflow_datasets.translate", "tx.data.readers.multi30k_builder"):
        importlib.import_module(module)
    return importlib.import_module("tensorflow_datasets")


def _builder(name: str, file_format: str | None = None) -> Any:
    """Without a format, it has the one in which the corpus was prepared."""
    from tx.data.readers.tfds_preparation import needs_package

    tfds, dataset = _library(), re.split("[/:]", name)[0]
    folder = os.environ.get("TFDS_DATA_DIR") or None  # The library reads it only on import.
    try:
        with contextlib.redirect_stdout(sys.stderr), root_logger_kept():
            return tfds.builder(name, data_dir=folder, try_gcs=False, file_format=file_format)
    except tfds.core.registered.DatasetNotFoundError:
        hint = suggestion(dataset, tfds.list_builders(with_community_datasets=False))
        raise UserError(f"TensorFlow Datasets has no {name}.{hint}") from None
    except ImportError as error:
        raise needs_package(name, error.name or _summary(error)) from None
    except (ValueError, AssertionError) as error:
        configs = ", ".join(tfds.builder_cls(dataset).builder_configs) or "none"
        raise UserError(f"tfds:{name}: {_summary(error)}\nIts configs: {configs}.") from None


def _examples(builder: Any, name: str, split: str) -> Iterator[Any]:
    from tx.data.readers.tfds_preparation import prepare

    if not builder.is_prepared():
        prepare(_builder(name, file_formats()[0]), name)
    builder = _builder(name)  # Another run may have been the one to prepare it.
    shards, file_format = _shards(builder, name, split)
    try:
        for shard in shards:
            records = read_records(shard, file_format)
            yield from map(builder.info.features.deserialize_example_np, records)
    except (OSError, RuntimeError, ValueError) as error:
        raise UserError(
            f"Cannot read tfds:{name} ({_summary(error)}). If its files are damaged, remove "
            f"{builder.data_dir}, and tx prepares it again."
        ) from None


def _shards(builder: Any, name: str, split: str) -> tuple[list[Any], str]:
    """The parts of files that hold a prepared split, and their format."""
    stored = [each.value for each in builder.info.available_file_formats()]
    if not (readable := [each for each in file_formats() if each in stored]):
        raise UserError(
            f"tfds:{name} was prepared as {' and '.join(stored)}, which tx cannot read here. "
            f"Set TFDS_DATA_DIR to another folder or remove {builder.data_dir}, and try again."
        )
    builder.info.set_file_format(readable[0], override=True, override_if_initialized=True)
    try:
        shards = builder.info.splits[split].file_instructions
    except (ValueError, KeyError, AssertionError) as error:
        raise UserError(f"tfds:{name}:{split}: {_summary(error)}") from None
    if not shards:
        raise UserError(f"tfds:{name}:{split} has no examples. Give a larger slice.")
    return shards, readable[0]


def _summary(error: Exception) -> str:
    return re.sub(r'^Failed to construct .*?}": ', "", clean(str(error)))[:400]
