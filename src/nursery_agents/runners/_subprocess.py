"""A Pi process per child."""

import copy
import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Final

import trio

from .._errors import require_count
from .._scopes import once_per_run, open_transparent_nursery, protected_context
from .._services import open_services
from .._slots import Slots, Ticket
from .._task import environment_overlay
from ..pi.framing import DEFAULT_MAX_LINE_BYTES
from ..pi.invocation import PiOptions
from ..process.support import require_posix
from ..process.wardens import Wardens
from ._contract import Agent, ChildRunner, Launch
from ._ladder import Graces
from ._rpc_agent import RpcAgent

# A boot computes for a second or two. One that takes this long is waiting, and needs no core.
_LONGEST_BOOT: Final = 5.0

Words = Sequence[str | os.PathLike[str]]


class SubprocessRunner(ChildRunner):
    """Runs each child as `pi --mode rpc`, under a keeper that ends all that it starts.

    Args:
        command: How to run Pi. Default: `NURSERY_AGENTS_PI`, then `pi` on PATH, then the Pi
            from `nursery-agents install-pi`.
        args: More arguments for Pi, such as `["--no-extensions"]`.
        env: An overlay for every child's environment, beneath the task's own.
        graces: How long each rung of the ladder waits.
        max_line_bytes: A longer line from Pi is a `protocol_error`.
        allow_stray_lines: Make lines that are not events into diagnostics, not errors.
        max_boots: How many may boot at once. Default: one per core.

    Raises:
        RuntimeError: On Windows, where it needs WSL.
    """

    name = "subprocess-rpc"

    def __init__(
        self,
        command: Words | None = None,
        *,
        args: Words = (),
        env: Mapping[str, str | None] | None = None,
        graces: Graces | None = None,
        max_line_bytes: int = DEFAULT_MAX_LINE_BYTES,
        allow_stray_lines: bool = False,
        max_boots: int | None = None,
    ) -> None:
        require_posix()
        self._options = PiOptions(
            command=None if command is None else _words("command", command),
            args=_words("args", args),
            env=environment_overlay(env),
            max_line_bytes=require_count("max_line_bytes", max_line_bytes, minimum=1024),
            allow_stray_lines=allow_stray_lines,
        )
        if self._options.command == ():
            raise ValueError("command is empty")
        if not isinstance(graces, Graces | None):
            raise TypeError(f"graces must be like Graces(abort=2), not {graces!r}")
        self._graces = graces or Graces()
        self._boots = None if max_boots is None else Slots(require_count("max_boots", max_boots))

    def open(self, launch: Launch) -> AbstractAsyncContextManager[Agent]:
        return self._open(launch)

    def _for_another_process(self) -> ChildRunner | None:
        twin = copy.copy(self)
        twin._boots = None
        return twin if type(self) is SubprocessRunner else None

    @protected_context
    async def _open(self, launch: Launch) -> AsyncIterator[Agent]:
        with (self._boots or _boots_per_core()).join() as boot:
            await boot.wait()
            # A launch that came from no supervisor has no siblings to share a warden with.
            shared = open_services() if launch._services is None else nullcontext(launch._services)
            async with shared as services, open_transparent_nursery() as nursery:
                agent = RpcAgent(
                    launch, self._options, self._graces, services.get(Wardens), nursery
                )
                nursery.start_soon(_release_when_booted, boot, agent.booted)
                try:
                    await agent.resolve()
                    yield agent
                    await agent.flush()
                finally:
                    await agent.tear_down()


@trio.lowlevel.enable_ki_protection
async def _release_when_booted(boot: Ticket, booted: trio.Event) -> None:
    with boot, trio.move_on_after(_LONGEST_BOOT):
        await booted.wait()


@once_per_run
def _boots_per_core() -> Slots:
    """Cores belong to the machine, so runners share one limit unless they ask for their own."""
    affinity = getattr(os, "sched_getaffinity", None)
    return Slots(len(affinity(0)) if affinity else os.cpu_count() or 1)


def _words(name: str, words: Words) -> tuple[str, ...]:
    if isinstance(words, str | os.PathLike):
        raise TypeError(f"{name} must be a list, such as {[os.fspath(words)]!r}")
    return tuple(os.fspath(word) for word in words)
