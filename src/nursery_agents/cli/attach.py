"""`nursery-agents attach`"""

import os
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Final

import trio
from cyclopts import Parameter

from .. import Child, ChildFinishedError, Result, State, open_supervisor
from ..store import ChildStatus, Store, StoreError
from .ending import report
from .interrupts import Interrupts
from .narrator import Chronicle
from .terminal import CANCELLED, complain, is_terminal, run_command, say

_CANCEL: Final = "/cancel"


def attach(
    child: str,
    /,
    *,
    json: bool = False,
    quiet: Annotated[bool, Parameter(alias="-q")] = False,
    store: Path | None = None,
) -> int:
    """Stream a child from its start, and end as `run` would. Ctrl-C leaves it running.

    On a terminal, a line that you type steers it, and /cancel cancels it.

    Args:
        child: Its id or the start of that, or its session's id.
        json: Print the whole result as one line of JSON.
        quiet: Print no progress.
        store: Default: NURSERY_AGENTS_STORE, or your state folder.
    """
    found = run_command(partial(Store(store).status, child))
    interrupts = Interrupts()
    result = interrupts.run(partial(_attach, Store(store), found, quiet, interrupts))
    was_shown = not quiet and is_terminal(sys.stdout) and is_terminal(sys.stderr)
    if result.state is State.DETACHED and interrupts.received and not json:
        say(f"it goes on; to come back: nursery-agents attach {result.id}")
        return CANCELLED
    with_answer = json or not (was_shown or result.state is State.DETACHED)
    return report(result, as_json=json, quiet=quiet, with_answer=with_answer)


async def _attach(store: Store, found: ChildStatus, quiet: bool, interrupts: Interrupts) -> Result:
    chronicle = Chronicle()
    async with open_supervisor(store=store) as supervisor:
        child = await supervisor.attach(found.id)
        interrupts.guard(supervisor)
        async with child.events() as stream, trio.open_nursery() as nursery:
            if not found.state.is_terminal and _has_the_keyboard():
                nursery.start_soon(_pass_on_typing, child)
                say(f"type a line to steer it, or {_CANCEL}; Ctrl-C leaves it running")
            async for event in stream:
                if not quiet and (text := chronicle.tell(event)):
                    await trio.to_thread.run_sync(partial(say, text, end=""))
            nursery.cancel_scope.cancel()
    return await child.wait()


def _has_the_keyboard() -> bool:
    """Piped input may be meant for a shell's loop, and a background job that reads is stopped."""
    with suppress(OSError):
        return os.tcgetpgrp(0) == os.getpgrp()
    return False


async def _pass_on_typing(child: Child) -> None:
    while True:
        await trio.lowlevel.wait_readable(0)
        try:
            if not (typed := os.read(0, 64 * 1024)):  # A terminal gives a line at a time.
                return
        except OSError:
            return
        try:
            if (line := typed.decode(errors="replace").strip()) == _CANCEL:
                child.cancel()
            elif line:
                await child.steer(line)
                say("sent: it gets that before its next model call")
        except (ChildFinishedError, StoreError) as error:
            complain(str(error))
