"""Finding one sandbox that is no wider than any of several."""

from collections.abc import Iterable
from pathlib import Path

from .sandbox import Sandbox, SandboxChoice, anchored_at
from .task_record import TaskRecord


def sandbox_in(record: TaskRecord) -> SandboxChoice:
    """Return a stored task's sandbox, with no relative path."""
    return record.sandbox and anchored_at(record.sandbox, Path(record.cwd))


def strictest(choices: Iterable[SandboxChoice]) -> SandboxChoice:
    """Combine sandboxes that have no relative path.

    The result hides what any sandbox hides, and opens only the paths and variables that every
    sandbox names. With no `Sandbox` among the choices, the result is False only if all are False.
    """
    distinct = list(dict.fromkeys(choices))
    sandboxes = [each for each in distinct if each]
    if not sandboxes:
        return False if distinct == [False] else None
    first = sandboxes[0]
    return Sandbox(
        write=[path for path in first.write if all(path in each.write for each in sandboxes)],
        hide=[path for each in sandboxes for path in each.hide],
        forward_env=[
            name
            for name in first.forward_env
            if all(name in each.forward_env for each in sandboxes)
        ],
    )
