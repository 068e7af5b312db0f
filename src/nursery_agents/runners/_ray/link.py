"""The supervisor's line to one outpost, and the lease that ends its children without one.

The outpost sends beats, and exits a timeout after it sent the last that came back. So once that
long has passed here since the last echo, it has exited, whatever became of the network.
"""

from collections.abc import Callable
from typing import Final, Protocol, TypeAlias

import trio
from trio.lowlevel import enable_ki_protection

from ..._util.deadline import Deadline, give_time_back
from ..._values.lifecycle import StopReason
from ..._values.reports import Failed
from ...process.duplex import Outbox
from ...process.keepers.tree import ABANDONED_GRACE
from . import messages

_START_SECONDS: Final = 120.0
_IDLE_SECONDS: Final = 60.0  # Then an empty outpost lets go of its node.
_KILL_SECONDS: Final = 1.0

FromOutpost: TypeAlias = messages.Reported | messages.Entered | messages.Returned | messages.Closed


class Guest(Protocol):
    def receive(self, message: FromOutpost) -> None: ...
    def lose_node(self, failure: Failed) -> None: ...


class Link:
    """Run `live` in a task. It ends when the outpost has been lost or has retired.

    Attributes:
        gone: No process is left there.
        one_large_parcel: Held until one has arrived, since beats wait behind all that are sent.
    """

    def __init__(
        self,
        number: int,
        node: messages.Node,
        runner: messages.Runner,
        relay: Outbox,
        on_loss: Callable[[messages.Node], None],
    ) -> None:
        self.node = node
        self.gone = trio.Event()
        self.one_large_parcel = trio.StrictFIFOLock()
        self._number = number
        self._timeout = runner.timeout
        self._relay = relay
        self._on_loss = on_loss
        self._guests: dict[str, Guest] = {}
        self._decoder = messages.Decoder()
        self._idle_since = trio.current_time()
        self._lease_ends: float | None = None
        self._deadline = Deadline()
        self._deadline.move_to(trio.current_time() + max(self._timeout, _START_SECONDS))
        self._up, self._ended = trio.Event(), trio.Event()
        self._is_retiring = False
        relay.send(messages.encode(messages.Connect(number, node)))
        self.send(runner)

    @property
    def takes_guests(self) -> bool:
        return not (self._is_retiring or self._ended.is_set() or self._has_lapsed)

    def welcome(self, child_id: str, guest: Guest) -> None:
        self._guests[child_id] = guest

    def see_off(self, child_id: str) -> None:
        del self._guests[child_id]
        self._idle_since = trio.current_time()

    async def wait_for_lease(self) -> None:
        """Send no child before this."""
        await self._up.wait()

    def send(self, message: object) -> None:
        if not self._ended.is_set():
            data = messages.encode(message, messages.pickle_plainly)
            self._relay.send(messages.encode(messages.Carry(self._number, data)))

    def retire(self) -> None:
        if not self._up.is_set():
            self._end()
        elif not self._is_retiring:
            self._is_retiring = True
            self.send(messages.Retire())

    @enable_ki_protection
    async def live(self) -> None:
        with trio.CancelScope(shield=True):
            if await self._deadline.passes_before(self._ended, give_time_back):
                self._lose_to_silence()
            if self._lease_ends is not None:
                await trio.sleep_until(self._lease_ends + ABANDONED_GRACE + _KILL_SECONDS)
            self.gone.set()

    def receive(self, data: bytes) -> None:
        for message in self._decoder.feed(data):
            if self._ended.is_set():
                return
            if not isinstance(message, messages.Beat):
                if (guest := self._guests.get(message.child)) is not None:
                    guest.receive(message)
            elif self._has_lapsed:
                self._lose_to_silence()
            else:
                self._renew(message)

    def lose(self, failure: Failed, *, has_exited: bool = False) -> None:
        if self._ended.is_set():
            return
        if not self._guests:  # We have seen all its children end, so there is nothing to wait for.
            self._lease_ends = None
        elif has_exited and self._lease_ends is not None:
            self._lease_ends = min(self._lease_ends, trio.current_time())
        self._end()
        if not self._is_retiring:
            self._on_loss(self.node)
        for guest in self._guests.values():
            guest.lose_node(failure)

    @property
    def _has_lapsed(self) -> bool:
        return self._lease_ends is not None and trio.current_time() >= self._lease_ends

    def _renew(self, beat: messages.Beat) -> None:
        self.send(beat)
        self._lease_ends = trio.current_time() + self._timeout
        self._deadline.move_to(self._lease_ends)
        self._up.set()
        if not self._guests and trio.current_time() > self._idle_since + _IDLE_SECONDS:
            self.retire()

    def _lose_to_silence(self) -> None:
        error = (
            f"the node {self.node.name} was out of touch for {self._timeout:g} s: it or the "
            "network failed, or this program was stopped or blocked its event loop"
            if self._up.is_set()
            else f"the node {self.node.name} did not answer"
        )
        self.lose(Failed(StopReason.NODE_LOST, error))

    def _end(self) -> None:
        self._relay.send(messages.encode(messages.Drop(self._number)))
        self._up.set()
        self._ended.set()
