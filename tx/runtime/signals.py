"""Ctrl-C and SIGTERM, the two ways to ask a run or a sweep to stop."""

import contextlib
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from typing import NoReturn

_clean_ups: list[Callable[[], None]] = []  # Of all the `before_dying` that are open.


@contextlib.contextmanager
def handled_by(handler: Callable[[int], None]) -> Iterator[None]:
    """Only the main thread gets signals, so in another this does nothing."""
    before = {number: signal.signal(number, lambda n, _: handler(n)) for number in _numbers()}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


@contextlib.contextmanager
def before_dying(clean_up: Callable[[], None]) -> Iterator[None]:
    """Cleans up if one of the two signals is about to end the process without an exception."""

    def die(number: int, _: object) -> None:
        for each in reversed(_clean_ups):
            each()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    numbers = [number for number in _numbers() if signal.getsignal(number) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, die)
    _clean_ups.append(clean_up)
    try:
        yield
    finally:
        _clean_ups.remove(clean_up)
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


def _numbers() -> tuple[int, ...]:
    is_main = threading.current_thread() is threading.main_thread()
    return (signal.SIGINT, signal.SIGTERM) if is_main else ()


def send_to_main_thread(number: int) -> None:
    """A signal that another thread takes does not wake the main one from waiting."""
    if sys.platform == "win32":
        signal.raise_signal(number)
    else:
        signal.pthread_kill(threading.main_thread().ident or 0, number)


def stop(number: int) -> NoReturn:
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)
