"""Working out the limits on the processes of one attempt."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import attrs

from .._values.sandbox import Confinement, anchored_at
from .._values.task import Task, confinement_of
from .._values.worktree_env import Location


def confined(
    task: Task[object], asked_cwd: Path, repositories: Sequence[str], private: Iterable[Path]
) -> Task[object]:
    """Return an attempt's task together with its `Confinement`.

    Args:
        task: The attempt's task, whose `cwd` and `env` name its worktree if it has one.
        asked_cwd: The `cwd` that the user gave, at which the sandbox's relative paths start.
        repositories: The user's checkouts and git folders from which the worktree was made.
        private: The supervisor's own files and folders.
    """
    parent = confinement_of(task)
    if task.sandbox is False:
        return task if parent is None else attrs.evolve(task, confinement=None)
    if task.sandbox is None and parent is None and not repositories:
        return task
    above = parent or Confinement(sandbox=None, cwd="")
    confinement = Confinement(
        sandbox=None if task.sandbox is None else anchored_at(task.sandbox, asked_cwd),
        cwd=str(task.cwd),
        env=dict(task.env),
        location=Location.of(task.env),
        has_own_worktree=bool(repositories),
        repositories=tuple(dict.fromkeys([*above.repositories, *repositories])),
        private=tuple(dict.fromkeys([*above.private, *map(str, private)])),
        parent=parent,
    )
    return attrs.evolve(task, confinement=confinement)
