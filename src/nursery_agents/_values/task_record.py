"""A task as it is stored, and back."""

import math
from pathlib import Path
from typing import Any

import attrs

from .._tools.answers import answer_format
from .._tools.questions import name_of_function
from .._util.public import public_in
from .context import Context, Forked, Independent, Persistent
from .images import name_of
from .policies import Budget, Command, argv_of
from .task import Task, Verifier
from .timeouts import Limits, Timeouts


@public_in("nursery_agents")
@attrs.frozen(kw_only=True)
class TaskRecord:
    """A task as plain data that is safe to store: it has no environment values.

    `cwd` is absolute. `timeouts` are those that were in force, with None for no limit. The rest
    is as the task had it, without what its agent added. A command is its arguments, a function its
    name, and an image its path or digest.
    """

    prompt: str
    cwd: str
    env_names: tuple[str, ...]
    model: str | None
    thinking: str | None
    tools: tuple[str, ...] | None
    system_prompt: str | None
    timeouts: dict[str, float | None]
    key: str | None
    metadata: dict[str, Any]
    allow_commands: bool
    agent: str | None = None
    agent_file: str | None = None
    forked_from: str | None = None
    isolated: bool = False
    images: tuple[str, ...] = ()
    output_schema: dict[str, Any] | None = None
    verify: tuple[str, ...] | None = None
    budget: Budget | None = None
    worktree_base: str | None = None
    worktree_setup: tuple[str, ...] | None = None
    approve: str | None = None
    delegate: bool = False
    worktree_copy: tuple[str, ...] = ()
    worktree_require_changes: bool = False
    worktree_allow_paths: tuple[str, ...] | None = None


def revive_task(record: TaskRecord, session: str | None) -> Task:
    """The task as far as its record tells, which is without its environment or checks."""
    context: Context = Independent()
    if session is not None:
        context = Persistent(session)
    elif record.forked_from is not None:
        context = Forked(record.forked_from)
    fields = attrs.asdict(record, recurse=False, filter=lambda a, _: hasattr(Task, a.name))
    seconds = {name: math.inf if s is None else s for name, s in record.timeouts.items()}
    fields |= {"timeouts": Timeouts(**seconds), "images": (), "verify": None, "approve": None}
    return Task(**fields, context=context, output_type=record.output_schema)


def record_task(
    task: Task[object], cwd: Path, limits: Limits, agent_file: Path | None
) -> TaskRecord:
    in_force = {**attrs.asdict(limits), "tool": limits.tool or limits.idle}
    return TaskRecord(
        prompt=task.prompt,
        cwd=str(cwd),
        env_names=tuple(task.env),
        model=task.model,
        thinking=task.thinking,
        tools=None if task.tools is None else tuple(map(str, task.tools)),
        system_prompt=task.system_prompt,
        timeouts={name: None if math.isinf(s) else s for name, s in in_force.items()},
        key=task.key,
        metadata=dict(task.metadata),
        allow_commands=task.allow_commands,
        agent=task.agent,
        agent_file=None if agent_file is None else str(agent_file),
        forked_from=str(task.context.session_file) if isinstance(task.context, Forked) else None,
        isolated=bool(task.isolated),
        images=tuple(map(name_of, task.images)),
        output_schema=None if task.output_type is None else answer_format(task.output_type).schema,
        verify=_spelt(task.verify),
        budget=task.budget,
        worktree_base=task.worktree.base if task.worktree else None,
        worktree_setup=_spelt(task.worktree.setup) if task.worktree else None,
        approve=None if task.approve is None else name_of_function(task.approve),
        delegate=task.delegate,
        worktree_copy=task.worktree.copy if task.worktree else (),
        worktree_require_changes=task.worktree.require_changes if task.worktree else False,
        worktree_allow_paths=task.worktree.allow_paths if task.worktree else None,
    )


def _spelt(check: Command | Verifier | None) -> tuple[str, ...] | None:
    if callable(check):
        return (name_of_function(check),)
    return None if check is None else argv_of(check)
