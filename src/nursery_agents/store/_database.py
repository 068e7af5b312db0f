"""A store's SQLite file: its schema, and how it is made and opened. Everything here may block."""

import os
import sqlite3
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Final

from .._util.public import public_in
from ._files import make_live_folder

if sys.platform != "win32":
    import fcntl

SCHEMA_VERSION: Final = 2
BUSY_SECONDS = 5.0
CHECKPOINT_BYTES: Final = 4 * 1024 * 1024
_APPLICATION_ID: Final = int.from_bytes(b"NrsA")

# The tables that version 2 adds. No table of version 1 has changed.
_ADDED_TABLES: Final = {
    "identities": "child TEXT PRIMARY KEY REFERENCES children (id) ON DELETE CASCADE, "
    "identity TEXT NOT NULL",
    "read_results": "child TEXT PRIMARY KEY REFERENCES children (id) ON DELETE CASCADE",
    "runs": "number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, "
    "owner TEXT NOT NULL, batch TEXT NOT NULL, resumes INTEGER NOT NULL, state TEXT NOT NULL",
    "claims": "task TEXT PRIMARY KEY, "
    "run INTEGER NOT NULL REFERENCES runs (number) ON DELETE CASCADE",
    "launches": "batch TEXT PRIMARY KEY, launch TEXT NOT NULL",
    "group_budgets": "batch TEXT PRIMARY KEY, budget TEXT NOT NULL, pruned_usage TEXT NOT NULL",
}
# The start of the text with which a status names its batch. An index has this expression.
BATCH_PREFIX_CHARS: Final = 80
BATCH_PREFIX: Final = f"""substr(status, instr(status, '"batch":'), {BATCH_PREFIX_CHARS})"""
_ADDITIONS: Final = f"""
{"".join(f"CREATE TABLE IF NOT EXISTS {name} ({each});" for name, each in _ADDED_TABLES.items())}
CREATE INDEX IF NOT EXISTS claims_by_run ON claims (run);
CREATE INDEX IF NOT EXISTS runs_by_batch ON runs (batch, state);
CREATE INDEX IF NOT EXISTS children_by_batch ON children ({BATCH_PREFIX});
"""
# Values are JSON in ASCII, which can hold lone surrogates. SQLite's own text cannot.
_SCHEMA: Final = f"""
CREATE TABLE children (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    owner TEXT NOT NULL,
    session_id TEXT,
    ended INTEGER NOT NULL,
    last_event_at REAL NOT NULL,
    status TEXT NOT NULL
);
CREATE INDEX children_not_ended ON children (owner) WHERE NOT ended;
CREATE INDEX children_by_time ON children (last_event_at);
CREATE INDEX children_by_session ON children (session_id) WHERE session_id IS NOT NULL;
CREATE TABLE tasks (
    child TEXT PRIMARY KEY REFERENCES children (id) ON DELETE CASCADE,
    task TEXT NOT NULL
);
CREATE TABLE results (
    child TEXT PRIMARY KEY REFERENCES children (id) ON DELETE CASCADE,
    result TEXT NOT NULL
);
CREATE TABLE events (
    child TEXT NOT NULL REFERENCES children (id) ON DELETE CASCADE,
    number INTEGER NOT NULL,
    slot INTEGER NOT NULL,
    event TEXT NOT NULL,
    PRIMARY KEY (child, number),
    UNIQUE (child, slot)
);
PRAGMA application_id = {_APPLICATION_ID};
{_ADDITIONS}
PRAGMA user_version = {SCHEMA_VERSION};
"""


@public_in("nursery_agents.store")
class StoreError(Exception):
    """The store cannot be used, or a command was not carried out, as the message says."""


