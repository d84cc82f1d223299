"""Ctrl-C and SIGTERM: at once where nothing can be lost, else as soon as the run is saved."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType
from typing import NoReturn

from tx import checkpoints, parallel
from tx.messages import say
from tx.workdir import Workdir

_AGREE_EVERY = 10  # Steps. Hosts must stop at the same step, and asking makes them wait.


class Interrupts:
    def __init__(self) -> None:
        self._signal = 0
        self._is_deferred = False

    @contextlib.contextmanager
    def handled(self, workdir: Workdir) -> Iterator[None]:
        """Within this, a signal raises an exception, and the user is told how to go on."""
        is_main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
        before = {number: signal.signal(number, self._note) for number in numbers}
        try:
            yield
        except (KeyboardInterrupt, SystemExit):
            newest = checkpoints.newest(workdir)
            where = f", and saved at step {newest.step}" if newest else ""
            say(f"Stopped{where}. Run the same command to resume.")
            raise
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    @contextlib.contextmanager
    def deferred(self) -> Iterator[None]:
        """For work that is not saved yet. Only a second Ctrl-C breaks it off."""
        self._is_deferred = True
        yield
        if parallel.is_alone():  # Several hosts act only once they have agreed.
            self._is_deferred = False
            if self._signal:
                self.act()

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
        if is_second or not self._is_deferred:
            self.act()
