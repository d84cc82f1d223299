"""Files that are downloaded once, checked by SHA-256 and kept in the cache."""

import contextlib
import hashlib
import logging
import textwrap
from pathlib import Path

from tx.errors import UserError
from tx.runtime.messages import quote

_RETRIES = 2
_TIMEOUT = 30  # Seconds of silence from the host.


def fetch(address: str, sha256: str, path: Path) -> Path:
    """Downloads the file to `path`, unless it is there with this checksum, and returns `path`.

    It appears whole or not at all, so runs that start together may share it.
    """
    with contextlib.suppress(OSError), path.open("rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() == sha256:
            return path  # pooch would find the same, but it is slow to import.
    import pooch

    def download(url: str, partial: str, _: object) -> None:
        Path(partial).unlink()  # pooch made it private, but users may share a cache.
        pooch.HTTPDownloader(timeout=_TIMEOUT)(url, partial, None)

    files = pooch.Pooch(
        path.parent, "", {path.name: sha256}, {path.name: address}, retry_if_failed=_RETRIES
    )
    pooch.get_logger().addFilter(_as_our_message)
    try:
        files.fetch(path.name, downloader=download)
    except (OSError, ValueError) as error:
        raise _explained(error, address, path) from None
    finally:
        pooch.get_logger().removeFilter(_as_our_message)
    return path


def _as_our_message(record: logging.LogRecord) -> bool:
    """pooch would print past tx's progress bars, and also when tx is silenced."""
    quote(record.getMessage())
    return False


def _explained(error: OSError | ValueError, address: str, path: Path) -> UserError:
    import requests

    if isinstance(error, requests.RequestException):
        cause = textwrap.shorten(str(error), 400)
    elif isinstance(error, OSError):
        return UserError(
            f"Cannot keep {path} in the cache ({error.strerror or 'no permission'}). "
            "Set TX_CACHE to a folder that you can write to and that has free space."
        )
    else:
        cause = "what came has the wrong checksum"
    damaged = " The copy that is there has the wrong checksum." if path.exists() else ""
    return UserError(
        f"Cannot download {address} ({cause}).\n"
        f"Try again, or put that file and its neighbours in {path.parent} yourself.{damaged}"
    )
