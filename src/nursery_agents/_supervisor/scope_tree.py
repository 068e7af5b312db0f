"""A child's whole life, as one tree of scopes."""

import trio
from trio.lowlevel import enable_ki_protection

from .._child.attempt import Cause
from .._child.record import ChildRecord
from .._limits.admission import AdmissionTicket
from .._values.lifecycle import StopReason
from .._values.permissions import Permissions
from .._workspace.commands import open_commands
from .._workspace.worktrees import WorktreeError, forget_folders
from ..runners import Agent
from .checks import Checks
from .shared import Shared


@enable_ki_protection  # Ctrl-C would go through the ladder's shield; the parent takes it instead.
async def supervise(child: ChildRecord, place: AdmissionTicket, shared: Shared) -> None:
    if child.parent is not None:
        shared.calling.set(None)  # This task began with a copy of its caller's.
    try:
        with child.scope, place:
            await place.wait()
            while True:
                try:
                    await _attempt(child, place, shared)
                except WorktreeError as error:
                    child.decide(Cause(StopReason.WORKTREE_ERROR, str(error)))
                except Exception as error:  # From the runner's entry or exit.
                    child.blame_runner(error)
                    raise
                finally:
                    delay = child.end_attempt()
                if delay is None:
                    break
                await place.step_aside(delay)
    finally:
        child.cancel("parent")  # Counts only if nothing came first: it was still queued.
        result = child.conclude()
        if shared.journal is not None:
            result = await shared.journal.commit(child, result)
        if child.task.worktree is not None:
            await forget_folders(shared.services, child.id)
        child.finish(result)


async def _attempt(child: ChildRecord, place: AdmissionTicket, shared: Shared) -> None:
    async with (
        shared.folder(child) as folder,  # Its exit commits a worktree.
        open_commands(shared.services, folder.lock, child.report) as commands,
        shared.callbacks(child, folder.task, place) as callbacks,  # Its subtree is in here.
        shared.runner.open(shared.launch(child, folder)) as agent,  # Its exit is the ladder.
    ):
        try:
            await trio.lowlevel.checkpoint_if_cancelled()
            if child.can_start():
                await shared.throttle.wait()
                with shared.throttle.at_work():
                    permissions = child.permissions_for(folder.task)
                    checks = Checks(child, permissions, folder, commands, callbacks)
                    await _run(child, agent, permissions, checks)
        except Exception as error:
            child.blame_runner(error)
            raise
        except BaseException:
            child.cancel("parent")  # Latched now, before the abort settles the agent.
            raise


async def _run(child: ChildRecord, agent: Agent, permissions: Permissions, checks: Checks) -> None:
    if child.cause is not None:
        return
    attempt = child.attempt
    child.begin_attempt(agent, permissions)
    with trio.move_on_after(child.limits.run) as run_scope:
        await checks.set_up()
        if child.cause is None:
            await agent.start()
        if child.cause is None:
            agent.prompt(child.task.prompt)
        child.push_start_deadline()
        if await attempt.start_deadline.passes_before(attempt.past_start, agent.catch_up):
            error = f"the prompt was not accepted within {child.limits.start:g} s"
            child.decide(Cause(StopReason.START_TIMEOUT, error))
        while child.cause is None:
            if await attempt.idle_deadline.passes_before(attempt.at_rest, agent.catch_up):
                during = f" in {tool.summary}" if (tool := child.progress.running_tool) else ""
                error = f"no progress for {child.silence_limit:g} s{during}"
                child.decide(Cause(StopReason.IDLE_TIMEOUT, error))
            elif child.cause is None and (complaint := await checks.judge()) and child.reopen():
                agent.prompt(complaint)
    if run_scope.cancelled_caught:
        await agent.catch_up(trio.current_time() - run_scope.deadline)
        child.decide(Cause(StopReason.RUN_TIMEOUT, f"not done after {child.limits.run:g} s"))
