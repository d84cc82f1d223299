"""Changes to the whole process that last only for a while. In Python, tx is someone's guest."""

import contextlib
import functools
import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager


def shared(change: Callable[[], Iterator[None]]) -> Callable[[], AbstractContextManager[None]]:
    """Like `contextlib.contextmanager`, for a change that nested calls and threads have in common.

    The first to enter makes the change, and the last to leave undoes it.
    """
    lock, undo, users = threading.RLock(), contextlib.ExitStack(), 0

    @contextlib.contextmanager
    @functools.wraps(change)
    def use() -> Iterator[None]:
        nonlocal users
        with lock:
            if not users:
                undo.enter_context(contextlib.contextmanager(change)())
            users += 1
        try:
            yield
        finally:
            with lock:
                users -= 1
                if not users:
                    undo.close()

    return use


@contextlib.contextmanager
def environment_variable(name: str, value: str) -> Iterator[None]:
    before, os.environ[name] = os.environ.get(name), value
    try:
        yield
    finally:
        if before is None:
            del os.environ[name]
        else:
            os.environ[name] = before


@shared
def root_logger_kept() -> Iterator[None]:
    """For libraries that log through absl, which configures a root logger that has no handler.

    The caller's own `logging.basicConfig` would do nothing after that.
    """
    stand_in = logging.lastResort or logging.NullHandler()  # What Python uses without a handler.
    if not logging.root.handlers:
        logging.root.addHandler(stand_in)
    try:
        yield
    finally:
        logging.root.removeHandler(stand_in)
