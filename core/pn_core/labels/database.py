"""Transactions on the label database, SQLite or PostgreSQL, migrated on first use."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sa
from filelock import FileLock

from pn_common.errors import InvalidInputError, NotFoundError, PreferenceNetError
from pn_core.labels.records import fingerprint
from pn_core.labels.schema import REVISION

_VERSION_TABLE = "label_store_version"
_LOCK_WAIT_S = 120
"""Longer than the largest import holds SQLite's one write lock."""
_POSTGRESQL_DEFAULTS = {"connect_timeout": "3", "tcp_user_timeout": "10000"}
_EXAMPLES = "sqlite:///labels.db or postgresql://user@host/database"
_migrating = threading.Lock()
"""Alembic keeps its state in module globals."""


class StoreUnavailableError(PreferenceNetError):
    """The label database cannot be used now. The same call may work later."""


class Database:
    def __init__(self, url: str, *, create: bool) -> None:
        address = _parse(url)
        self._create = create
        self._ready = False
        self.is_sqlite = address.get_backend_name() == "sqlite"
        self._file = Path(str(address.database)) if self.is_sqlite else None
        # A password can be in the query string too.
        self.name = sa.URL.create(
            address.get_backend_name(),
            host=address.host,
            port=address.port,
            database=address.database,
        ).render_as_string()
        self._engine = _sqlite(address) if self.is_sqlite else _postgresql(address)

    @contextmanager
    def transaction(self, *, lock: str | None = None) -> Iterator[sa.Connection]:
        """Commits on leaving. A writer names a `lock`; holders of the same one take turns."""
        try:
            if not self._ready:
                self._prepare()
            with self._begin(lock) as connection:
                yield connection
        except (sa.exc.DBAPIError, sa.exc.TimeoutError, OSError) as error:
            cause = str(getattr(error, "orig", error)).split("\n")[0]
            raise StoreUnavailableError(
                f"the label store {self.name} cannot be used: {cause}"
            ) from None

    def erase_traces(self) -> None:
        """Remove the copies of deleted rows that SQLite's write-ahead log still holds."""
        if self.is_sqlite:
            with self._engine.connect() as connection:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _begin(self, lock: str | None) -> Iterator[sa.Connection]:
        with self._engine.begin() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN" if lock is None else "BEGIN IMMEDIATE")
            elif lock is not None:
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(fingerprint(lock))))
            yield connection

    def _prepare(self) -> None:
        if not self._create and self._file and not self._file.exists():
            raise NotFoundError(f"there is no label store at {self.name}")
        with self._begin(None) as connection:
            revision = self._revision(connection)
        if revision is None and not self._create:
            raise NotFoundError(f"there is no label store at {self.name}")
        if revision != REVISION:
            if not self._create:
                raise InvalidInputError(
                    f"the label store {self.name} is of an older format; start pn-server on it "
                    "once to migrate it"
                )
            self._migrate()
        self._ready = True

    def _revision(self, connection: sa.Connection) -> str | None:
        if not sa.inspect(connection).has_table(_VERSION_TABLE):
            return None
        query = sa.select(sa.column("version_num", sa.Text)).select_from(sa.table(_VERSION_TABLE))
        revision: str | None = connection.scalar(query)
        if revision is not None and revision > REVISION:
            raise StoreUnavailableError(
                f"the label store {self.name} has format {revision}, and this release reads up to "
                f"{REVISION}; upgrade PreferenceNet"
            )
        return revision

    def _migrate(self) -> None:
        # Alembic takes a while to import, and most starts do not need it.
        from alembic import command, config

        settings = config.Config()
        settings.set_main_option("script_location", "pn_core.labels:migrations")
        with _migrating:
            if self._file:
                # SQLite does not wait for its lock when it changes the journal mode.
                with FileLock(f"{self._file}.lock"), self._engine.connect() as connection:
                    connection.exec_driver_sql("PRAGMA journal_mode = WAL")
            with self._begin("migrations") as connection:
                settings.attributes.update(connection=connection, version_table=_VERSION_TABLE)
                command.upgrade(settings, REVISION)


def _parse(url: str) -> sa.URL:
    try:
        address = sa.make_url(url)
    except (sa.exc.ArgumentError, ValueError):
        raise InvalidInputError(f"--labels is not a database URL such as {_EXAMPLES}") from None
    if address.get_backend_name() in ("postgresql", "postgres"):
        if "@" in (address.host or ""):
            raise InvalidInputError("--labels has an @ in its password; write it as %40")
        return address.set(
            drivername="postgresql+psycopg", query={**_POSTGRESQL_DEFAULTS, **address.query}
        )
    if address.get_backend_name() != "sqlite" or address.database in (None, "", ":memory:"):
        raise InvalidInputError(f"--labels must be a database that lasts, such as {_EXAMPLES}")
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
    settings = {"timeout": _LOCK_WAIT_S, "isolation_level": None}
    # Last in, first out: a write empties the page cache of every connection but its own.
    engine = sa.create_engine(address, connect_args=settings, pool_use_lifo=True)

    @sa.event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        connection.executescript(
            "PRAGMA synchronous = FULL; PRAGMA secure_delete = ON; PRAGMA cache_size = -32768;"
            "PRAGMA journal_size_limit = 67108864"
        )

    return engine
