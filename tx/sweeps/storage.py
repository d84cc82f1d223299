"""Where workers keep a sweep's Optuna study, and the locks by which they share out its trials.

A lock dies with its holder. So a trial that is running but not locked is free to be taken up.
"""

import contextlib
import hashlib
import urllib.parse
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol

import sqlalchemy
from filelock import FileLock, Timeout
from optuna.exceptions import StorageInternalError
from optuna.storages import BaseStorage, JournalStorage, RDBStorage

from tx.errors import UserError
from tx.runtime.extras import require
from tx.runtime.messages import without_passwords
from tx.sweeps.folder import SweepFolder
from tx.sweeps.journal import Journal

# So the server frees the locks of a machine that has vanished, after about two minutes.
_KEEPALIVES = {"tcp_keepalives_idle": 60, "tcp_keepalives_interval": 10, "tcp_keepalives_count": 6}


class Lock(Protocol):
    def check(self) -> None:
        """Raises if the lock has been lost."""

    def release(self) -> None: ...


class Storage(Protocol):
    def opened(self) -> AbstractContextManager[BaseStorage]: ...

    def lock(self, name: str, wait: bool) -> Lock | None:
        """None if another holds it."""


def storage_for(url: str | None, folder: SweepFolder, study: str) -> Storage:
    if not url:
        return _Files(folder, None, "")
    if url.count("@") > 1:
        raise UserError("`storage` has more than one @. Write the one in the password as %40.")
    try:
        parsed = sqlalchemy.make_url(url)
    except (sqlalchemy.exc.ArgumentError, ValueError):
        parsed = sqlalchemy.URL.create("")
    if parsed.get_backend_name() in ("postgresql", "postgres"):
        return _PostgreSQL(parsed.set(drivername="postgresql+psycopg"), study)
    if parsed.get_backend_name() == "sqlite" and parsed.database:
        return _Files(folder, parsed, study)
    raise UserError("`storage` takes postgresql://USER@HOST/DATABASE or sqlite:///FILE.")


class _FileLock:
    def __init__(self, path: Path) -> None:
        self._lock = FileLock(path, thread_local=False)

    def acquire(self, wait: bool = True) -> bool:
        with contextlib.suppress(Timeout):
            self._lock.acquire(blocking=wait)
        return self._lock.is_locked

    def check(self) -> None: ...

    def release(self) -> None:
        self._lock.release()


class _Files:
    """For one machine, or for several with a file system that shares locks. It uses no symlink."""

    def __init__(self, folder: SweepFolder, sqlite: sqlalchemy.URL | None, study: str) -> None:
        self._journal, self._sqlite = folder.journal, sqlite
        self._prefix = f"{urllib.parse.quote(study, safe='')}-" if study else ""
        self._locks = Path(f"{sqlite.database}.locks") if sqlite else folder.locks

    @contextlib.contextmanager
    def opened(self) -> Iterator[BaseStorage]:
        with _explained(self._sqlite) if self._sqlite else contextlib.nullcontext():
            with held(self, "study"):
                storage = RDBStorage(str(self._sqlite)) if self._sqlite else self._open_journal()
            yield storage

    def lock(self, name: str, wait: bool) -> Lock | None:
        lock = _FileLock(self._locks / f"{self._prefix}{name}")
        return lock if lock.acquire(wait) else None

    def _open_journal(self) -> BaseStorage:
        return JournalStorage(Journal(self._journal, _FileLock(self._locks / "journal")))


class _AdvisoryLock:
    def __init__(self, connection: sqlalchemy.Connection) -> None:
        self._connection = connection

    def check(self) -> None:
        self._connection.exec_driver_sql("SELECT 1")

    def release(self) -> None:
        self._connection.close()


class _PostgreSQL:
    """Each lock is an advisory lock on a connection of its own."""

    def __init__(self, url: sqlalchemy.URL, study: str) -> None:
        self._url, self._study = url, study
        self._options = {"connect_args": {"connect_timeout": 20}}
        require("postgres", "A sweep on PostgreSQL")
        self._engine = sqlalchemy.create_engine(
            url, poolclass=sqlalchemy.NullPool, isolation_level="AUTOCOMMIT", **self._options
        )

    @contextlib.contextmanager
    def opened(self) -> Iterator[BaseStorage]:
        with _explained(self._url):
            with held(_PostgreSQL(self._url, study=""), "tables"):
                address = self._url.render_as_string(hide_password=False)
                storage = RDBStorage(address, self._options | {"pool_pre_ping": True})
            try:
                yield storage
            finally:
                storage.engine.dispose()

    def lock(self, name: str, wait: bool) -> Lock | None:
        digest = hashlib.sha256(f"tx/{self._study}/{name}".encode()).digest()
        function = getattr(sqlalchemy.func, "pg_advisory_lock" if wait else "pg_try_advisory_lock")
        connection = self._engine.connect()
        for setting, value in _KEEPALIVES.items():
            connection.exec_driver_sql(f"SET {setting} = {value}")
        number = sqlalchemy.literal(int.from_bytes(digest[:8], signed=True), sqlalchemy.BigInteger)
        if connection.scalar(sqlalchemy.select(function(number))) is False:
            connection.close()
            return None
        return _AdvisoryLock(connection)


@contextlib.contextmanager
def held(storage: Storage, name: str) -> Iterator[None]:
    lock = storage.lock(name, wait=True)
    assert lock
    try:
        yield
    finally:
        lock.release()


@contextlib.contextmanager
def _explained(url: sqlalchemy.URL) -> Iterator[None]:
    try:
        yield
    except (sqlalchemy.exc.SQLAlchemyError, StorageInternalError) as error:
        cause = str(getattr(error.__cause__ or error, "orig", error)).partition("\n")[0]
        if url.password:
            for secret in url.password, urllib.parse.quote(url.password, safe=""):
                cause = cause.replace(secret, "***")
        raise UserError(
            f"The database in `storage` failed: {without_passwords(cause)}\n"
            "No trial is lost. When it works, run the same command."
        ) from None
