"""The environment and the limits of the processes that work in a worktree."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from ...._values.task import Task
from ...._values.worktree_env import Location
from ...confinement import confined
from ...git import LOCATING_VARIABLES, Repository
from ..state.claims import Claim


def environment_in(
    claim: Claim, repository: Repository, env: Mapping[str, str | None]
) -> dict[str, str | None]:
    """Return the overlay for the processes that work in a worktree, with `env` in it."""
    checkout = _users_checkout(repository, Location.of(env))
    unset = {each: None for each in LOCATING_VARIABLES if each in os.environ}
    return {**unset, **env, **Location(str(claim.folder), checkout).variables}


def confined_to(
    claim: Claim, task: Task[object], asked_cwd: Path, private: Sequence[Path]
) -> Task[object]:
    """Return a task that works in a worktree, together with its `Confinement`."""
    repositories = [path for each in claim.record.checkouts for path in each.repository.folders]
    return confined(task, asked_cwd, repositories, [*private, claim.all_homes])


def _users_checkout(repository: Repository, parents: Location | None) -> str:
    """Return the user's checkout that a new worktree stands for.

    A worktree of a parent's worktree stands for the same checkout as the parent's, and has the same
    trust.
    """
    top = Path(repository.top)
    if parents is None or not top.is_relative_to(parents.worktree):
        return repository.top
    return str(parents.checkout / top.relative_to(parents.worktree))
