"""Progress and warnings. They go to standard error, above any progress bar."""

import contextlib
import contextvars
import re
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


def is_silent() -> bool:
    return _is_silent.get()


def without_passwords(text: str) -> str:
    """The text with the password of any URL in it masked."""
    text = re.sub(r"(://[^:/\s]*:).*@", r"\1***@", text)
    return re.sub(r"(?i)(password=|pwd=)[^&\s]*", r"\1***", text)


def say(text: str) -> None:
    if not is_silent():
        tqdm.write(text, file=sys.stderr)


def warn(text: str) -> None:
    say(f"Warning: {text}")
