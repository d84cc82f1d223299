"""Ctrl-C and SIGTERM: at once where nothing can be lost, else as soon as the run is saved."""

import contextlib
import signal
from collections.abc import Iterator
from typing import NoReturn

from tx.errors import UserError
from tx.runtime import signals
from tx.runtime.hosts import is_alone, largest
from tx.runtime.messages import say
from tx.storage import checkpoints
from tx.storage.workdir import Workdir

_AGREE_EVERY = 10  # Steps. Hosts must stop at the same step, and asking makes them wait.


class Interrupts:
    def __init__(self) -> None:
        self._signal = 0
        self._is_deferred = False

    @contextlib.contextmanager
    def handled(self, workdir: Workdir) -> Iterator[None]:
        """Within this, a signal raises an exception, and the user is told how to go on."""
        try:
            with signals.handled_by(self._note):
                yield
        except (KeyboardInterrupt, SystemExit):
            where = ""
            with contextlib.suppress(UserError):
                if newest := checkpoints.newest(workdir):
                    where = f", and saved at step {newest.step}"
            if workdir.holds_run():
                say(f"Stopped{where}. To resume, train in the same workdir again.")
            else:
                say("Stopped before anything was stored. To start again, give all the settings.")
            raise

    @contextlib.contextmanager
    def deferred(self) -> Iterator[None]:
        """For work that is not saved yet. Only a second Ctrl-C breaks it off."""
        self._is_deferred = True
        try:
            yield
        finally:
            self._is_deferred = not is_alone()  # Several hosts act only once they have agreed.
        if is_alone() and self._signal:
            self.act()

    def is_pending(self, step: int) -> bool:
        if is_alone():
            return bool(self._signal)
        agreed = step % _AGREE_EVERY == 0 and largest(self._signal)
        self._signal = agreed or self._signal
        return bool(agreed)

    def act(self) -> NoReturn:
        signals.stop(self._signal)

    def _note(self, number: int) -> None:
        is_second, self._signal = self._signal == number == signal.SIGINT, number
        if is_second or not self._is_deferred:
            self.act()