class UnwritableError(StoreError):
    """SQLite or the system has refused an operation, as when the store is locked or full."""


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Turn errors of SQLite and of the system into an `UnwritableError` that names the store."""
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        raise UnwritableError(f"the store {path} cannot be used: {error}") from None


@contextmanager
def open_existing(path: Path, *, writes: bool = False) -> Iterator[sqlite3.Connection]:
    """Connect to a store without making it. A store that does not exist reads as empty.

    An older store gets its missing tables only with `writes`. Until then, they read as empty.
    """
    with explained(path):
        if path.exists():
            with closing(_connect(path)) as connection:
                version = _version(connection, path)
                if version:
                    if version < SCHEMA_VERSION and writes:
                        _add_tables(connection)
                    elif version < SCHEMA_VERSION:
                        for name in _missing_tables(connection):
                            connection.execute(f"CREATE TEMP TABLE {name} ({_ADDED_TABLES[name]})")
                    yield connection
                    return
        with closing(sqlite3.connect(":memory:", isolation_level=None)) as connection:
            connection.executescript(_SCHEMA)
            yield connection


def open_for_writing(path: Path) -> sqlite3.Connection:
    """Connect to a store, and first make the store or its missing tables if need be."""
    with explained(path), ExitStack() as unless_ready:
        if not _is_made(path):
            # SQLite does not wait for another process that is also turning WAL on, but fails.
            with _exclusive_lock(make_live_folder(path)):
                if not _is_made(path):
                    _make(path)
        connection = unless_ready.enter_context(closing(_connect(path)))
        if _version(connection, path) < SCHEMA_VERSION:
            _add_tables(connection)
        connection.execute("PRAGMA synchronous = FULL")  # A result outlasts a power cut too.
        unless_ready.pop_all()
    return connection


def finish_migration(
    connection: sqlite3.Connection, path: Path, is_in_use: Callable[[], bool]
) -> None:
    """Give an older store the current version, unless another program has the store open.

    An older program ignores the added tables, but refuses a newer version at its next read.
    """
    if _version(connection, path) < SCHEMA_VERSION:
        with transaction(connection, writes=True):
            if not is_in_use():
                connection.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")


def _missing_tables(connection: sqlite3.Connection) -> set[str]:
    present = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
    return _ADDED_TABLES.keys() - present


def _add_tables(connection: sqlite3.Connection) -> None:
    if _missing_tables(connection):
        connection.executescript(f"BEGIN IMMEDIATE; {_ADDITIONS} COMMIT;")


def _is_made(path: Path) -> bool:
    if not path.exists():
        return False
    with closing(_connect(path)) as connection:
        return bool(_version(connection, path))


def _make(path: Path) -> None:
    if not path.exists():
        for suffix in ("-wal", "-shm"):  # A deleted store may have left these files.
            Path(f"{path}{suffix}").unlink(missing_ok=True)
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
    path.chmod(0o600)  # SQLite gives its other files the same mode.
    with closing(_connect(path)) as connection:
        connection.executescript(
            "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL;"
            f"BEGIN IMMEDIATE; {_SCHEMA} COMMIT;"
        )


@contextmanager
def transaction(connection: sqlite3.Connection, *, writes: bool) -> Iterator[None]:
    connection.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
    with connection:
        yield


def checkpoint(connection: sqlite3.Connection, path: Path) -> None:
    """Move a long write-ahead log into the store. Call this after writing, outside a transaction.

    SQLite 3.7.0 to 3.51.2 can lose commits if a writer resets the log while a checkpoint starts.
    So no checkpoint is automatic, and a second connection keeps writers out meanwhile. A FULL
    checkpoint would not do, because it goes ahead even if it cannot get the write lock.

    After a failure, or if the lock is taken, the checkpoint is left to the next write.
    """
    with suppress(sqlite3.Error, OSError, StoreError):
        if os.path.getsize(f"{path}-wal") > CHECKPOINT_BYTES:
            with closing(_connect(path, waits=False)) as guard:
                guard.execute("BEGIN IMMEDIATE")
                connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()


@contextmanager
def _exclusive_lock(folder: Path) -> Iterator[None]:
    fd = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX)
        yield
    finally:
        fcntl.flock(fd, fcntl.LOCK_UN)
        os.close(fd)


def _connect(path: Path, *, waits: bool = True) -> sqlite3.Connection:
    if not path.is_file():
        raise StoreError(f"the store {path} is not a file")
    connection = sqlite3.connect(
        f"{path.as_uri()}?mode=rw",
        uri=True,
        timeout=BUSY_SECONDS if waits else 0,
        isolation_level=None,
        check_same_thread=False,
    )
    connection.execute("PRAGMA foreign_keys = ON")
    # See `checkpoint`. The log shrinks on a reset, so its size tells when a checkpoint is due.
    connection.execute("PRAGMA wal_autocheckpoint = 0")
    connection.execute(f"PRAGMA journal_size_limit = {CHECKPOINT_BYTES}")
    return connection


def _version(connection: sqlite3.Connection, path: Path) -> int:
    """Return the schema version, or 0 for an empty file. Refuse a foreign or newer database."""
    application, version, tables = connection.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) "
        "FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if (application, version, tables) == (0, 0, 0):
        return 0
    if application != _APPLICATION_ID:
        raise StoreError(f"{path} is some other program's database, not a store of nursery-agents")
    if version > SCHEMA_VERSION:
        raise StoreError(
            f"the store {path} has schema version {version}, which is newer than the "
            f"{SCHEMA_VERSION} that this nursery-agents knows. Upgrade, or name another store"
        )
    return int(version)
