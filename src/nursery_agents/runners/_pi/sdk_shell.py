"""Running the shell commands of a child in a shared host, outside that host."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, nullcontext
from functools import partial
from typing import Any, Final

import trio
from trio.lowlevel import enable_ki_protection

from ..._util.deadline import Deadline, give_time_back
from ..._util.scopes import open_transparent_nursery
from ...pi.host import frames
from ...process.commands import CommandKeeper
from ...process.limits import descriptors, name_limit
from .shared_host import SharedHost

_COMMANDS_AT_ONCE: Final = 64  # The keeper's answers to this many fit in its socket's buffer.


class Shell:
    """One child's shell commands, which run under a keeper that is started on first use.

    Args:
        number: The child's number in its host.
        variables: What to add to the environment of each command. None removes a variable.
        open_keeper: Returns a keeper and its temporary folder, or None if the child has failed.
    """

    def __init__(
        self,
        host: SharedHost,
        number: int,
        variables: Mapping[str, str | None],
        open_keeper: Callable[[], Awaitable[tuple[CommandKeeper, str] | None]],
        nursery: trio.Nursery,
    ) -> None:
        self._host = host
        self._number = number
        self._variables = variables
        self._open_keeper = open_keeper
        self._nursery = nursery
        self._keeper_and_folder: tuple[CommandKeeper, str] | None = None
        self._opened: trio.Event | None = None
        self._turns = trio.Semaphore(_COMMANDS_AT_ONCE)
        self._reserved_pipe = trio.StrictFIFOLock()
        # The keys are the commands' numbers, and None for the task that opens the keeper.
        self._tasks: dict[int | None, trio.CancelScope] = {}
        self._changes = trio.lowlevel.ParkingLot()
        self._is_stopped = False

    def handle_order(self, order: frames.Control) -> None:
        """Run or stop a command, as the host asks."""
        if order["type"] == "run" and not self._is_stopped:
            if self._opened is None:
                self._opened = trio.Event()
                self._start(None, partial(self._open, self._opened))
            self._start(order["command"], partial(self._run, order, self._opened))
        elif order["command"] in self._tasks:
            self._tasks[order["command"]].cancel()

    async def stop(self) -> None:
        """Stop the running commands, and take no more. The caller shields this."""
        self._is_stopped = True
        for scope in self._tasks.values():
            scope.cancel()
        while self._tasks:
            await self._changes.park()

    def _start(self, key: int | None, work: Callable[[], Awaitable[None]]) -> None:
        # An outer cancellation must not stop a command before the agent has been told to stop.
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
        self._keeper_and_folder = await self._open_keeper()
        opened.set()

    async def _run(self, order: frames.Control, opened: trio.Event) -> None:
        await opened.wait()
        if self._keeper_and_folder is None:
            return
        keeper, folder = self._keeper_and_folder
        layers = {**order["env"], **self._variables, "TMPDIR": folder}
        env = {name: value for name, value in layers.items() if value is not None}
        reply: dict[str, Any] = {"type": "ran", "command": order["command"]}
        consume = partial(self._pass_on, order["command"])
        time_limit = _time_limit(order["timeout"]) if "timeout" in order else nullcontext()
        try:
            async with self._turn(), time_limit:
                reply["code"] = await keeper.run(order["argv"], order["cwd"], env, consume)
        except (OSError, ValueError) as error:
            reply["error"] = name_limit(f"The command could not be run: {error}")
        self._host.send(frames.control(self._number, reply))

    @asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        """Wait until a command may run.

        The child has reserved the descriptors for one command's pipe. More commands run at the
        same time only while other descriptors are free.
        """
        async with self._turns:
            if self._reserved_pipe.locked() and descriptors().has_room_for(2):
                with descriptors().overdraw(2):
                    yield
            else:
                async with self._reserved_pipe:
                    yield

    async def _pass_on(self, command: int, data: bytes) -> None:
        self._host.send(frames.output(self._number, command, data))
        await self._host.wait_for_room()


@asynccontextmanager
async def _time_limit(seconds: float) -> AsyncIterator[None]:
    """Act as `move_on_after`, but spare a command that ended while the event loop was blocked."""
    deadline = Deadline()
    deadline.move_to(trio.current_time() + seconds)

    @enable_ki_protection
    async def watch(scope: trio.CancelScope) -> None:
        if await deadline.passes_before(trio.Event(), give_time_back):
            scope.cancel()

    async with open_transparent_nursery() as nursery:
        nursery.start_soon(watch, nursery.cancel_scope)
        yield
        nursery.cancel_scope.cancel()
