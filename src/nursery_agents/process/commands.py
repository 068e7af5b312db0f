"""Runs commands under a keeper, which later ends the processes that they leave behind."""

import itertools
import math
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import closing, suppress
from typing import Final

import trio
from trio.lowlevel import enable_ki_protection

from .._util.scopes import open_transparent_nursery
from .keeper_client import KeeperClient, encode_command
from .keeper_servers import KeeperServers
from .keepers import messages

# A background job may hold the pipe open after the command has exited. So, as in Pi, this much
# silence after the exit ends the output.
_QUIET_SECONDS: Final = 0.1
_READ_BYTES: Final = 64 * 1024

Consume = Callable[[bytes], Awaitable[None]]


class CommandKeeper(KeeperClient):
    """A connection to a keeper that has no leader, and runs any number of commands.

    Call `open`, then `run` as often as needed, and at last `close`, even if the others have failed.
    """

    def __init__(
        self,
        servers: KeeperServers,
        nursery: trio.Nursery,
        *,
        terminate_grace: float,
        kill_grace: float,
        on_lost: Callable[[str], None],
        is_spared: bool = False,
    ) -> None:
        super().__init__(
            servers,
            nursery,
            terminate_grace=terminate_grace,
            kill_grace=kill_grace,
            on_lost=on_lost,
            is_spared=is_spared,
        )
        self._numbers = itertools.count()
        # By a command's number: its exit code, why it could not start, or None while it runs.
        self._outcomes: dict[int, int | str | None] = {}

    async def run(
        self, argv: Sequence[str], cwd: str, env: Mapping[str, str], consume: Consume
    ) -> int:
        """Run a command, pass its stdout and stderr to `consume`, and return its exit code.

        If this call is cancelled, the command's process group gets SIGKILL. Raises `OSError`.
        """
        number = next(self._numbers)
        command = encode_command(argv, cwd, env)
        ours, theirs = os.pipe()
        self._outcomes[number] = None
        try:
            with closing(trio.lowlevel.FdStream(ours)) as output:
                try:
                    await self._send_shielded((messages.RUN, number, *command), theirs)
                finally:
                    os.close(theirs)
                await self._read_output(number, output, consume)
        finally:
            outcome = self._outcomes.pop(number)
            if outcome is None:
                await self._send_shielded((messages.STOP, number))
        if not isinstance(outcome, int):
            raise OSError(outcome or "its keeper was lost")
        return outcome

    async def _read_output(
        self, number: int, output: "trio.lowlevel.FdStream", consume: Consume
    ) -> None:
        """Pass the output to `consume` until it ends, or falls silent after the command's exit."""
        longest_silence = math.inf
        reading = trio.CancelScope()

        @enable_ki_protection
        async def wait_for_exit() -> None:
            nonlocal longest_silence
            await self._wait_until(lambda: self._outcomes[number] is not None)
            longest_silence = _QUIET_SECONDS
            reading.deadline = trio.current_time() + longest_silence

        async with open_transparent_nursery() as nursery:
            nursery.start_soon(wait_for_exit)
            while True:
                data = b""
                with trio.move_on_at(trio.current_time() + longest_silence) as reading:
                    data = bytes(await output.receive_some(_READ_BYTES))
                if reading.cancelled_caught:
                    # Output may be waiting, if the time ran out while the event loop was blocked.
                    with suppress(BlockingIOError):
                        data = os.read(output.fileno(), _READ_BYTES)
                if not data:
                    break
                await consume(data)

    def _handle_report(self, report: messages.Message) -> None:
        match report:
            case (messages.RAN, number, outcome) if number in self._outcomes:
                self._outcomes[number] = outcome
            case _:
                super()._handle_report(report)
