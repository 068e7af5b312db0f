"""`nursery-agents run`"""

import json as json_module
import os
import sys
from contextlib import AsyncExitStack, nullcontext
from functools import partial
from pathlib import Path
from typing import Annotated, Final

import trio
from cyclopts import Parameter
from rich.console import Console

from .. import Child, Result, State, Task, open_supervisor
from .._values import events
from ..pi.framing import DEFAULT_MAX_LINE_BYTES
from ..runners import ChildRunner
from ..store import Store, StoreError
from ..store._store import STORE_VARIABLE
from .contexts import choose_context
from .ending import report
from .interrupts import Interrupts
from .narrator import Narrator
from .options import PiFlags, RayFlags, Repeated, Runtime
from .terminal import OK, UsageError, complain, emit, hide_secrets, json_line, live_view

# Long enough to report an unknown agent or a missing key here, where the user is looking.
_WATCHED_START_SECONDS: Final = 5


def run(
    prompt: str | None = None,
    /,
    *,
    agent: str | None = None,
    session: str | None = None,
    fork: str | None = None,
    detach: bool = False,
    store: Path | None = None,
    runtime: Runtime = "subprocess",
    cwd: Path | None = None,
    model: str | None = None,
    thinking: str | None = None,
    tools: str | None = None,
    system_prompt: str | None = None,
    image: Repeated = None,
    key: str | None = None,
    metadata: str | None = None,
    json: bool = False,
    quiet: Annotated[bool, Parameter(alias="-q")] = False,
    pi: PiFlags | None = None,
    ray: RayFlags | None = None,
) -> int:
    """Run one agent with your own Pi set-up: the answer on stdout, progress on stderr.

    Exits with 0 if it completed, 1 if it failed, 2 on wrong usage, 124 if it timed out and 130
    if it was cancelled.

    Args:
        prompt: What to do. Without it, stdin is read. Put -- before one that starts with "-".
        agent: A named agent, as `nursery-agents agents` lists them.
        session: A saved session to begin or continue: its id or file, or a child's whole id.
        fork: A session, named in the same ways, from a copy of which to start.
        detach: Print the child's id and leave it running, in a saved session.
        store: Where to record it. Default: NURSERY_AGENTS_STORE, or your state folder.
        runtime: A Pi process, a session in a host, whichever the task needs, or that on Ray.
        cwd: The agent's working folder.
        model: Pi's name for a model, best as provider/id.
        thinking: off, minimal, low, medium, high, xhigh or max.
        tools: The only tools allowed, separated by commas.
        system_prompt: Text to append to Pi's system prompt.
        image: A file to show with the prompt, from the working folder. May be repeated.
        key: Your name for the task, for the JSON result.
        metadata: A JSON object, for the JSON result.
        json: Print the whole result as one line of JSON.
        quiet: Print no progress.
    """
    if sys.stdout is None:
        raise UsageError("stdout is closed, so the answer would be lost")
    pi = pi or PiFlags()
    hide_secrets(pi.masker)
    try:
        (cwd or Path()).absolute()  # It raises if the current folder has been deleted.
        task: Task = Task(
            _read_prompt() if prompt is None else prompt,
            cwd=cwd,
            model=model,
            thinking=thinking,
            system_prompt=system_prompt,
            key=key,
            metadata=None if metadata is None else json_module.loads(metadata),
            context=choose_context(session, fork, store, detach=detach),
            agent=agent,
            on_shutdown="detach" if detach else "cancel",
            images=image or (),
            **pi.task_fields(tools),
        )
        runner = pi.runner(runtime, ray or RayFlags())
    except json_module.JSONDecodeError as error:
        raise UsageError(f"--metadata is not JSON: {error}") from None
    except FileNotFoundError:
        raise UsageError("the current folder no longer exists") from None
    except (TypeError, ValueError) as error:
        raise UsageError(str(error)) from None

    narrator, interrupts = None if quiet or detach else Narrator(), Interrupts()
    with live_view(Console(stderr=True), narrator.view) if narrator else nullcontext():
        result = interrupts.run(partial(_supervise, task, runner, store, narrator, interrupts))
    if not (detach and _has_begun(result)):
        return report(result, as_json=json, quiet=quiet)
    emit(json_line(result) if json else f"{result.id}\n")
    return OK


async def _supervise(
    task: Task,
    runner: ChildRunner,
    store: Path | None,
    narrator: Narrator | None,
    interrupts: Interrupts,
) -> Result:
    detach = task.on_shutdown == "detach"
    async with AsyncExitStack() as stack:
        opened = partial(open_supervisor, runner=runner)
        try:
            supervisor = await stack.enter_async_context(opened(store=Store(store)))
        except StoreError as error:
            # A home that is read-only, as in many containers, is no reason not to run.
            if detach or store is not None or os.environ.get(STORE_VARIABLE):
                raise
            complain(f"this run is not recorded: {error}")
            supervisor = await stack.enter_async_context(opened())
        child = supervisor.spawn(task)
        interrupts.guard(supervisor)
        if narrator is not None:
            await narrator.follow(child)
        if detach:
            await _watch_start(child)
    if detach and child.result is not None and _has_begun(child.result):
        return child.result  # `wait` would tell `prune` that somebody has read the answer.
    return await child.wait()


def _has_begun(result: Result) -> bool:
    return any(each.state in (State.RUNNING, State.DETACHED) for each in result.transitions)


async def _watch_start(child: Child) -> None:
    with trio.move_on_after(_WATCHED_START_SECONDS):
        async with child.events() as stream:
            async for event in stream:
                if isinstance(event, events.StateChanged) and event.state is State.RUNNING:
                    break


def _read_prompt() -> str:
    if sys.stdin is None or sys.stdin.isatty():
        raise UsageError("give a prompt, as an argument or on stdin")
    data = sys.stdin.buffer.read(DEFAULT_MAX_LINE_BYTES + 1)
    if len(data) > DEFAULT_MAX_LINE_BYTES:
        raise UsageError(f"the prompt on stdin is over {DEFAULT_MAX_LINE_BYTES:,} bytes")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UsageError(f"the prompt on stdin must be UTF-8: {error}") from None
