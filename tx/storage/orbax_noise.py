"""Keeps Orbax from burying our one-line errors under its own logs and tracebacks."""

import gc
import logging
import sys
import threading
from collections.abc import Iterator
from typing import Any

from absl.logging import get_absl_logger

from tx.runtime.process import root_logger_kept, shared

_QUIET_SECONDS = 1.0
_straggler_ended = threading.Event()


@shared
def quiet_orbax() -> Iterator[None]:
    """Drops Orbax's log records, and what its abandoned tasks report after a failure."""
    orbax, tasks = get_absl_logger(), logging.getLogger("asyncio")
    report = sys.unraisablehook

    def is_from_elsewhere(record: logging.LogRecord) -> bool:
        return "orbax" not in record.pathname

    def is_other_task(record: logging.LogRecord) -> bool:
        return not (record.exc_info and "OCDBT" in str(record.exc_info[1]))

    def report_others(unraisable: Any) -> None:
        if str(unraisable.exc_value) == "Event loop is closed":
            _straggler_ended.set()
        else:
            report(unraisable)

    orbax.addFilter(is_from_elsewhere)
    tasks.addFilter(is_other_task)
    sys.unraisablehook = report_others
    try:
        with root_logger_kept():
            yield
    finally:
        if sys.unraisablehook is report_others:
            sys.unraisablehook = report
        tasks.removeFilter(is_other_task)
        orbax.removeFilter(is_from_elsewhere)


def wait_for_stragglers() -> None:
    """Within `quiet_orbax`: Orbax raises at the first failed write, and the others end later.

    It keeps no handle on them, so this waits until none has ended for a while.
    """
    while _straggler_ended.wait(_QUIET_SECONDS):
        _straggler_ended.clear()
    gc.collect()  # A failed task reports itself as it is collected.
