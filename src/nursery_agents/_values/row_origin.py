"""What the `batch` command knows of a task beyond its public fields."""

from collections.abc import Callable

import attrs


@attrs.frozen(kw_only=True)
class RowOrigin:
    """The row of a task file from which a task was made.

    Attributes:
        cell: A function from a cell's name to its text, or to "" if the row has no such cell.
        used_cells: The names of the cells that went into the task.
        fingerprint: The task's fingerprint, from before its paths were made to point into the
            worktree.
        name: What people call the row if it has no key, such as the path that `--glob` matched.
        path: The file that the row is about, relative to the task's `cwd`.
        commit: The commit that the worktree's base stood for when the batch was launched.
        needs_path: Without `path` in the worktree, the task fails before it spends anything.
        base_lacks_path: `path` is known not to be in `commit`.
        is_put_off: The row comes after those of a pilot. Its task gets any result that the store
            has for it, and never starts.
    """

    cell: Callable[[str], str]
    used_cells: tuple[str, ...]
    fingerprint: str | None = None
    name: str | None = None
    path: str | None = None
    commit: str | None = None
    needs_path: bool = False
    base_lacks_path: bool = False
    is_put_off: bool = False
