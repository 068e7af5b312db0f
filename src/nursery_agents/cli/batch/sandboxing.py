"""Choosing a batch's sandbox, and keeping the batch's own files from its agents. This may block."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import attrs

from ... import Task
from ..._values.sandbox import SandboxChoice
from ..._values.task import absolute_cwd
from ...batch._sandboxes import Reach, read_sandbox_of_batch, require_no_agents_link
from ...store._reader import Reader
from .destination import draft_file, is_regular, spill_file
from .flags import SupervisorFlags


def read_earlier_sandbox(reader: Reader, batch: str) -> SandboxChoice:
    """Return the sandbox that a resume keeps: that of the last launch, or else of any child."""
    return SupervisorFlags.read(reader, batch).sandbox or read_sandbox_of_batch(reader, batch)


def folder_of(task: Task[Any]) -> Path | None:
    """Return the folder of the user's in which a task works, or None for a worktree."""
    return absolute_cwd(task) if task.worktree is None else None


def require_no_links(
    reader: Reader, paths: Iterable[Path], tasks: Iterable[Task[Any]], sandbox: SandboxChoice
) -> None:
    """Raise `ValueError` if an agent, of this batch or an earlier one, could redirect a path."""
    reaches = {Reach(sandbox, folder_of(task)) for task in tasks} if sandbox else set()
    for path in paths:
        require_no_agents_link(path, reader, reaches)


def hiding_own_files(
    sandbox: SandboxChoice, output: Path | None, logs: Iterable[Path]
) -> SandboxChoice:
    """Return the sandbox with the batch's files hidden, so that no agent can replace one."""
    if not sandbox:
        return sandbox
    files = [*logs]
    if output is not None and is_regular(output):
        files += [output.resolve(), draft_file(output.resolve()), spill_file(output.absolute())]
    return attrs.evolve(sandbox, hide=[*sandbox.hide, *map(str, files)])


@contextmanager
def reserving_spill_file(sandbox: SandboxChoice, output: Path | None) -> Iterator[None]:
    """Keep an empty spill file during the block, since a sandbox hides only what exists.

    An agent could otherwise make that file, whose rows a resume puts into the store.
    """
    if not sandbox or output is None or not output.is_file():
        yield
        return
    file = spill_file(output.absolute())
    with suppress(OSError):  # An agent cannot make the file either.
        os.close(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
    try:
        yield
    finally:
        with suppress(OSError):
            if file.stat().st_size == 0:
                file.unlink()
