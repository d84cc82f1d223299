"""Keeps Orbax from burying our one-line errors under its own logs and tracebacks."""

import contextlib
import logging
import sys
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def quiet_orbax() -> Iterator[None]:
    """Drops Orbax's log records, and what its abandoned tasks report after a failure."""
    orbax, tasks = logging.getLogger("absl"), logging.getLogger("asyncio")
    report = sys.unraisablehook

    def is_from_elsewhere(record: logging.LogRecord) -> bool:
        return "orbax" not in record.pathname

    def is_other_task(record: logging.LogRecord) -> bool:
        return not (record.exc_info and "OCDBT" in str(record.exc_info[1]))

    def report_others(unraisable: Any) -> None:
        if str(unraisable.exc_value) != "Event loop is closed":
            report(unraisable)

    orbax.addFilter(is_from_elsewhere)
    tasks.addFilter(is_other_task)
    sys.unraisablehook = report_others
    try:
        yield
        # After a failure these two stay, as the writes that were under way end later.
        sys.unraisablehook = report
        tasks.removeFilter(is_other_task)
    finally:
        orbax.removeFilter(is_from_elsewhere)
