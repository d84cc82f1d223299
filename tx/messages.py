"""Progress and warnings. They go to standard error, above any progress bar."""

import contextlib
import contextvars
import sys
from collections.abc import Iterator

from tqdm import tqdm

_is_silent = contextvars.ContextVar("is_silent", default=False)


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    token = _is_silent.set(True)
    try:
        yield
    finally:
        _is_silent.reset(token)


def say(text: str) -> None:
    if not _is_silent.get():
        tqdm.write(text, file=sys.stderr)


def warn(text: str) -> None:
    say(f"Warning: {text}")
