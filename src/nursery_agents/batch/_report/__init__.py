"""Making a report, which is one self-contained HTML page about the children in a store.

`_selection` picks the children, `_excerpts` reads their records, and `_child` and `_log` describe
each child. `_work` asks git about their branches, and `_figures` and `_causes` sum them up.
`_commands` writes the commands to copy. `_page` joins that data with the scripts in `page/`, and
`_file` saves the page.
"""

import os
import time
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import attrs
import trio

from ..._util.errors import require_text
from ..._util.public import public_in
from ..._util.threads import in_thread
from ..._values.lifecycle import State
from ...store import Store
from ...store._files import locate
from ...store._reader import open_reader
from ...store._writer import await_own_writes
from .._sandboxes import require_no_agents_link
from ._child import ChildEntry, read_child
from ._commands import write_commands
from ._figures import sum_up
from ._file import require_replaceable, save
from ._page import render_page
from ._selection import select
from ._work import WorkEntry, read_work


@public_in("nursery_agents.batch")
@attrs.frozen(kw_only=True)
class Report:
    """A report's HTML page, with the name and the headline figures of its batch.

    Attributes:
        batch: The batch's whole name, or None if the page has every child in the store.
        tasks: How many rows the batch has, with those that never started. A row counts once,
            however often it ran. Subagents, and rows that the input no longer has, do not count.
        completed: How many of those tasks completed.
    """

    html: str = attrs.field(repr=False)
    batch: str | None
    tasks: int
    completed: int


class Draft(NamedTuple):
    """A `Report` whose page is made piece by piece, as `pieces` is read. That blocks."""

    pieces: Iterator[str]
    batch: str | None
    tasks: int
    completed: int


@public_in("nursery_agents.batch")
async def render_report(
    store: str | os.PathLike[str], *, batch: str | None = None, all: bool = False
) -> Report:
    """Make a report on a batch, and return the report without saving it.

    Args:
        store: A `Store`, or its path.
        batch: A batch's name, or the start of the name. The default is the batch that last queued
            a child or, if the store has no batch, every child.
        all: Report on every child, in a batch or not.

    Raises:
        StoreError: If the store cannot be read, has no such batch, or has no child at all.
    """
    draft = await _make_draft(store, batch, all)
    html = await in_thread(partial("".join, draft.pieces))
    return Report(html=html, batch=draft.batch, tasks=draft.tasks, completed=draft.completed)


@public_in("nursery_agents.batch")
async def write_report(
    store: str | os.PathLike[str],
    path: str | os.PathLike[str],
    *,
    batch: str | None = None,
    all: bool = False,
) -> Report:
    """Make a report as `render_report` does, and save the page at `path` with mode 600.

    The file appears whole or not at all.

    Raises:
        FileExistsError: If `path` exists and is anything but an earlier report.
        OSError: If the file cannot be written.
        ValueError: If `path` leads through a link that a sandboxed agent could have made.
    """
    file = await _find_file(path)
    report = await render_report(store, batch=batch, all=all)
    await in_thread(partial(_save, Store(store).path, [report.html], file))
    return report


async def stream_report(store: Store, path: str, *, batch: str | None, all: bool) -> Draft:
    """Save a report as `write_report` does, but never hold the whole page in memory."""
    file = await _find_file(path)
    draft = await _make_draft(store, batch, all)
    await in_thread(partial(_save, store.path, draft.pieces, file))
    return draft


async def _find_file(path: str | os.PathLike[str]) -> Path:
    """Return the file for a report. A file that must stay is refused before the slow rendering."""
    file = await in_thread(Path(require_text("the report's path", os.fspath(path))).expanduser)
    await in_thread(partial(require_replaceable, file))
    return file


async def _make_draft(store: str | os.PathLike[str], batch: str | None, everything: bool) -> Draft:
    if batch is not None:
        require_text("the batch's name", batch)
        if everything:
            raise ValueError("give batch or all, not both")
    path = Store(store).path
    stored = await in_thread(partial(_read, path, batch, everything))
    work = await read_work(stored.children)
    return await in_thread(partial(_render, path, stored, work))


def _save(store: Path, pieces: Iterable[str], file: Path) -> None:
    with open_reader(store) as reader:
        require_no_agents_link(file, reader)
    save(pieces, file)


class _Stored(NamedTuple):
    """What a report has read from the store. `origin` and `now` are seconds since the epoch."""

    batch: str | None
    children: list[ChildEntry]
    not_started: int
    origin: float
    now: float


def _read(store: Path, name: str | None, everything: bool) -> _Stored:
    await_own_writes(locate(store))
    children = []
    with open_reader(store) as reader:
        batch, chosen, not_started = select(reader, name, everything)
        now = time.time()
        origin = min(status.transitions[0].at for status, _ in chosen)
        for status, standing in chosen:
            trio.from_thread.check_cancelled()
            children.append(read_child(reader, status, standing, origin, now))
    return _Stored(batch, children, not_started, origin, now)


def _render(store: Path, stored: _Stored, work: dict[str, WorkEntry]) -> Draft:
    figures = sum_up(stored.children, stored.not_started)
    data = {
        "origin": stored.origin,
        "written_at": stored.now,
        "work": work,
        "commands": write_commands(store, stored.batch, stored.children, work),
    }
    return Draft(
        pieces=render_page(stored.batch, figures, stored.children, data),
        batch=stored.batch,
        tasks=figures.tasks,
        completed=figures.outcomes.get(State.COMPLETED, 0),
    )
