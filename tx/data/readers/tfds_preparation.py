"""Has TensorFlow Datasets download a corpus and write its records, or says first what it lacks."""

import contextlib
import sys
from pathlib import Path
from typing import Any

import tensorflow_datasets as tfds
from filelock import FileLock
from tensorflow_datasets.core.download import download_manager, extractor
from tensorflow_datasets.translate import wmt

from tx.data.readers.tfds_files import lacks_tensorflow, plain_files
from tx.data.text import clean
from tx.errors import UserError
from tx.runtime.cache import cache_folder
from tx.runtime.process import root_logger_kept


def prepare(builder: Any, name: str) -> None:
    if lacks_tensorflow(builder):
        raise needs_package(name, "tensorflow")
    _check_manual_downloads(builder, name)
    downloads = Path(builder.data_dir_root) / "downloads"
    try:
        lock = FileLock(cache_folder("locks") / "tfds.lock")
        # Standard output is for results.
        with lock, plain_files(builder), contextlib.redirect_stdout(sys.stderr), root_logger_kept():
            config = tfds.download.DownloadConfig(try_download_gcs=False)
            builder.download_and_prepare(download_config=config)
    except UserError:
        raise
    except ImportError as error:
        raise needs_package(name, error.name or clean(str(error))) from None
    except (extractor.ExtractError, download_manager.NonMatchingChecksumError) as error:
        raise UserError(
            f"A download for tfds:{name} is not usable: {clean(str(error))[:600]}\n"
            f"Check that the disk has room, delete that file from {downloads}, and try again."
        ) from None
    except (OSError, AssertionError, ValueError, tfds.download.DownloadError) as error:
        raise UserError(
            f"Cannot prepare tfds:{name} in {builder.data_dir_root} ({clean(str(error))[:400]}). "
            "Try again; TFDS_DATA_DIR moves that folder."
        ) from None


def needs_package(name: str, package: str) -> UserError:
    return UserError(
        f"Preparing tfds:{name} needs {package}. Install it and try again, or read the corpus "
        "once on a machine that has it, and copy TFDS_DATA_DIR (~/tensorflow_datasets) here."
    )


def _check_manual_downloads(builder: Any, name: str) -> None:
    """Builders may look for these only after gigabytes of other downloads."""
    folder = Path(builder.data_dir_root) / "downloads" / "manual"
    if isinstance(builder, wmt.WmtTranslate):  # Its instructions cover every pair of languages.
        source = builder.builder_config.language_pair[0]
        for names in builder.subsets.values():
            for part in map(wmt.DATASET_MAP.get, names):
                files = [f for f in part.get_manual_dl_files(source) if not (folder / f).exists()]
                if files:
                    raise UserError(
                        f"tfds:{name} needs a manual download into {folder}: "
                        f"{', '.join(files)} from {part.get_url(source)[0]}"
                    )
    elif builder.MANUAL_DOWNLOAD_INSTRUCTIONS and not any(folder.glob("*")):
        raise UserError(
            f"tfds:{name} needs a manual download into {folder}: "
            f"{clean(builder.MANUAL_DOWNLOAD_INSTRUCTIONS)}"
        )
