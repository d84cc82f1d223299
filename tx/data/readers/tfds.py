"""Corpora of TensorFlow Datasets, prepared and read as ArrayRecord, which needs no TensorFlow."""

import contextlib
import importlib
import os
import re
import sys
from collections.abc import Iterator
from typing import Any

from filelock import FileLock

from tx.cache import cache_folder
from tx.data.readers.records import record_pairs
from tx.data.text import Pair, clean
from tx.errors import UserError, suggestion
from tx.sections import DataConfig

# The name may end in a version, and the split in a slice: wmt14_translate/de-en:1.0.0:train[:1%].
_SPEC = re.compile(r"tfds:(?P<name>\w+(/[\w.-]+)?(:\d[\d.*]*)?)(:(?P<split>[A-Za-z].*))?")


def tfds_pairs(spec: str, data: DataConfig) -> Iterator[Pair]:
    """The pairs of tfds:NAME/CONFIG:SPLIT. The name is checked now; the rest, on first use."""
    match = _SPEC.fullmatch(spec)
    if not match:
        raise UserError(f"{spec} must have the form tfds:NAME/CONFIG:SPLIT.")
    builder = _builder(match["name"])
    examples = _examples(builder, match["name"], match["split"] or "train")
    return record_pairs(enumerate(examples, 1), data, f"{spec}, example")


def _builder(name: str) -> Any:
    import tensorflow_datasets as tfds

    # Builders register on import, and the library leaves WMT's unimported.
    for module in ("tensorflow_datasets.translate", "tx.data.readers.multi30k_builder"):
        importlib.import_module(module)

    dataset = re.split("[/:]", name)[0]
    folder = os.environ.get("TFDS_DATA_DIR") or None  # The library reads it only on import.
    try:
        with contextlib.redirect_stdout(sys.stderr):
            return tfds.builder(name, data_dir=folder, try_gcs=False, file_format="array_record")
    except tfds.core.registered.DatasetNotFoundError:
        hint = suggestion(dataset, tfds.list_builders(with_community_datasets=False))
        raise UserError(f"TensorFlow Datasets has no {name}.{hint}") from None
    except ImportError as error:
        raise _needs_package(name, error) from None
    except (ValueError, AssertionError) as error:
        configs = ", ".join(tfds.builder_cls(dataset).builder_configs) or "none"
        raise UserError(f"tfds:{name}: {_summary(error)}\nIts configs: {configs}.") from None


def _examples(builder: Any, name: str, split: str) -> Iterator[Any]:
    if not builder.is_prepared():
        _prepare(builder, name)
        builder = _builder(name)  # Another run may have been the one to prepare it.
    try:
        examples = builder.as_data_source(split=split)
    except (ValueError, KeyError, AssertionError, NotImplementedError) as error:
        raise UserError(f"tfds:{name}:{split}: {_summary(error)}") from None
    for start in range(0, len(examples), 4096):  # One read a batch is far faster than one each.
        yield from examples.__getitems__(range(start, min(start + 4096, len(examples))))


def _prepare(builder: Any, name: str) -> None:
    import tensorflow_datasets as tfds

    if builder.MANUAL_DOWNLOAD_INSTRUCTIONS:  # Say so before gigabytes are downloaded in vain.
        raise UserError(
            f"tfds:{name} may need a manual download into {builder.data_dir_root}/downloads/manual"
            f": {clean(builder.MANUAL_DOWNLOAD_INSTRUCTIONS)}\n"
            f"Prepare it once, where TensorFlow is installed: {_command(name)}"
        )
    try:
        lock = FileLock(cache_folder("locks") / "tfds.lock")
        with lock, contextlib.redirect_stdout(sys.stderr):  # Standard output is for results.
            config = tfds.download.DownloadConfig(try_download_gcs=False)
            builder.download_and_prepare(download_config=config)
    except ImportError as error:
        raise _needs_package(name, error) from None
    except (OSError, tfds.download.DownloadError) as error:
        raise UserError(
            f"Cannot prepare tfds:{name} in {builder.data_dir_root} ({_summary(error)}). "
            "Try again; TFDS_DATA_DIR moves that folder."
        ) from None


def _needs_package(name: str, error: ImportError) -> UserError:
    return UserError(
        f"Preparing tfds:{name} needs {error.name or _summary(error)}, which reading it does not.\n"
        f"Prepare it once, where that is installed: {_command(name)}"
    )


def _command(name: str) -> str:
    return (
        'python -c "import tensorflow_datasets as tfds, tensorflow_datasets.translate; '
        f"tfds.builder('{name}', file_format='array_record').download_and_prepare()\""
    )


def _summary(error: Exception) -> str:
    return re.sub(r'^Failed to construct .*?}": ', "", clean(str(error)))[:400]
