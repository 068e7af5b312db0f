"""The SQLite file: its format, and opening it. All of this may block."""

import json
import os
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Final

import attrs

if sys.platform != "win32":
    import fcntl

SCHEMA_VERSION: Final = 1
BUSY_SECONDS = 5.0
_APPLICATION_ID: Final = int.from_bytes(b"NrsA")

# Values are JSON in ASCII, which holds the lone surrogates that SQLite's text does not.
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
PRAGMA user_version = {SCHEMA_VERSION};
"""


class StoreError(Exception):
    """The store cannot be used, or a command was not carried out, as the message says."""


def locate(path: Path) -> Path:
    """The real file, so that all who name it agree on what lies beside it."""
    return Path(os.path.realpath(path / "store.db" if os.path.isdir(path) else path))


@contextmanager
def explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        raise StoreError(f"the store {path} cannot be used: {error}") from None


@contextmanager
def open_existing(path: Path) -> Iterator[sqlite3.Connection]:
    """A store that nobody has written yet reads as an empty one, and is not made."""
    with explained(path):
        if path.exists():
            with closing(_connect(path)) as connection:
                if _has_schema(connection, path):
                    yield connection
                    return
        with closing(sqlite3.connect(":memory:", isolation_level=None)) as connection:
            connection.executescript(_SCHEMA)
            yield connection


def open_for_writing(path: Path) -> sqlite3.Connection:
    """Make the store if need be."""
    with explained(path):
        if not _is_made(path):
            # SQLite does not wait for a rival that also turns WAL on, but fails.
            with _alone_in(make_live_folder(path)):
                if not _is_made(path):
                    _make(path)
        return _connect(path)


def live_folder(path: Path) -> Path:
    return path.with_name(path.name + "-live")


def make_live_folder(path: Path) -> Path:
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    live_folder(path).mkdir(0o700, exist_ok=True)
    return live_folder(path)


def _is_made(path: Path) -> bool:
    if not path.exists():
        return False
    with closing(_connect(path)) as connection:
        return _has_schema(connection, path)


def _make(path: Path) -> None:
    if not path.exists():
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


def encode(value: object) -> str:
    return json.dumps(value, default=_fields, separators=(",", ":"))


def as_text(name: str) -> str:
    return name.encode(errors="backslashreplace").decode()


def _fields(value: Any) -> dict[str, Any]:
    # One level at a time: cattrs would recurse in Python through arguments of any depth.
    return attrs.asdict(value, recurse=False)


@contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    fd = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX)
        yield
    finally:
        fcntl.flock(fd, fcntl.LOCK_UN)
        os.close(fd)


def _connect(path: Path) -> sqlite3.Connection:
    if not path.is_file():
        raise StoreError(f"the store {path} is not a file")
    connection = sqlite3.connect(
        f"{path.as_uri()}?mode=rw",
        uri=True,
        timeout=BUSY_SECONDS,
        isolation_level=None,
        check_same_thread=False,
    )
    connection.execute("PRAGMA foreign_keys = ON")
    return connection


def _has_schema(connection: sqlite3.Connection, path: Path) -> bool:
    application, version, tables = connection.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) "
        "FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if (application, version, tables) == (0, 0, 0):
        return False
    if application != _APPLICATION_ID:
        raise StoreError(f"{path} is some other program's database, not a store of nursery-agents")
    if version > SCHEMA_VERSION:
        raise StoreError(
            f"the store {path} has schema version {version}, which is newer than the "
            f"{SCHEMA_VERSION} that this nursery-agents knows. Upgrade, or name another store"
        )
    return True
