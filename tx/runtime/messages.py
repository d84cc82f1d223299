"""Progress, through the logger "tx", and warnings, through `warnings`.

Where the caller's logging would drop progress only because nobody has set a level, it goes to
standard error instead. tx itself sets no level and adds no handler.
"""

import contextlib
import contextvars
import functools
import inspect
import logging
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from tqdm import tqdm

from tx.errors import TxWarning, spelled

Message = Callable[[], None]  # Calling it gives the message out. It can be pickled.

_logger = logging.getLogger("tx")
_hidden: contextvars.ContextVar[tuple[str, ...]] = contextvars.ContextVar("hidden", default=())
_subject: contextvars.ContextVar[str] = contextvars.ContextVar("subject", default="")
_receivers: list[Callable[[Message], object]] = []  # The last one counts.


def say(text: str) -> None:
    """Reports progress. Names in backticks are spelled as the caller writes them."""
    quote(spelled(text))


def quote(text: str) -> None:
    """Reports progress that holds the user's own text, and so must stay exactly as it is."""
    if not is_silent():
        _send(functools.partial(_log, text))


def warn(text: str) -> None:
    """Gives a `TxWarning`. Names in backticks are spelled as the caller writes them."""
    if "warnings" not in _hidden.get():
        _send(functools.partial(_warn, _subject.get() + spelled(text)))


@contextlib.contextmanager
def silenced(warnings: bool = True) -> Iterator[None]:
    """Hides progress, and by default warnings too, in this thread."""
    token = _hidden.set(("progress", "warnings") if warnings else ("progress", *_hidden.get()))
    try:
        yield
    finally:
        _hidden.reset(token)


@contextlib.contextmanager
def warnings_about(subject: str) -> Iterator[None]:
    """Begins each warning with whom it is about, where several are at work."""
    token = _subject.set(f"{_subject.get()}{subject}: ")
    try:
        yield
    finally:
        _subject.reset(token)


def is_silent() -> bool:
    """Whether this is within `silenced`."""
    return "progress" in _hidden.get()


def may_show_bar() -> bool:
    """Whether a progress bar is wanted from this process."""
    return _wants_progress() and not is_silent() and not _receivers


def _wants_progress() -> bool:
    is_default = (
        _logger.level == logging.NOTSET
        and logging.root.level == logging.WARNING
        and logging.root.manager.disable < logging.INFO
    )
    return is_default or _logger.isEnabledFor(logging.INFO)


@contextlib.contextmanager
def forwarded_to(receiver: Callable[[Message], object]) -> Iterator[None]:
    """For a worker process, whose messages are for the logging and filters of its launcher."""
    _receivers.append(receiver)
    try:
        yield
    finally:
        _receivers.pop()


def without_passwords(text: str) -> str:
    """The text with the password of any URL in it masked."""
    text = re.sub(r"(://[^:/\s]*:).*@", r"\1***@", text)
    return re.sub(r"(?i)(password=|pwd=)[^&\s]*", r"\1***", text)


def _send(message: Message) -> None:
    if _receivers:
        _receivers[-1](message)
    else:
        message()


def _log(text: str) -> None:
    with tqdm.external_write_mode(sys.stderr):  # Above any progress bar.
        if _logger.isEnabledFor(logging.INFO) and _logger.hasHandlers():
            _logger.info(text)
        elif _wants_progress():
            sys.stderr.write(f"{text}\n")


def _warn(text: str) -> None:
    frame = _caller()
    place = frame.f_code.co_filename, frame.f_lineno, _module(frame)
    # Without a registry, Python does not drop repeats: "Line 1 is too long" is news in each call.
    with tqdm.external_write_mode(sys.stderr):
        warnings.warn_explicit(text, TxWarning, *place, registry=None)


def _caller() -> FrameType:
    """The nearest frame outside tx and the standard library, or else the outermost."""
    frame: Any = inspect.currentframe()
    while frame.f_back and _module(frame).partition(".")[0] in {"tx", *sys.stdlib_module_names}:
        frame = frame.f_back
    return frame


def _module(frame: FrameType) -> str:
    return frame.f_globals.get("__name__", "<string>")
