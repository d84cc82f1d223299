"""Ctrl-C and SIGTERM: at once where nothing can be lost, else as soon as the run is saved."""

import contextlib
import signal
from collections.abc import Iterator
from typing import NoReturn

from tx.runtime import signals
from tx.runtime.hosts import is_alone, largest

_AGREE_EVERY = 10  # Steps. Hosts must stop at the same step, and asking makes them wait.


class Interrupts:
    """Those of one launch, which all its runs share."""

    def __init__(self) -> None:
        self.is_urgent = False  # After a second Ctrl-C, nothing more is saved.
        self._signal = 0
        self._deferrals = 0
        self._has_acted = False

    def handled(self) -> contextlib.AbstractContextManager[None]:
        """Within this, a signal raises an exception."""
        return signals.handled_by(self._note)

    @contextlib.contextmanager
    def deferred(self) -> Iterator[None]:
        """For work that is not saved yet. Only a second Ctrl-C breaks it off."""
        self._deferrals += 1
        try:
            yield
        finally:
            if is_alone():  # Several hosts act only once they have agreed.
                self._deferrals -= 1
        self.act_unless_deferred()

    def is_pending(self, step: int) -> bool:
        if is_alone():
            return bool(self._signal)
        agreed = step % _AGREE_EVERY == 0 and largest(self._signal)
        self._signal = agreed or self._signal
        return bool(agreed)

    def act(self) -> NoReturn:
        self._has_acted = True
        signals.stop(self._signal)

    def act_unless_deferred(self) -> None:
        if self._signal and not self._deferrals:
            self.act()

    def _note(self, number: int) -> None:
        self.is_urgent |= self._signal == number == signal.SIGINT
        self._signal = number
        # A worker gets Ctrl-C and then its launcher's SIGTERM, while it is still writing.
        if self.is_urgent or not (self._deferrals or self._has_acted):
            self.act()
