"""A child's whole life, as one tree of scopes.

Completion, failure, a timeout, a cancellation and Ctrl-C all leave through the same exits.
"""

from contextlib import closing
from typing import Any

import trio
from trio.lowlevel import enable_ki_protection

from .._child.cause import Cause
from .._child.record import ChildRecord
from .._child.reports import ReportTaker
from .._child.results import build_bare_result, build_result
from .._limits.admission import AdmissionTicket
from .._values.lifecycle import StopReason
from .._values.permissions import Permissions
from .._values.result import Result
from .._workspace.commands import open_commands
from .._workspace.worktrees import WorktreeError, forget_folders
from ..runners import Agent
from .checks import Checks
from .shared import Shared
from .starting import permissions_of, refuse_unless_honoured, start_agent


@enable_ki_protection  # Ctrl-C would go through the ladder's shield. The parent task takes it.
async def supervise(child: ChildRecord, ticket: AdmissionTicket, shared: Shared) -> None:
    """Run a child's attempts, and give the child its one result."""
    if child.parent is not None:
        shared.current_call.set(None)  # This task began with a copy of its caller's context.
    try:
        with child.scope, ticket:
            await ticket.wait()
            while True:
                try:
                    with closing(ReportTaker(child)) as reports:
                        await _attempt(child, ticket, shared, reports)
                except WorktreeError as error:
                    child.attempt.decide(Cause(StopReason.WORKTREE_ERROR, str(error)))
                except Exception as error:  # The runner's entry or exit has raised this.
                    child.attempt.decide(Cause.runner_raised(error))
                    raise
                finally:
                    delay = child.end_attempt()
                if delay is None:
                    break
                await ticket.step_aside(delay)
    finally:
        child.cancel("parent")  # This counts only if no cause came first, as in the queue.
        await _finish(child, shared)


async def _attempt(
    child: ChildRecord, ticket: AdmissionTicket, shared: Shared, reports: ReportTaker
) -> None:
    async with (
        shared.folder(child) as folder,  # This exit commits a worktree.
        open_commands(shared.services, folder.lock, reports.take) as commands,
        shared.callbacks(child, folder.task, ticket) as callbacks,  # Subagents live in here.
        shared.runner.open(
            shared.launch(child, folder, reports.take)
        ) as agent,  # Exit: the ladder.
    ):
        try:
            await trio.lowlevel.checkpoint_if_cancelled()
            refuse_unless_honoured(child, shared.runner)
            if child.cause is None:
                await shared.throttle.wait()
                with shared.throttle.at_work():
                    permissions = permissions_of(child, folder.task)
                    checks = Checks(child, permissions, folder, commands, callbacks)
                    await _run(child, agent, permissions, checks)
        except Exception as error:
            child.attempt.decide(Cause.runner_raised(error))
            raise
        except BaseException:
            child.cancel("parent")  # The cause is fixed now, before the abort settles the agent.
            raise


async def _run(child: ChildRecord, agent: Agent, permissions: Permissions, checks: Checks) -> None:
    if child.cause is not None:
        return
    child.begin_attempt(agent, permissions)
    attempt = child.attempt
    deadlines = attempt.deadlines
    with trio.move_on_after(deadlines.limits.run) as run_scope:
        await checks.set_up()
        if child.cause is None:
            await start_agent(child, agent, run_scope)  # The start timeout is in here.
        while child.cause is None:
            if await deadlines.idle_passes_before(attempt.at_rest, agent.catch_up):
                attempt.decide(_idle_timeout(child))
            elif child.cause is None:
                complaint = await checks.judge()
                if complaint is not None and child.reopen():
                    agent.prompt(complaint)
    if run_scope.cancelled_caught:
        await agent.catch_up(trio.current_time() - run_scope.deadline)
        attempt.decide(Cause(StopReason.RUN_TIMEOUT, f"not done after {deadlines.limits.run:g} s"))


def _idle_timeout(child: ChildRecord) -> Cause:
    tool = child.output.progress.running_tool
    seconds = child.attempt.deadlines.idle_limit(in_tool=tool is not None)
    during = "" if tool is None else f" in {tool.summary}"
    return Cause(StopReason.IDLE_TIMEOUT, f"no progress for {seconds:g} s{during}")


async def _finish(child: ChildRecord, shared: Shared) -> None:
    """Store the result, and only then publish it. Every wait here is shielded."""
    assert child.cause is not None
    try:
        result = await _store(child, build_result(child, child.cause), shared)
    except Exception as error:  # Those who wait for the child would otherwise wait for ever.
        result = build_bare_result(child, error)
        result = await _store(child, result, shared)
        raise
    finally:
        try:
            if child.task.worktree is not None:
                await forget_folders(shared.services, child.id)
        finally:
            child.finish(result)


async def _store(child: ChildRecord, result: Result[Any], shared: Shared) -> Result[Any]:
    return result if shared.journal is None else await shared.journal.commit(child, result)
