"""The patch of a child's work, as text."""

from typing import Final, NamedTuple

import trio

from ..commands import Commands
from .branches import BranchState, StoredWork

# A plumbing command runs none of the user's diff programs, and ignores settings such as colour.
_DIFF: Final = ("diff-tree", "-r", "-M", "--patch", "--ignore-submodules=none")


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

        await state.repository.git(commands).run(*_DIFF, *span, "--", consume=keep)
    return Patch(data[:max_bytes].decode(errors="replace"), len(data) > max_bytes)
