"""The `run` command, which runs one child and prints its answer."""

import json as json_module
import os
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, Final

import attrs
import trio
from cyclopts import Parameter

from .. import Child, Persistent, Result, State, Supervisor, Task, open_supervisor
from .._util.framing import DEFAULT_MAX_LINE_BYTES
from .._values import events
from .._values.policies import limits_cost
from .._values.sandbox_combining import sandbox_in
from .._values.task import absolute_cwd
from ..runners import ChildRunner
from ..store import Store, StoreError
from ..store._store import STORE_VARIABLE
from .contexts import choose_context, find_sandboxed_predecessor, with_sessions_harness
from .ending import report_changes, report_result
from .exits import OK, UsageError
from .flags import TaskFlags
from .harnesses import check_pi_flags, explain_refusal
from .interrupts import Interrupts
from .progress import ChildProgress, showing_progress
from .prompt_file import read_prompt_file
from .runner_flags import PiFlags, RayFlags, Runtime
from .sandbox_flags import SandboxFlags, describe_guard
from .spending_flags import SpendingFlags
from .terminal import Terminal
from .text import json_line
from .work_flags import WorkFlags

# `--detach` waits this long for the child to start, so that an unknown agent or a missing key is
# reported here, where the user is looking.
_WATCHED_START_SECONDS: Final = 5


def run(
    prompt: str | None = None,
    /,
    *,
    prompt_file: Path | None = None,
    session: str | None = None,
    fork: str | None = None,
    detach: bool = False,
    store: Path | None = None,
    runtime: Runtime = "subprocess",
    metadata: str | None = None,
    json: bool = False,
    quiet: Annotated[bool, Parameter(alias="-q")] = False,
    task_flags: TaskFlags | None = None,
    work: WorkFlags | None = None,
    limits: SpendingFlags | None = None,
    pi: PiFlags | None = None,
    ray: RayFlags | None = None,
    terminal: Terminal,
) -> int:
    """Run one agent with your own set-up: the answer on stdout, progress on stderr.

    Exits with 0 if it completed, 1 if it failed, 2 on wrong usage, 124 if it timed out and 130
    if it was cancelled.

    Args:
        prompt: What to do. Without it, stdin is read. Put -- before one that starts with "-".
        prompt_file: A file that has the prompt.
        session: A saved session to begin or continue: its id or file, or a child's whole id.
        fork: A session, named in the same ways, from a copy of which to start.
        detach: Print the child's id and leave it running, in a saved session.
        store: Where to record it. Default: NURSERY_AGENTS_STORE, or your state folder.
        runtime: A process, a session in a host of Pi's, whichever the task needs, or that on Ray.
        metadata: A JSON object, for the JSON result.
        json: Print the whole result as one line of JSON.
        quiet: Print no progress.
    """
    if not terminal.has_stdout:
        raise UsageError("stdout is closed, so the answer would be lost")
    if prompt_file is not None:
        if prompt is not None:
            raise UsageError("give a prompt or --prompt-file, not both")
        prompt = read_prompt_file(prompt_file)
    task_flags = task_flags or TaskFlags()
    terminal.hide_secrets(task_flags.masker)
    work = work or WorkFlags()
    limits = limits or SpendingFlags()
    if work.worktree and (detach or session is not None):
        raise UsageError(
            "a saved session belongs to one folder, so --worktree goes with neither --session nor "
            "--detach"
        )
    try:
        Path(task_flags.cwd or "").absolute()  # This raises if the current folder has been deleted.
        records = Store(store)
        task_flags.sandbox.check(is_on_ray=runtime == "ray")
        task: Task = Task(
            _read_prompt(terminal) if prompt is None else prompt,
            metadata=None if metadata is None else json_module.loads(metadata),
            context=choose_context(session, fork, records, detach=detach),
            on_shutdown="detach" if detach else "cancel",
            **task_flags.task_fields(),
            **work.task_fields(),
            **limits.task_fields(),
        )
        task = _keep_sandbox(with_sessions_harness(task), task_flags.sandbox, records, terminal)
        ray = (ray or RayFlags()).forwarding(task_flags.sandbox, task.sandbox)
        pi = pi or PiFlags()
        check_pi_flags(pi, [task.harness])
        runner = pi.runner(runtime, ray)
        refusal = explain_refusal(task, runner, runtime, needs_price=limits_cost(task.budget))
        if refusal is not None:
            raise UsageError(refusal)
        if task.sandbox:
            require_possible = task_flags.sandbox.require_possible
            trio.run(require_possible, task.sandbox, runtime, ray.address, absolute_cwd(task))
    except json_module.JSONDecodeError as error:
        raise UsageError(f"--metadata is not JSON: {error}") from None
    except FileNotFoundError:
        raise UsageError("the current folder no longer exists") from None
    except (TypeError, ValueError) as error:
        raise UsageError(str(error)) from None

    # A home that is read-only, as in many containers, is no reason not to run.
    needs_store = detach or store is not None or bool(os.environ.get(STORE_VARIABLE))
    opening = _open_supervisor(
        runner, limits.provider_wait, records, terminal, needs_store=needs_store
    )
    interrupts = Interrupts()
    if task.worktree is not None and not quiet:
        guard = describe_guard(task.sandbox, has_worktrees=True, is_here=ray.address is None)
        terminal.say(f"worktree: only what is committed in {task.worktree.base}. Sandbox: {guard}")
    with showing_progress(terminal, quiet=quiet or detach) as progress:
        result = interrupts.run(partial(_supervise, task, opening, progress, interrupts))
    if detach and _has_begun(result):
        terminal.emit(json_line(result) if json else f"{result.id}\n")
        return OK
    code = report_result(terminal, result, as_json=json, quiet=quiet)
    report_changes(terminal, result, cwd=task.cwd, quiet=quiet)
    return code


