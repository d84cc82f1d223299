"""Where a sweep's record and its locks are kept: in its folder, or in a database.

One lock guards the record, and each trial has one. A lock ends when its holder dies, so a trial
that is running but not locked is free to be taken up.
"""

import contextlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from filelock import FileLock, Timeout

from tx.errors import WorkdirError
from tx.sweeps.folder import SweepFolder
from tx.sweeps.record import FORMAT, Record

# Within it the lock is held. It gives a function that raises if the lock has been lost since, or
# None if another holds the lock.
Lock = AbstractContextManager[Callable[[], object] | None]


class Store:
    """Keeps them in the folder, for one machine or for several whose file system shares locks."""

    def __init__(self, folder: SweepFolder) -> None:
        self.folder = folder

    def lock(self, name: str, wait: bool) -> Lock:
        return file_lock(self.folder.locks / name, wait)

    def find(self) -> Record | None:
        """The record, or None if the sweep is new or of an earlier format."""
        record = self.folder.read() if self.folder.holds_sweep() else None
        return record if record and record.format == FORMAT else None

    def write(self, record: Record) -> None:
        self.folder.write(record)

    def record_lock(self) -> Lock:
        return self.lock("study", wait=True)

    @contextlib.contextmanager
    def locked(self) -> Iterator[Record]:
        """The record, which nobody else reads or writes meanwhile."""
        with self.record_lock():
            if not (record := self.find()):
                raise WorkdirError(f"The record of {self.folder.name} was removed while it ran.")
            yield record


@contextlib.contextmanager
def file_lock(path: Path, wait: bool) -> Iterator[Callable[[], object] | None]:
    with contextlib.ExitStack() as stack:
        lock = FileLock(path)
        with contextlib.suppress(Timeout):
            stack.enter_context(lock.acquire(blocking=wait))
        yield (lambda: None) if lock.is_locked else None
