"""The `attach` command, which follows a child of any process to its end."""

import os
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Final

import trio
from cyclopts import Parameter

from .. import Child, ChildFinishedError, Result, State, open_supervisor
from ..store import ChildStatus, Store, StoreError
from .ending import report_result
from .event_text import LogFormatter
from .exits import CANCELLED, checking_arguments
from .interrupts import Interrupts
from .terminal import Terminal

_CANCEL: Final = "/cancel"


def attach(
    child: str,
    /,
    *,
    json: bool = False,
    quiet: Annotated[bool, Parameter(alias="-q")] = False,
    batch: str | None = None,
    store: Path | None = None,
    terminal: Terminal,
) -> int:
    """Stream a child from its start, and end as `run` would. Ctrl-C leaves it running.

    On a terminal, a line that you type steers it, and /cancel cancels it.

    Args:
        child: Its id or the start of that, its key, or its session's id.
        json: Print the whole result as one line of JSON.
        quiet: Print no progress.
        batch: Look for the child only in this batch.
        store: Default: NURSERY_AGENTS_STORE, or your state folder.
    """
    with checking_arguments():
        records = Store(store)
        found = trio.run(records._find, child, batch).status
    interrupts = Interrupts()
    result = interrupts.run(partial(_attach, records, found, quiet, interrupts, terminal))
    if result.state is State.DETACHED and interrupts.received and not json:
        terminal.say(f"it goes on; to come back: nursery-agents attach {result.id}")
        return CANCELLED
    answer_is_on_screen = not quiet and terminal.stdout_is_tty and terminal.stderr_is_tty
    with_answer = json or not (answer_is_on_screen or result.state is State.DETACHED)
    return report_result(terminal, result, as_json=json, quiet=quiet, with_answer=with_answer)


async def _attach(
    store: Store, found: ChildStatus, quiet: bool, interrupts: Interrupts, terminal: Terminal
) -> Result:
    formatter = LogFormatter()
    async with open_supervisor(store=store) as supervisor:
        child = await supervisor.attach(found.id)
        interrupts.forward_to(supervisor)
        async with child.events() as stream, trio.open_nursery() as nursery:
            keyboard = _find_keyboard(terminal)
            if keyboard is not None and not found.state.is_terminal:
                nursery.start_soon(_pass_on_typing, keyboard, child, terminal)
                terminal.say(f"type a line to steer it, or {_CANCEL}; Ctrl-C leaves it running")
            async for event in stream:
                text = "" if quiet else formatter.format(event)
                if text:
                    await trio.to_thread.run_sync(partial(terminal.say, text, end=""))
            nursery.cancel_scope.cancel()
    return await child.wait()


def _find_keyboard(terminal: Terminal) -> int | None:
    """Return stdin's descriptor, if stdin is a terminal and this process is in its foreground.

    Piped input may be meant for a shell's loop, and a background job is stopped if it reads.
    """
    with suppress(OSError):
        if terminal.stdin is not None and os.tcgetpgrp(terminal.stdin.fileno()) == os.getpgrp():
            return terminal.stdin.fileno()
    return None


async def _pass_on_typing(keyboard: int, child: Child, terminal: Terminal) -> None:
    """Steer or cancel the child with each line that the user types."""
    while True:
        await trio.lowlevel.wait_readable(keyboard)
        try:
            typed = os.read(keyboard, 64 * 1024)  # A terminal gives one line at a time.
        except OSError:
            return
        if not typed:
            return
        line = typed.decode(errors="replace").strip()
        try:
            if line == _CANCEL:
                child.cancel()
            elif line:
                await child.steer(line)
                terminal.say("sent: the agent gets that as soon as it can take a message")
        except (ChildFinishedError, StoreError) as error:
            terminal.complain(str(error))
