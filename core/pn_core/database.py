"""Transactions on a store's database, SQLite or PostgreSQL, migrated on first use."""

import hashlib
import logging
import os
import sqlite3
import stat
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import sqlalchemy as sa
from filelock import FileLock

from pn_common.errors import InvalidInputError, NotFoundError, PreferenceNetError

_POSTGRESQL_DEFAULTS = {"connect_timeout": "3", "tcp_user_timeout": "10000"}
_log = logging.getLogger(__name__)
_migrating = threading.Lock()
"""Alembic keeps its state in module globals."""


class StoreUnavailableError(PreferenceNetError):
    """A database cannot be used now. The same call may work later."""


class StoreBusyError(StoreUnavailableError):
    """Another writer holds SQLite's one write lock."""


@dataclass(frozen=True, kw_only=True)
class StoreKind:
    """What tells one store from another. Several kinds can share a database."""

    title: str
    """Its name in messages, such as "label store"."""
    option: str
    """The option that gives its URL, without the dashes."""
    version_table: str
    migrations: str
    """Alembic's script location, as "package:folder". Its env.py calls `run_migrations`."""
    revision: str
    """The newest migration."""
    oldest_readable: str
    """The oldest revision that can be read without migrating it."""
    lock_wait_s: float
    """How long a writer waits for SQLite's one write lock."""


def fingerprint(text: str) -> int:
    """A one-way hash that fits a signed 64-bit column."""
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), signed=True)


def run_migrations() -> None:
    """The whole of a store's env.py. It runs inside a transaction that holds the store's lock."""
    from alembic import context

    given = context.config.attributes
    context.configure(connection=given["connection"], version_table=given["version_table"])
    context.run_migrations()


class Database:
    """With `create=False` it never makes or migrates a file or table."""

    def __init__(self, url: str, kind: StoreKind, *, create: bool) -> None:
        address = _parse(url, kind.option)
        self._kind = kind
        self._create = create
        self._ready = False
        self.is_sqlite = address.get_backend_name() == "sqlite"
        self._file = Path(str(address.database)) if self.is_sqlite else None
        # A password can be in the query string too.
        place = sa.URL.create(
            address.get_backend_name(),
            host=address.host,
            port=address.port,
            database=address.database,
        ).render_as_string()
        self.name = f"the {kind.title} {place}"
        self._missing = f"there is no {kind.title} at {place}"
        self._engine = _sqlite(address) if self.is_sqlite else _postgresql(address)

    @contextmanager
    def transaction(self, *, lock: str | None = None, wait: bool = True) -> Iterator[sa.Connection]:
        """Commits on leaving. A writer names a `lock`; holders of the same one take turns.

        On SQLite all writers take turns, and one that will not `wait` gets StoreBusyError.
        """
        try:
            if not self._ready:
                self._prepare()
            with self._begin(lock, wait) as connection:
                yield connection
        except (sa.exc.DBAPIError, sa.exc.TimeoutError, OSError) as error:
            cause = getattr(error, "orig", error)
            busy = getattr(cause, "sqlite_errorname", "").startswith("SQLITE_BUSY")
            message = f"{self.name} cannot be used: {cause}".split("\n")[0]
            raise (StoreBusyError if busy else StoreUnavailableError)(message) from None

    def erase_traces(self) -> None:
        """Remove the copies of deleted rows that SQLite's write-ahead log still holds."""
        if self.is_sqlite:
            with self._engine.connect() as connection:
                self._set_wait(connection, True)
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _begin(self, lock: str | None, wait: bool = True) -> Iterator[sa.Connection]:
        with self._engine.begin() as connection:
            if self.is_sqlite:
                self._set_wait(connection, wait)
                connection.exec_driver_sql("BEGIN" if lock is None else "BEGIN IMMEDIATE")
            elif lock is not None:
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(fingerprint(lock))))
            yield connection

    def _set_wait(self, connection: sa.Connection, wait: bool) -> None:
        wait_ms = round(self._kind.lock_wait_s * 1000) if wait else 0
        connection.exec_driver_sql(f"PRAGMA busy_timeout = {wait_ms}")

    def _prepare(self) -> None:
        if self._create and self._file:
            _make_private(self._file)
        if not self._create and self._file and not self._file.exists():
            raise NotFoundError(self._missing)
        with self._begin(None) as connection:
            revision = self._revision(connection)
        if revision is None and not self._create:
            raise NotFoundError(self._missing)
        if self._create and revision != self._kind.revision:
            self._migrate()
        elif revision is not None and revision < self._kind.oldest_readable:
            raise InvalidInputError(
                f"{self.name} is of an older format; start pn-server on it once to migrate it"
            )
        self._ready = True

    def _revision(self, connection: sa.Connection) -> str | None:
        table, newest = self._kind.version_table, self._kind.revision
        if not sa.inspect(connection).has_table(table):
            return None
        query = sa.select(sa.column("version_num", sa.Text)).select_from(sa.table(table))
        revision: str | None = connection.scalar(query)
        if revision is not None and revision > newest:
            raise StoreUnavailableError(
                f"{self.name} has format {revision}, and this release reads up to "
                f"{newest}; upgrade PreferenceNet"
            )
        return revision

    def _migrate(self) -> None:
        # Alembic takes a while to import, and most starts do not need it.
        from alembic import command, config

        settings = config.Config()
        settings.set_main_option("script_location", self._kind.migrations)
        with _migrating:
            if self._file:
                # SQLite does not wait for its lock when it changes the journal mode.
                with FileLock(f"{self._file}.lock"), self._engine.connect() as connection:
                    self._set_wait(connection, True)
                    connection.exec_driver_sql("PRAGMA journal_mode = WAL")
            with self._begin("migrations") as connection:
                settings.attributes.update(
                    connection=connection, version_table=self._kind.version_table
                )
                command.upgrade(settings, self._kind.revision)


