"""A keeper with no leader: it runs commands one by one, and keeps all that they leave behind."""

import itertools
import math
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import closing, suppress
from functools import cached_property
from typing import Final

import trio
from trio.lowlevel import enable_ki_protection

from .._util.scopes import open_transparent_nursery
from .keeper_client import KeeperClient, raw_command
from .keepers import messages

# As in Pi: a background job may hold the pipe, so this much silence after the exit ends the output.
_QUIET_SECONDS: Final = 0.1
_READ_BYTES: Final = 64 * 1024

Consume = Callable[[bytes], Awaitable[None]]


class CommandKeeper(KeeperClient):
    """Call `open`, then `run` as often as needed, and whatever came of those, `close`."""

    @cached_property
    def _outcomes(self) -> dict[int, int | str | None]:
        return {}

    @cached_property
    def _numbers(self) -> "itertools.count[int]":
        return itertools.count()

    async def run(
        self, argv: Sequence[str], cwd: str, env: Mapping[str, str], consume: Consume
    ) -> int:
        """Pass stdout and stderr to `consume`, and return the exit code. Raises `OSError`.

        Cancelling this has SIGKILL sent to the command's process group.
        """
        number, command = next(self._numbers), raw_command(argv, cwd, env)
        ours, theirs = os.pipe()
        self._outcomes[number] = None
        try:
            with closing(trio.lowlevel.FdStream(ours)) as output:
                try:
                    await self._insist((messages.RUN, number, *command), theirs)
                finally:
                    os.close(theirs)
                await self._relay(number, output, consume)
        finally:
            if (outcome := self._outcomes.pop(number)) is None:
                await self._insist((messages.STOP, number))
        if not isinstance(outcome, int):
            raise OSError(outcome or "its keeper was lost")
        return outcome

    async def _relay(self, number: int, output: "trio.lowlevel.FdStream", consume: Consume) -> None:
        patience, reading = math.inf, trio.CancelScope()

        @enable_ki_protection
        async def wait_for_exit() -> None:
            nonlocal patience
            await self._until(lambda: self._outcomes[number] is not None)
            patience = _QUIET_SECONDS
            reading.deadline = trio.current_time() + patience

        async with open_transparent_nursery() as nursery:
            nursery.start_soon(wait_for_exit)
            while True:
                data = b""
                with trio.move_on_at(trio.current_time() + patience) as reading:
                    data = bytes(await output.receive_some(_READ_BYTES))
                if reading.cancelled_caught:  # It may be the event loop that was silent.
                    with suppress(BlockingIOError):
                        data = os.read(output.fileno(), _READ_BYTES)
                if not data:
                    break
                await consume(data)

    def _note(self, message: messages.Message) -> None:
        match message:
            case (messages.RAN, number, outcome) if number in self._outcomes:
                self._outcomes[number] = outcome
            case _:
                super()._note(message)
