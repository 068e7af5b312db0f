"""The `merge` function: sorting results by repository, and running a queue in each."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AsyncExitStack
from typing import Any

import trio
from trio.lowlevel import enable_ki_protection

from .._supervisor.map_results import Stop
from .._supervisor.supervisor import Supervisor
from .._util.errors import SupervisorClosedError, require_switch, require_text
from .._util.public import public_in
from .._util.scopes import open_transparent_nursery
from .._values.lifecycle import State
from .._values.policies import Command, checked_command
from .._values.result import Result
from .._values.task_checks import environment_overlay
from .._workspace.branches.states import group_by_repository, work_of
from .._workspace.commands import Commands
from .._workspace.git import WorktreeError
from .outcome import LeftOut, Merged, MergeError, RefusedError
from .queue import Say
from .repository_merge import RepositoryMerge
from .resolved_earlier import with_earlier_resolutions
from .sending_back import Sender
from .target import open_target


@public_in("nursery_agents")
@enable_ki_protection
async def merge(
    supervisor: Supervisor,
    results: Iterable[Result[Any]],
    *,
    into: str,
    verify: str | Sequence[str | os.PathLike[str]],
    resolve: bool = False,
    env: Mapping[str, str | None] | None = None,
) -> Merged:
    """Merge the branches of completed results into one branch that passes a check.

    The branch gets a commit for each result, in the order given, and only ever moves to a commit
    that has passed. No checkout is touched. To go on after any interruption, call this again.

    The check runs the agents' work, so it has a sandbox if the supervisor or any result has one.

    Args:
        supervisor: Runs the checks, each under its run timeout, and any agents.
        results: Results of tasks with a `Worktree`, from any number of repositories.
        into: The branch. Where it does not exist, it is made from the results' base.
        verify: A line for `sh`, or a program and its arguments, which passes by exiting with 0.
        resolve: Send work that conflicts or fails back to the agent that wrote it.
        env: Variables for the check and the agents, over those of the tasks. Results that another
            supervisor gave need the values of their tasks' `env` here.

    Raises:
        MergeError: The branch is checked out, somebody else has moved it, git has failed, or
            the check cannot have its sandbox.
        SupervisorClosedError: The supervisor has been shut down.
    """
    if not isinstance(supervisor, Supervisor):
        kind = type(supervisor)
        raise TypeError(
            f"this merge takes trio's Supervisor, not a {kind.__module__}.{kind.__name__}. "
            "The modules aio and sync each have a merge of their own"
        )
    require_switch("resolve", resolve)
    sender = Sender(supervisor._core, environment_overlay(env))
    return await run_merge(sender, results, into, verify, resolve=resolve, say=_say_nothing)


@enable_ki_protection
async def run_merge(
    sender: Sender,
    results: Iterable[Result[Any]],
    into: str,
    verify: str | Sequence[str | os.PathLike[str]],
    *,
    resolve: bool,
    say: Say,
    batch: str | None = None,
) -> Merged:
    """Do `merge`, and pass a line on each step to `say`. Cancelling `batch` stops the merge."""
    if "\0" in require_text("into", into):
        raise ValueError("into contains NUL")
    command = checked_command(verify)
    if command is None:
        raise TypeError("a merge needs a command as verify")
    given = list(results)
    if not all(isinstance(result, Result) for result in given):
        raise TypeError("merge takes the results of children")
    stopping = sender.core.stopping
    stopping.require_open()
    given = await with_earlier_resolutions(sender.core, given)
    unique = list({result.id: result for result in given}.values())
    outcomes = []

    # This runs in a task of its own, because Ctrl-C goes through the main task's shields.
    @enable_ki_protection
    async def run() -> None:
        try:
            outcomes.append(await _merge_all(sender, unique, into, command, resolve, say))
        except (WorktreeError, OSError) as error:
            raise MergeError(str(error)) from None

    def stop_on_shutdown(stop: Stop) -> None:
        if stop.reason == "shutdown":
            scope.cancel()

    with trio.CancelScope() as scope:
        stopping.add_block(stop_on_shutdown, batch)
        try:
            async with open_transparent_nursery() as nursery:
                nursery.start_soon(run)
        finally:
            stopping.remove_block(stop_on_shutdown)
    if not outcomes:
        raise SupervisorClosedError("this supervisor was shut down during the merge")
    return outcomes[0]


async def _merge_all(
    sender: Sender,
    results: Sequence[Result[Any]],
    into: str,
    command: Command,
    resolve: bool,
    say: Say,
) -> Merged:
    completed = [result for result in results if result.state is State.COMPLETED]
    missing = sender.missing_variables(result for result in completed if result.changes)
    if missing:
        raise RefusedError(
            f"the tasks had these variables, whose values are not stored: {', '.join(missing)}. "
            "Give them in `env`"
        )
    fates: dict[str, Result[Any] | LeftOut] = {}
    commits = {}
    checks = 0
    by_id = {result.id: result for result in results}
    async with AsyncExitStack() as stack:
        commands = await stack.enter_async_context(Commands(sender.core.services, spared=True))
        groups = await group_by_repository(commands, filter(None, map(work_of, completed)))
        merges = []
        for repository, works in groups.items():  # Any refusal comes before any change.
            target = await stack.enter_async_context(open_target(commands, repository, into))
            rows = [by_id[work.child_id] for work in works]
            merges.append(await RepositoryMerge.prepare(commands, sender, target, rows, command))
        for each in merges:
            if len(merges) > 1:
                await say(f"in {each.target.repository.top}:")
            fates |= await each.run(resolve=resolve, say=say)
            checks += each.check.runs
            if each.target.tip is not None:
                commits[each.target.repository.top] = each.target.tip
    in_order = [fates.get(result.id) or _explain_unmergeable(result) for result in results]
    return Merged(
        commits=commits,
        included=tuple(fate for fate in in_order if isinstance(fate, Result)),
        left_out=tuple(fate for fate in in_order if isinstance(fate, LeftOut)),
        checks=checks,
    )


def _explain_unmergeable(result: Result[Any]) -> LeftOut:
    if result.state is not State.COMPLETED:
        detail = f"it did not complete ({result.stop_reason}): {result.error}"
        return LeftOut(result=result, reason="not_completed", detail=detail)
    detail = (
        f"there is no repository at {result.task.cwd}" if result.changes else "it had no worktree"
    )
    return LeftOut(result=result, reason="no_branch", detail=detail)


async def _say_nothing(line: str) -> None:
    await trio.lowlevel.checkpoint()
