"""A store in PostgreSQL or SQLite. The record is one row, and the folder gets a copy to read."""

import contextlib
import hashlib
import json
import urllib.parse
from collections.abc import Callable, Iterator
from pathlib import Path

import sqlalchemy as sql

from tx.errors import UserError, needing_plugins
from tx.runtime.extras import require
from tx.runtime.messages import without_passwords
from tx.sweeps.folder import SweepFolder
from tx.sweeps.record import Record
from tx.sweeps.store import Lock, Store, file_lock

_SWEEPS = sql.Table(
    "tx_sweeps",
    sql.MetaData(),
    sql.Column("study", sql.Text, primary_key=True),
    sql.Column("record", sql.Text, nullable=False),
)
# So the server frees the locks of a machine that has vanished, after about two minutes.
_KEEPALIVES = {"tcp_keepalives_idle": 60, "tcp_keepalives_interval": 10, "tcp_keepalives_count": 6}


class Database(Store):
    """It holds no connection between calls, so it can be sent to a worker."""

    def __init__(self, folder: SweepFolder, url: str, study: str) -> None:
        super().__init__(folder)
        self.url, self.study = _parsed(url), study
        self._is_sqlite = self.url.get_backend_name() == "sqlite"

    def create_table(self) -> None:
        with self._lock("", "tables", wait=True), self.connected() as connection:
            _SWEEPS.create(connection, checkfirst=True)

    def lock(self, name: str, wait: bool) -> Lock:
        return self._lock(self.study, name, wait)

    def find(self) -> Record | None:
        with self.connected() as connection:
            text = connection.scalar(sql.select(_SWEEPS.c.record).filter_by(study=self.study))
        with needing_plugins(self.folder.name), refusing_damage():
            return None if text is None else Record.from_json(json.loads(text), "The database")

    def write(self, record: Record) -> None:
        text = json.dumps(record.to_json())
        with self.connected() as connection:
            update = _SWEEPS.update().filter_by(study=self.study).values(record=text)
            if not connection.execute(update).rowcount:
                connection.execute(_SWEEPS.insert().values(study=self.study, record=text))
        self.folder.write(record)

    @contextlib.contextmanager
    def connected(self) -> Iterator[sql.Connection]:
        """A new connection. A failure within it becomes a message without the password."""
        options = {} if self._is_sqlite else {"connect_timeout": 20}
        engine = sql.create_engine(
            self.url, poolclass=sql.NullPool, isolation_level="AUTOCOMMIT", connect_args=options
        )
        try:
            with engine.connect() as connection:
                yield connection
        except sql.exc.SQLAlchemyError as error:
            cause = str(getattr(error, "orig", error)).partition("\n")[0]
            if password := self.url.password:
                for secret in password, urllib.parse.quote(password, safe=""):
                    cause = cause.replace(secret, "***")
            raise UserError(
                f"The database in `storage` failed: {without_passwords(cause)}\n"
                "No trial is lost. When it works, start the sweep again."
            ) from None

    def _lock(self, study: str, name: str, wait: bool) -> Lock:
        if not self._is_sqlite:
            return self._advisory_lock(f"tx/{study}/{name}", wait)
        file = f"{urllib.parse.quote(study, safe='')}-{name}"
        return file_lock(Path(f"{self.url.database}.locks", file), wait)

    @contextlib.contextmanager
    def _advisory_lock(self, name: str, wait: bool) -> Iterator[Callable[[], object] | None]:
        """It lasts as long as its connection."""
        digest = hashlib.sha256(name.encode()).digest()
        number = sql.literal(int.from_bytes(digest[:8], signed=True), sql.BigInteger)
        take = sql.func.pg_advisory_lock if wait else sql.func.pg_try_advisory_lock
        with self.connected() as connection:
            for setting, value in _KEEPALIVES.items():
                connection.exec_driver_sql(f"SET {setting} = {value}")
            is_refused = connection.scalar(sql.select(take(number))) is False
            yield None if is_refused else lambda: connection.exec_driver_sql("SELECT 1")


@contextlib.contextmanager
def refusing_damage() -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except ValueError:
        raise UserError(
            "The database in `storage` holds a damaged record of this sweep. Give a new database: "
            "it is filled from sweep.json."
        ) from None


def _parsed(url: str) -> sql.URL:
    if url.count("@") > 1:
        raise UserError("`storage` has more than one @. Write the one in the password as %40.")
    parsed = sql.URL.create("")
    with contextlib.suppress(sql.exc.ArgumentError, ValueError):
        parsed = sql.make_url(url)
    if parsed.get_backend_name() in ("postgresql", "postgres"):
        require("postgres", "A sweep on PostgreSQL")
        return parsed.set(drivername="postgresql+psycopg")
    if parsed.get_backend_name() == "sqlite" and parsed.database:
        return parsed
    raise UserError("`storage` takes postgresql://USER@HOST/DATABASE or sqlite:///FILE.")
