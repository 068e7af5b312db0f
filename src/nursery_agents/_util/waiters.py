"""Waiting for a change that few children ever have anyone waiting for."""

import trio


class Waiters:
    """The tasks that wait for some change. Unlike a `ParkingLot`, it is one object until used."""

    __slots__ = ("_change",)

    def __init__(self) -> None:
        self._change: trio.Event | None = None

    async def wait(self) -> None:
        """Wait for the next call of `wake_all`."""
        if self._change is None:
            self._change = trio.Event()
        await self._change.wait()

    def wake_all(self) -> None:
        if self._change is not None:
            self._change.set()
            self._change = None
