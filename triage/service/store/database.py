"""Open the SQLite or PostgreSQL database, migrate it, and hand out transactions.

Only one transaction runs at a time, on PostgreSQL too. So "count the quarantined hosts, then add
one" is a single step for all replicas, and the cap cannot be passed.
"""

import sqlite3
import threading
from collections.abc import Iterator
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

_WRITE_LOCK_ID = 0x6E63636C  # The PostgreSQL advisory lock that every transaction takes.


class Database:
    def __init__(self, settings: ServiceSettings) -> None:
        url_file = settings.database_url_file
        self.engine = _postgres(url_file) if url_file else _sqlite(settings.data_dir / "triage.db")
        # Among this process's threads, this lock is fairer and quicker than the database's own.
        self._write_lock = threading.Lock()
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
        with (
            self._write_lock,
            Session(self.engine, expire_on_commit=False) as session,
            session.begin(),
        ):
            yield session


def upsert_into(session: Session, table: type[Base]) -> sqlite.Insert | postgresql.Insert:
    """Return an INSERT that has `on_conflict_do_update`, in the dialect of this database."""
    dialect = sqlite if session.get_bind().dialect.name == "sqlite" else postgresql
    insert: sqlite.Insert | postgresql.Insert = dialect.insert(table)
    return insert


def _sqlite(path: Path) -> Engine:
    create_for_folders_owner(path, b"")
    engine = create_engine(URL.create("sqlite", database=str(path)))
    event.listen(engine, "connect", _configure_sqlite)
    event.listen(engine, "begin", lambda c: c.exec_driver_sql("BEGIN IMMEDIATE"))
    return engine


def _configure_sqlite(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None  # The driver must not begin transactions on its own.
    for pragma in ("busy_timeout=30000", "journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"):
        connection.execute(f"PRAGMA {pragma}")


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
    # The timeout keeps a replica that freezes with the lock from stopping the others for ever.
    lock_statement = (
        "SELECT set_config('idle_in_transaction_session_timeout', '60s', true), "
        f"pg_advisory_xact_lock({_WRITE_LOCK_ID})"
    )

    @event.listens_for(engine, "begin")
    def acquire_write_lock(connection: Connection) -> None:
        if connection.get_execution_options().get("isolation_level") != "AUTOCOMMIT":
            connection.exec_driver_sql(lock_statement)

    @event.listens_for(engine, "before_cursor_execute", retval=True)
    def replace_nul_characters(
        _connection: object, _cursor: object, statement: str, values: Any, *_: object
    ) -> tuple[str, Any]:
        return statement, _without_nul(values)

    return engine


def _without_nul(value: Any) -> Any:
    """Replace the NUL characters in a statement's values, since PostgreSQL cannot store them."""
    if isinstance(value, dict):
        return {key: _without_nul(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_without_nul, value))
    return value.replace("\0", "\ufffd") if isinstance(value, str) else value
