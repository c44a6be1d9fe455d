"""Open the SQLite or PostgreSQL database, migrate it, and hand out transactions.

Only one transaction that may write runs at a time, on PostgreSQL too. So "count the quarantined
hosts, then add one" is a single step for all replicas, and the cap cannot be passed. Reading takes
no such lock, and has connections of its own, so a slow query never holds up a node's alert.
"""

import itertools
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import URL, Connection, Engine, create_engine, event, make_url
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, DBAPIError
from sqlalchemy.orm import Session

from triage.service.store.tables import Base
from triage.settings.schema import ServiceSettings, read_token
from triage.util.atomic_write import create_for_folders_owner
from triage.util.errors import TriageError

_WRITE_LOCK_ID = 0x6E63636C  # The PostgreSQL advisory lock that every writer takes.
_LONGEST_PAUSE_S = 0.05


class Database:
    def __init__(self, settings: ServiceSettings) -> None:
        if url_file := settings.database_url_file:
            self.engine, self._reader = _postgres_engines(url_file)
        else:
            self.engine, self._reader = _sqlite_engines(settings.data_dir / "triage.db")
        # Among this process's threads, this lock is fairer and quicker than the database's own.
        self._write_lock = threading.Lock()
        self._nobody_writes = threading.Event()
        self._nobody_writes.set()
        self._migrate()

    def _migrate(self) -> None:
        """Bring the tables up to date. A database of a newer release is refused."""
        name = self.engine.url.database
        config = Config()
        migrations = str(Path(__file__).with_name("migrations"))
        config.set_main_option("script_location", migrations.replace("%", "%%"))
        try:
            with self.engine.begin() as connection:
                config.attributes["connection"] = connection
                command.upgrade(config, "head")
        except CommandError as error:
            raise TriageError(f"{name} was written by a newer nccl-triage ({error})") from error
        except DBAPIError as error:
            raise TriageError(f"cannot open the database {name}: {error.orig}") from error

    @contextmanager
    def transaction(self) -> Iterator[Session]:
        """Yield a session that commits when the block ends, or rolls back on an error."""
        with self._write_lock:
            self._nobody_writes.clear()
            try:
                with Session(self.engine, expire_on_commit=False) as session, session.begin():
                    yield session
            finally:
                self._nobody_writes.set()

    def pause_for_writers(self, every: int) -> Callable[[], None]:
        """Return a function that waits briefly for any open transaction, once in `every` calls.

        Call it throughout work that takes long, such as for each row of an export. Python runs one
        thread at a time, so that work would otherwise halve the speed of a node's fault alert.
        """
        calls = itertools.count()

        def pause() -> None:
            if next(calls) % every == 0:
                self._nobody_writes.wait(_LONGEST_PAUSE_S)

        return pause

    @contextmanager
    def reading(self) -> Iterator[Session]:
        """Yield a session that sees the database as it was at its first query, and cannot write."""
        with Session(self._reader, autoflush=False) as session:
            yield session

    def close(self) -> None:
        self.engine.dispose()
        self._reader.dispose()


def upsert_into(session: Session, table: type[Base]) -> sqlite.Insert | postgresql.Insert:
    """Return an INSERT that has `on_conflict_do_update`, in the dialect of this database."""
    dialect = sqlite if session.get_bind().dialect.name == "sqlite" else postgresql
    insert: sqlite.Insert | postgresql.Insert = dialect.insert(table)
    return insert


def _sqlite_engines(path: Path) -> tuple[Engine, Engine]:
    """Return the engine that writes, and the one that only reads."""
    create_for_folders_owner(path, b"")
    url = URL.create("sqlite", database=str(path))
    writer, reader = create_engine(url), create_engine(url)
    event.listen(writer, "connect", _configure_sqlite)
    event.listen(writer, "begin", lambda c: c.exec_driver_sql("BEGIN IMMEDIATE"))
    event.listen(reader, "connect", _configure_sqlite)
    event.listen(reader, "connect", lambda c, _: c.execute("PRAGMA query_only=ON"))
    event.listen(reader, "begin", lambda c: c.exec_driver_sql("BEGIN"))
    return writer, reader


def _configure_sqlite(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None  # The driver must not begin transactions on its own.
    for pragma in ("busy_timeout=30000", "journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"):
        connection.execute(f"PRAGMA {pragma}")


def _postgres_engines(url_file: Path) -> tuple[Engine, Engine]:
    """Return the engine that writes, and the one that only reads."""
    writer, reader = _postgres(url_file), _postgres(url_file)
    event.listen(writer, "begin", _acquire_write_lock)
    reader.update_execution_options(isolation_level="REPEATABLE READ", postgresql_readonly=True)
    return writer, reader


def _postgres(url_file: Path) -> Engine:
    given = read_token(url_file, "service.database_url_file")
    wrong = f"service.database_url_file ({url_file}) should hold a postgresql:// URL"
    if not given.startswith(("postgresql://", "postgres://")):
        raise TriageError(wrong)
    try:
        url = make_url(given).set(drivername="postgresql+psycopg")
        waits = {"connect_timeout": 5, "tcp_user_timeout": 30_000, "keepalives_idle": 10}
        engine = create_engine(url, pool_pre_ping=True, connect_args=waits)
    except (ArgumentError, ValueError):
        raise TriageError(wrong) from None  # The original error would quote the password.
    except ImportError as error:
        raise TriageError("PostgreSQL needs: pip install 'nccl-triage[postgres]'") from error

    @event.listens_for(engine, "before_cursor_execute", retval=True)
    def replace_nul_characters(
        _connection: object, _cursor: object, statement: str, values: Any, *_: object
    ) -> tuple[str, Any]:
        return statement, _without_nul(values)

    return engine


def _acquire_write_lock(connection: Connection) -> None:
    if connection.get_execution_options().get("isolation_level") != "AUTOCOMMIT":
        # The timeout keeps a replica that freezes with the lock from stopping the others for ever.
        connection.exec_driver_sql(
            "SELECT set_config('idle_in_transaction_session_timeout', '60s', true), "
            f"pg_advisory_xact_lock({_WRITE_LOCK_ID})"
        )


def _without_nul(value: Any) -> Any:
    """Replace the NUL characters in a statement's values, since PostgreSQL cannot store them."""
    if isinstance(value, dict):
        return {key: _without_nul(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_without_nul, value))
    return value.replace("\0", "\ufffd") if isinstance(value, str) else value
