"""The shell commands of a child in a shared host, under a keeper that is started on first use."""

from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any, Final

import trio
from trio.lowlevel import enable_ki_protection

from ..pi.host import frames
from ..process.commands import CommandKeeper
from ..process.limits import name_limit
from ._shared_host import Host

_COMMANDS_AT_ONCE: Final = 64  # The keeper's answers to this many fit in its line.


class Shell:
    def __init__(
        self,
        host: Host,
        number: int,
        variables: Mapping[str, str],
        open_keeper: Callable[[], Awaitable[tuple[CommandKeeper, str] | None]],
        nursery: trio.Nursery,
    ) -> None:
        """`open_keeper` returns one and its temporary folder, or None if the child has failed."""
        self._host = host
        self._number = number
        self._variables = variables
        self._open_keeper = open_keeper
        self._nursery = nursery
        self._kept: tuple[CommandKeeper, str] | None = None
        self._opened: trio.Event | None = None
        self._turns = trio.Semaphore(_COMMANDS_AT_ONCE)
        self._tasks: dict[int | None, trio.CancelScope] = {}  # By command; None opens the keeper.
        self._changes = trio.lowlevel.ParkingLot()
        self._stopped = False

    def obey(self, order: frames.Control) -> None:
        if order["type"] == "run" and not self._stopped:
            if self._opened is None:
                self._opened = trio.Event()
                self._start(None, partial(self._open, self._opened))
            self._start(order["command"], partial(self._run, order, self._opened))
        elif (scope := self._tasks.get(order["command"])) is not None:
            scope.cancel()

    async def stop(self) -> None:
        """Stop the running commands, and take no more. The caller shields this."""
        self._stopped = True
        for scope in self._tasks.values():
            scope.cancel()
        while self._tasks:
            await self._changes.park()

    def _start(self, key: int | None, work: Callable[[], Awaitable[None]]) -> None:
        # An outer cancellation must not stop a command before the agent has been told to.
        scope = self._tasks[key] = trio.CancelScope(shield=True)

        @enable_ki_protection
        async def run() -> None:
            try:
                with scope:
                    await work()
            finally:
                del self._tasks[key]
                self._changes.unpark_all()

        self._nursery.start_soon(run)

    async def _open(self, opened: trio.Event) -> None:
        self._kept = await self._open_keeper()
        opened.set()

    async def _run(self, order: frames.Control, opened: trio.Event) -> None:
        await opened.wait()
        if self._kept is None:
            return
        (keeper, folder), command = self._kept, order["command"]
        env = {**order["env"], **self._variables, "TMPDIR": folder}
        reply: dict[str, Any] = {"type": "ran", "command": command}
        try:
            async with self._turns:
                consume = partial(self._pass_on, command)
                reply["code"] = await keeper.run(order["argv"], order["cwd"], env, consume)
        except (OSError, ValueError) as error:
            reply["error"] = name_limit(f"The command could not be run: {error}")
        self._host.send(frames.control(self._number, reply))

    async def _pass_on(self, command: int, data: bytes) -> None:
        self._host.send(frames.output(self._number, command, data))
        await self._host.wait_for_room()
