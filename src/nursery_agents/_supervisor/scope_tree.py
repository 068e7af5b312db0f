"""A child's whole life, as one tree of scopes.

Completion, failure, a timeout, a cancellation and Ctrl-C all leave through the same exits.
"""

from typing import Any

import trio
from trio.lowlevel import enable_ki_protection

from .._child.cause import Cause
from .._child.record import ChildRecord
from .._child.reports import ReportTaker
from .._child.results import build_bare_result, build_result
from .._limits.admission import AdmissionTicket
from .._util.alarms import Alarms
from .._util.scopes import open_transparent_nursery
from .._values.lifecycle import StopReason
from .._values.result import Result
from .._workspace.git import WorktreeError
from .._workspace.worktrees import forget_folders
from ..runners import Agent, Launch
from .checks import Checks
from .shared import Shared
from .starting import permissions_of, refuse_unless_honoured, start_agent
from .tasks_of_results import TasksOfResults
from .timeouts import RunTimeouts
from .waiting import PausedAgent, wait_for_provider


@enable_ki_protection  # Ctrl-C would go through the ladder's shield. The parent task takes it.
async def supervise(child: ChildRecord, ticket: AdmissionTicket, shared: Shared) -> None:
    """Run a child's attempts, and give the child its one result."""
    if child.parent is not None:
        shared.current_call.set(None)  # This task began with a copy of its caller's context.
    try:
        with child.scope, ticket:
            await ticket.wait()
            await shared.take_over(child)
            while True:
                try:
                    await wait_for_provider(child, ticket)
                    if child.cause is None:
                        await _attempt(child, ticket, shared)
                except WorktreeError as error:
                    child.attempt.decide(Cause(StopReason.WORKTREE_ERROR, str(error)))
                except Exception as error:  # The runner's entry or exit has raised this.
                    child.attempt.decide(Cause.runner_raised(error))
                    raise
                finally:
                    delay = child.end_attempt()
                if delay is None:
                    break
                ticket.step_aside()
                await trio.sleep(delay)
                await ticket.wait()
    finally:
        if child.cause is None:  # The child was cancelled in the queue.
            child.cancel("parent")
        await _finish(child, shared)


async def _attempt(child: ChildRecord, ticket: AdmissionTicket, shared: Shared) -> None:
    private = await shared.files_to_hide_from(child)
    async with (
        shared.folder(child, private) as folder,  # This exit commits a worktree.
        shared.commands(child, folder) as commands,
        shared.callbacks(child, folder.task, ticket) as callbacks,  # Subagents live in here.
    ):
        checks = Checks(child, folder, commands, callbacks)
        while True:
            with ReportTaker(child) as reports:
                launch = await shared.launch(child, folder, reports.take)
                if launch is not None:
                    async with shared.runner.open(launch) as agent:  # This exit is the ladder.
                        refuse_unless_honoured(child, launch.task, shared.runner)
                        await _run(child, agent, launch, checks, reports, shared.alarms)
            child.calls.end_call()
            await wait_for_provider(child, ticket)  # A wait keeps the folder, and no process.
            if child.cause is not None:
                break


async def _run(
    child: ChildRecord,
    agent: Agent,
    launch: Launch,
    checks: Checks,
    reports: ReportTaker,
    alarms: Alarms,
) -> None:
    attempt = child.attempt
    async with open_transparent_nursery() as nursery:
        try:
            await trio.lowlevel.checkpoint_if_cancelled()
            if child.cause is not None:
                return
            child.begin_run(agent, permissions_of(child, checks.task))
            reports.send_pauses_to(
                PausedAgent(child, nursery, saves=launch.saves_before_tools).take
            )
            with RunTimeouts(child, agent, nursery, alarms):
                await checks.set_up()
                if child.cause is None:
                    await start_agent(child, agent, launch.task.prompt, nursery.cancel_scope)
                while attempt.is_agent_wanted:
                    await attempt.at_rest.wait()
                    if attempt.is_agent_wanted:
                        complaint = await checks.judge()
                        if complaint is not None and child.reopen(complaint):
                            agent.prompt(complaint)
        except Exception as error:
            attempt.decide(Cause.runner_raised(error))
            raise
        except BaseException:
            if child.cause is None:  # The cause is fixed now, before the abort settles the agent.
                child.cancel("parent")
            raise
        finally:
            reports.send_pauses_to(None)
            if nursery.child_tasks:
                nursery.cancel_scope.cancel()


async def _finish(child: ChildRecord, shared: Shared) -> None:
    """Store the result, and only then publish it. Every wait here is shielded."""
    assert child.cause is not None
    try:
        result = build_result(child, child.cause)
        await shared.sessions.save(child, result)
        result = await _store(child, result, shared)
    except Exception as error:  # Those who wait for the child would otherwise wait for ever.
        result = build_bare_result(child, error)
        result = await _store(child, result, shared)
        raise
    finally:
        try:
            await shared.sessions.put_away(child, result)
            if child.task.worktree is not None:
                shared.services.get(TasksOfResults).remember(result, child.task)
                await forget_folders(shared.services, child.id)
        finally:
            child.finish(result)


async def _store(child: ChildRecord, result: Result[Any], shared: Shared) -> Result[Any]:
    return result if shared.journal is None else await shared.journal.commit(child, result)
