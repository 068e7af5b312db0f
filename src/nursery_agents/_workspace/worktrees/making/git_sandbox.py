"""The sandbox for our own git commands in a sandboxed task's worktree.

git follows the links and alternates that it finds there. It also runs the user's filters and merge
drivers there, which may be scripts that the agent has edited. So git gets no more than the agent.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import attrs

from ...._values.sandbox import Confinement, SandboxChoice
from ...._values.task import Task, confinement_of
from ....process.sandbox.reach import find_hidden_in_worktree
from ...git import Repository
from ..state.claims import Claim


def parents_sandbox(task: Task[object]) -> Confinement | None:
    """Return the limits on the parent of a task that is yet to start, if they are a sandbox."""
    parent = confinement_of(task)
    return parent if parent is not None and parent.sandbox is not None else None


def confine_git(
    claim: Claim,
    repository: Repository,
    choice: SandboxChoice,
    private: Sequence[Path],
    parent: Confinement | None = None,
) -> Confinement | None:
    """Return the limits on git in a claim's worktree, if any. With a `parent`, this may block.

    Args:
        choice: The task's sandbox, with no relative path.
        private: The supervisor's own files and folders.
        parent: The sandbox of the agent for whose subagent the worktree is made.
    """
    above = parent or repository.confinement or Confinement(sandbox=None, cwd="")
    sandbox = choice or above.sandbox  # git obeys the config of a sandboxed agent's repository.
    if sandbox is None:
        return None
    hide = [*sandbox.hide, *(above.sandbox or sandbox).hide, *_hidden_in_worktrees(parent)]
    return Confinement(
        sandbox=attrs.evolve(sandbox, write=[claim.git_files], hide=hide),
        cwd=str(claim.folder),
        repositories=tuple(dict.fromkeys([*above.repositories, *repository.folders])),
        private=tuple(dict.fromkeys([*above.private, *map(str, [*private, claim.all_homes])])),
    )


def _hidden_in_worktrees(ancestor: Confinement | None) -> Iterator[str]:
    """Yield the paths that the ancestors' sandboxes hide in the ancestors' own worktrees."""
    while ancestor is not None and ancestor.sandbox is not None:
        if ancestor.location is not None:
            yield from map(str, find_hidden_in_worktree(ancestor.sandbox, ancestor.location))
        ancestor = ancestor.parent
