"""A child's whole life, as one tree of scopes."""

from contextlib import nullcontext

import attrs
import trio
from trio.lowlevel import enable_ki_protection

from ._admission import Place
from ._attempt import Cause
from ._callbacks import Calling, open_callbacks
from ._checks import Checks
from ._commands import Commands
from ._journal import Journal
from ._lifecycle import StopReason
from ._record import ChildRecord
from ._services import Services
from ._subagents import Spawn
from ._task import calls_back
from ._throttle import Throttle
from .runners import Agent, ChildRunner, Launch
from .worktrees import WorktreeError, open_folder


@attrs.frozen
class Shared:
    """What all of a supervisor's children use."""

    runner: ChildRunner
    services: Services
    journal: Journal | None
    throttle: Throttle
    calling: Calling
    spawn: Spawn


@enable_ki_protection  # Ctrl-C would go through the ladder's shield; the parent takes it instead.
async def supervise(child: ChildRecord, place: Place, shared: Shared) -> None:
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
        child.finish(await shared.journal.commit(child, result) if shared.journal else result)


async def _attempt(child: ChildRecord, place: Place, shared: Shared) -> None:
    services, task, keep = shared.services, child.task_for_attempt(), child.attempt.keep
    # Leaving these blocks is the ladder, the end of its subtree and of its checks' processes, and
    # then the commit.
    async with open_folder(task, child.id, len(child.attempts), services, keep) as folder:
        # A subagent may be at work in its parent's worktree.
        inherited = child.parent.attempt.folder_lock if child.parent else None
        child.attempt.folder_lock = inherited if folder.lock is None else folder.lock
        launch = Launch(
            child.id,
            folder.task,
            child.report,
            services,
            cwd_is_default=child.task.cwd is None,
            needs_price=child.spending.needs_price,
            folder_lock=child.attempt.folder_lock,
            descent=child.descent,
        )
        commands = Commands(services, folder.lock)
        own = (
            open_callbacks(child, folder.task, place, services, shared.spawn, shared.calling)
            if calls_back(task)
            else nullcontext()
        )
        try:
            async with commands, own as callbacks, shared.runner.open(launch) as agent:
                try:
                    await trio.lowlevel.checkpoint_if_cancelled()
                    if child.can_start():
                        await shared.throttle.wait()
                        with shared.throttle.at_work():
                            await _run(
                                child, agent, Checks(child, folder.task, commands, callbacks)
                            )
                except Exception as error:
                    child.blame_runner(error)
                    raise
                except BaseException:
                    child.cancel("parent")  # Latched now, before the abort settles the agent.
                    raise
        finally:
            child.report(commands.reaped)


async def _run(child: ChildRecord, agent: Agent, checks: Checks) -> None:
    if child.cause is not None:
        return
    attempt = child.attempt
    child.begin_attempt(agent)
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