def _keep_sandbox(task: Task, flags: SandboxFlags, store: Store, terminal: Terminal) -> Task:
    """Return the task with the sandbox of the session that it goes on with, if there was one."""
    earlier = find_sandboxed_predecessor(task.context, store)
    if earlier is None:
        return task
    if task.sandbox is None:
        terminal.say("note: the session had a sandbox, which is kept unless you add --no-sandbox")
    task = attrs.evolve(task, sandbox=flags.laid_over(sandbox_in(earlier)))
    # Without a sandbox, such a task starts in the folder that the session's file names.
    if task.cwd is None and isinstance(task.context, Persistent) and task.context.by_path:
        return attrs.evolve(task, cwd=earlier.cwd)
    return task


@asynccontextmanager
async def _open_supervisor(
    runner: ChildRunner,
    provider_wait: float,
    store: Store,
    terminal: Terminal,
    *,
    needs_store: bool,
) -> AsyncIterator[Supervisor]:
    """Open a supervisor, which goes without a store that cannot be opened unless `needs_store`."""
    open_with = partial(open_supervisor, runner=runner, provider_wait=provider_wait)
    async with AsyncExitStack() as stack:
        try:
            supervisor = await stack.enter_async_context(open_with(store=store))
        except StoreError as error:
            if needs_store:
                raise
            terminal.complain(f"this run is not recorded: {error}")
            supervisor = await stack.enter_async_context(open_with())
        yield supervisor


async def _supervise(
    task: Task,
    opening: AbstractAsyncContextManager[Supervisor],
    progress: ChildProgress | None,
    interrupts: Interrupts,
) -> Result:
    detach = task.on_shutdown == "detach"
    async with opening as supervisor:
        child = supervisor.spawn(task)
        interrupts.forward_to(supervisor)
        if progress is not None:
            await progress.follow(child)
        if detach:
            await _watch_start(child)
    if detach and child.result is not None and _has_begun(child.result):
        return child.result  # `wait` would tell `prune` that somebody has read the answer.
    return await child.wait()


def _has_begun(result: Result) -> bool:
    return any(each.state in (State.RUNNING, State.DETACHED) for each in result.transitions)


async def _watch_start(child: Child) -> None:
    """Wait a short while for the child to run or to end."""
    with trio.move_on_after(_WATCHED_START_SECONDS):
        async with child.events() as stream:
            async for event in stream:
                if isinstance(event, events.StateChanged) and event.state is State.RUNNING:
                    break


def _read_prompt(terminal: Terminal) -> str:
    if terminal.stdin is None or terminal.stdin_is_tty:
        raise UsageError("give a prompt, as an argument or on stdin")
    data = terminal.stdin.read(DEFAULT_MAX_LINE_BYTES + 1)
    if len(data) > DEFAULT_MAX_LINE_BYTES:
        raise UsageError(f"the prompt on stdin is over {DEFAULT_MAX_LINE_BYTES:,} bytes")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UsageError(f"the prompt on stdin must be UTF-8: {error}") from None
