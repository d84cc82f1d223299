"""Ctrl-C and SIGTERM: at once where nothing can be lost, else as soon as the run is saved."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType
from typing import NoReturn

from tx import parallel

_AGREE_EVERY = 10  # Steps. Hosts must stop at the same step, and asking makes them wait.


class Interrupts:
    def __init__(self) -> None:
        self._signal = 0
        self._is_safe = False

    @contextlib.contextmanager
    def deferred(self) -> Iterator[None]:
        """Within this, a first signal is only noted. A second one acts at once."""
        is_main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
        before = {number: signal.signal(number, self._note) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    @contextlib.contextmanager
    def allowed(self) -> Iterator[None]:
        """For work that starts from a checkpoint, and so can be broken off."""
        self._is_safe = parallel.is_alone()
        try:
            if self._is_safe and self._signal:
                self.act()
            yield
        finally:
            self._is_safe = False

    def is_pending(self, step: int) -> bool:
        if parallel.is_alone():
            return bool(self._signal)
        agreed = step % _AGREE_EVERY == 0 and parallel.largest(self._signal)
        self._signal = agreed or self._signal
        return bool(agreed)

    def act(self) -> NoReturn:
        raise KeyboardInterrupt if self._signal == signal.SIGINT else SystemExit(128 + self._signal)

    def _note(self, number: int, _: FrameType | None) -> None:
        is_second, self._signal = self._signal == number == signal.SIGINT, number
        if self._is_safe or is_second:
            self.act()
