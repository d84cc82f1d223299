"""Progress and warnings. They go to standard error, above any progress bar."""

import contextlib
import contextvars
import re
import sys
from collections.abc import Iterator

from tqdm import tqdm

from tx.errors import spelled

_hidden: contextvars.ContextVar[tuple[str, ...]] = contextvars.ContextVar("hidden", default=())


@contextlib.contextmanager
def silenced(warnings: bool = True) -> Iterator[None]:
    token = _hidden.set(("progress", "warnings") if warnings else ("progress", *_hidden.get()))
    try:
        yield
    finally:
        _hidden.reset(token)


def is_silent() -> bool:
    return "progress" in _hidden.get()


def without_passwords(text: str) -> str:
    """The text with the password of any URL in it masked."""
    text = re.sub(r"(://[^:/\s]*:).*@", r"\1***@", text)
    return re.sub(r"(?i)(password=|pwd=)[^&\s]*", r"\1***", text)


def say(text: str) -> None:
    if not is_silent():
        tqdm.write(spelled(text), file=sys.stderr)


def warn(text: str) -> None:
    if "warnings" not in _hidden.get():
        tqdm.write(f"Warning: {spelled(text)}", file=sys.stderr)