def _make_private(file: Path) -> None:
    """Create the file for its owner alone, or close one that every user can read.

    SQLite gives its other files the same mode. A file that was opened to just a group stays so.
    """
    with suppress(FileExistsError):
        # Opening and closing a file that exists would drop this process's SQLite locks on it.
        os.close(os.open(file, os.O_CREAT | os.O_EXCL, 0o600))
    for path in (Path(f"{file.resolve()}{suffix}") for suffix in ("", "-wal", "-shm")):
        try:
            if path.is_file() and (mode := path.stat().st_mode) & stat.S_IRWXO:
                path.chmod(mode & stat.S_IRWXU)
                _log.warning("file closed to other users", extra={"file": str(path)})
        except PermissionError:
            _log.warning("file is open to all users", extra={"file": str(path)})
        except FileNotFoundError:
            pass  # SQLite removes its log when the last connection closes.


def _parse(url: str, option: str) -> sa.URL:
    examples = f"sqlite:///{option}.db or postgresql://user@host/database"
    try:
        address = sa.make_url(url)
    except sa.exc.ArgumentError, ValueError:
        raise InvalidInputError(f"--{option} is not a database URL such as {examples}") from None
    if address.get_backend_name() in ("postgresql", "postgres"):
        if "@" in (address.host or ""):
            raise InvalidInputError(f"--{option} has an @ in its password; write it as %40")
        return address.set(
            drivername="postgresql+psycopg", query={**_POSTGRESQL_DEFAULTS, **address.query}
        )
    if address.get_backend_name() != "sqlite" or address.database in (None, "", ":memory:"):
        raise InvalidInputError(f"--{option} must be a database that lasts, such as {examples}")
    return sa.URL.create("sqlite", database=address.database)


def _postgresql(address: sa.URL) -> sa.Engine:
    try:
        return sa.create_engine(address, pool_pre_ping=True)
    except ModuleNotFoundError:
        raise InvalidInputError(
            'PostgreSQL needs the [postgres] extra: in a checkout, run pip install ".[postgres]"'
        ) from None


def _sqlite(address: sa.URL) -> sa.Engine:
    # Without isolation_level=None the driver would begin transactions itself, and too late.
    settings = {"isolation_level": None}
    # Last in, first out: a write empties the page cache of every connection but its own.
    engine = sa.create_engine(address, connect_args=settings, pool_use_lifo=True)

    @sa.event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        connection.executescript(
            "PRAGMA synchronous = FULL; PRAGMA secure_delete = ON; PRAGMA cache_size = -32768;"
            "PRAGMA journal_size_limit = 67108864"
        )

    return engine
