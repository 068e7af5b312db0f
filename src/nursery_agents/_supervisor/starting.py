"""The steps between a runner's entry and a running agent."""

import attrs
import trio

from .._child.cause import Cause
from .._child.record import ChildRecord
from .._values.lifecycle import StopReason
from .._values.permissions import Permissions
from .._values.task import Task
from ..runners import Agent, ChildRunner
from ..runners._contract import HONOURED_BY_RESOLVING, HONOURED_ON_TRUST, explain_unmet_need


def refuse_unless_honoured(child: ChildRecord, task: Task[object], runner: ChildRunner) -> None:
    """Check what could not be checked before the child was queued.

    A runner that declares nothing beforehand is held to what it has reported on entry.
    """
    refusal = None
    if runner.honours is None:
        resolved = child.attempt.resolved
        honours: tuple[str, ...] = HONOURED_ON_TRUST
        if resolved is not None:
            honours += (*HONOURED_BY_RESOLVING, *resolved.honours)
        refusal = explain_unmet_need(task, child.placement.runtime, honours)
    elif task.model != child.task.model:  # A fallback model may need more than the task's own.
        refusal = runner.explain_refusal(attrs.evolve(child.task, model=task.model))
    if refusal is not None:
        child.attempt.decide(Cause(StopReason.SPAWN_ERROR, refusal))


def permissions_of(child: ChildRecord, attempts_task: Task[object]) -> Permissions:
    """Work out what an attempt may do, once the runner has opened the child."""
    cwd = child.placement.cwd  # A session may have brought a folder of its own.
    if attempts_task.worktree is not None and attempts_task.cwd is not None:
        cwd = attempts_task.cwd
    return Permissions.of(attempts_task, cwd, child.attempt.resolved)


async def start_agent(
    child: ChildRecord, agent: Agent, prompt: str, scope: trio.CancelScope
) -> None:
    """Start and prompt the agent, and return once it runs. A cause to end cancels `scope`."""
    child.attempt.deadlines.restart_start()
    with child.attempt.cancelling_once_decided(scope):
        await agent.start()
    if child.cause is None:
        agent.prompt(prompt)
    await child.attempt.past_start.wait()
