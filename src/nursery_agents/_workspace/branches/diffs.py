"""The patch of a child's work, and the counts of its changed lines."""

import os
from collections.abc import Sequence
from typing import Final, NamedTuple

import trio

from ...process.commands import Consume
from ..commands import Commands
from ..git import Repository, as_lines
from .states import BranchState, StoredWork

# A plumbing command runs none of the user's diff programs, and ignores settings such as colour.
_DIFF: Final = ("diff-tree", "-r", "-M", "--ignore-submodules=none")


class ChangedFile(NamedTuple):
    """One file of a patch.

    Attributes:
        old_path: The file's path in the base, which differs from `path` after a renaming.
        insertions, deletions: The counts of lines. None for a binary file.
    """

    path: str
    old_path: str
    insertions: int | None
    deletions: int | None


class Patch(NamedTuple):
    """The start of a patch. `is_cut` says that the patch goes on."""

    text: str
    is_cut: bool


def find_span(work: StoredWork, state: BranchState) -> tuple[str, str] | None:
    """Return the two commits between which a child's work lies, or None if git no longer has it."""
    if state.commit is not None:
        return work.changes.base, state.commit
    if state.merged is not None and state.merged.commit is not None:
        return f"{state.merged.commit}^", state.merged.commit
    return None


async def read_patch(
    commands: Commands, work: StoredWork, state: BranchState, max_bytes: int
) -> Patch | None:
    """Return the patch of a child's whole work, if there is any. Raises `WorktreeError`."""
    span = find_span(work, state)
    if span is None:
        return None
    data = bytearray()
    with trio.CancelScope() as reading:

        async def keep(chunk: bytes) -> None:
            data.extend(chunk)
            if len(data) > max_bytes:
                reading.cancel()
                await trio.lowlevel.checkpoint()

        await stream_patch(commands, state.repository, span, keep, with_binary=False)
    return Patch(data[:max_bytes].decode(errors="replace"), len(data) > max_bytes)


async def stream_patch(
    commands: Commands,
    repository: Repository,
    span: tuple[str, str],
    consume: Consume,
    *,
    with_binary: bool,
) -> None:
    """Pass a patch to `consume` piece by piece. Raises `WorktreeError`."""
    # The user's value of this variable could drop the context.
    git = repository.git(commands).with_variables(GIT_DIFF_OPTS="")
    await git.run(*_DIFF, "--binary" if with_binary else "--patch", *span, "--", consume=consume)


async def list_changed_files(
    commands: Commands, repository: Repository, spans: Sequence[tuple[str, str]]
) -> list[list[ChangedFile]]:
    """Return the files of each span, with one call of git. Raises `WorktreeError`."""
    # git takes a line as a commit with its parent, and knows only whole names there.
    lines = (end if start == f"{end}^" else f"{end} {start}" for start, end in spans)
    question = (*_DIFF, "--stdin", "--always", "--numstat", "-z")
    answer = await repository.git(commands).run(*question, stdin=as_lines(lines))
    records = iter(os.fsdecode(answer).split("\0")[:-1])
    lists: list[list[ChangedFile]] = []
    for record in records:
        if "\t" not in record:  # The name of a commit comes before the commit's files.
            lists.append([])
            continue
        insertions, deletions, path = record.split("\t", 2)
        old_path, path = (path, path) if path else (next(records), next(records))
        counts = (None, None) if insertions == "-" else (int(insertions), int(deletions))
        lists[-1].append(ChangedFile(path, old_path, *counts))
    return lists
