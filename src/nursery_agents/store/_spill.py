"""The spill file, which holds the rows that could not be written to a store.

A resume moves the rows into the store. Each line is a JSON object with the `schema` version and the
`rows` of one child. Everything here may block.
"""

import json
import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Final

from ._database import (
    SCHEMA_VERSION,
    StoreError,
    checkpoint,
    explained,
    open_for_writing,
    transaction,
)
from ._rows import Rows, insert

_OWN_BATCHES: Final = "SELECT batch FROM runs WHERE owner = :owner"
_CHILDREN: Final = f"""
SELECT id, owner, session_id, ended, last_event_at, status FROM children
WHERE owner IN (SELECT owner FROM runs WHERE batch IN ({_OWN_BATCHES}))
OR EXISTS (SELECT 1 FROM ({_OWN_BATCHES}) WHERE instr(status, '"batch":' || batch))
ORDER BY number
"""


def rows_of_batches(connection: sqlite3.Connection, owner: str) -> Iterator[Rows]:
    """Yield the rows of every batch that `owner` has run.

    This works on a store that has been deleted, for as long as `connection` is open.
    """
    query = f"SELECT * FROM launches WHERE batch IN ({_OWN_BATCHES})"
    yield {"launches": connection.execute(query, {"owner": owner}).fetchall()}
    for child in connection.execute(_CHILDREN, {"owner": owner}):
        rows: Rows = {"children": [child]}
        for table in ("tasks", "identities", "events", "results"):
            query = f"SELECT * FROM {table} WHERE child = ?"
            rows[table] = connection.execute(query, [child[0]]).fetchall()
        yield rows


def write_spill(file: Path, children: Iterable[Rows]) -> None:
    """Write the spill file atomically and durably. Raises `OSError`."""
    draft = file.with_name(f"{file.name}.draft")
    try:
        draft.unlink(missing_ok=True)  # An agent may have put a link there.
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as stream:
            for rows in children:
                stream.write(json.dumps({"schema": SCHEMA_VERSION, "rows": rows}) + "\n")
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)


def store_spill(file: Path, store: Path) -> None:
    """Move all rows of `file` into the store, and delete the file. Raises `StoreError`."""
    with explained(store), closing(open_for_writing(store)) as connection:
        with file.open("rb") as lines, transaction(connection, writes=True):
            for line in lines:
                try:
                    spilled = json.loads(line)
                    if spilled["schema"] > SCHEMA_VERSION:
                        raise ValueError("it is from a later version")
                    insert(connection, spilled["rows"])
                except (ValueError, KeyError, TypeError) as error:
                    raise StoreError(f"the results in {file} cannot be read: {error}") from None
        file.unlink()
        checkpoint(connection, store)
