"""The supervisor's link to one node worker, and the lease that ends the worker if the link breaks.

The worker sends beats, and the supervisor echoes each beat. The worker exits one timeout after it
sent the last beat that came back. So once a timeout has passed here since the last echo, the worker
has exited, whatever became of the network.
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
_IDLE_SECONDS: Final = 60.0  # After this long, a worker with no children exits.
_KILL_SECONDS: Final = 1.0

FromWorker: TypeAlias = (
    messages.Reported
    | messages.PausedOnNode
    | messages.Entered
    | messages.Returned
    | messages.Closed
)


class LinkedChild(Protocol):
    """A child, as its link sees it."""

    def receive(self, message: FromWorker) -> None:
        """Take a message that the node worker has sent about this child."""

    def lose_node(self, failure: Failed) -> None:
        """Learn that the node is lost. The child's processes may live until `Link.gone` is set."""


class Link:
    """The stream of messages to and from one node worker, which goes through the relay.

    Run `run` in a task. That task ends when the worker has been lost or has retired.

    Attributes:
        gone: Set once none of the worker's processes can be left.
        one_large_launch: Hold this while sending a launch with files, until the launch has arrived.
            The echoes of the beats wait behind all that has been sent before them.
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
        self.one_large_launch = trio.StrictFIFOLock()
        self._number = number
        self._timeout = runner.timeout
        self._relay = relay
        self._on_loss = on_loss
        self._children: dict[str, LinkedChild] = {}
        self._decoder = messages.Decoder()
        self._idle_since = trio.current_time()
        self._lease_ends: float | None = None
        self._deadline = Deadline()
        self._deadline.move_to(trio.current_time() + max(self._timeout, _START_SECONDS))
        self._up = trio.Event()  # Set by the first beat, or by the link's end.
        self._ended = trio.Event()
        self._is_retiring = False
        relay.send(messages.encode(messages.Connect(number, node)))
        self.send(runner)

    @property
    def takes_children(self) -> bool:
        return not (self._is_retiring or self._ended.is_set() or self._has_lapsed)

    def add_child(self, child_id: str, child: LinkedChild) -> None:
        self._children[child_id] = child

    def remove_child(self, child_id: str) -> None:
        del self._children[child_id]
        self._idle_since = trio.current_time()

    async def wait_for_lease(self) -> None:
        """Wait until the lease has begun or the link has ended. Send no child before then."""
        await self._up.wait()

    def send(self, message: object) -> None:
        if not self._ended.is_set():
            data = messages.encode(message, messages.pickle_plainly)
            self._relay.send(messages.encode(messages.Carry(self._number, data)))

    def retire(self) -> None:
        """Take no more children, and have the worker exit once its children have ended."""
        if not self._up.is_set():
            self._end()
        elif not self._is_retiring:
            self._is_retiring = True
            self.send(messages.Retire())

    @enable_ki_protection
    async def run(self) -> None:
        """Watch the lease. After the link's end, wait until the worker's processes must be gone."""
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
                if message.child in self._children:
                    self._children[message.child].receive(message)
            elif self._has_lapsed:
                self._lose_to_silence()
            else:
                self._renew(message)

    def lose(self, failure: Failed, *, has_exited: bool = False) -> None:
        """End the link and fail its children. `has_exited` means that the worker surely has."""
        if self._ended.is_set():
            return
        if not self._children:  # All children were seen to end, so there is nothing to wait for.
            self._lease_ends = None
        elif has_exited and self._lease_ends is not None:
            self._lease_ends = min(self._lease_ends, trio.current_time())
        self._end()
        if not self._is_retiring:
            self._on_loss(self.node)
        for child in self._children.values():
            child.lose_node(failure)

    @property
    def _has_lapsed(self) -> bool:
        return self._lease_ends is not None and trio.current_time() >= self._lease_ends

    def _renew(self, beat: messages.Beat) -> None:
        self.send(beat)
        self._lease_ends = trio.current_time() + self._timeout
        self._deadline.move_to(self._lease_ends)
        self._up.set()
        if not self._children and trio.current_time() > self._idle_since + _IDLE_SECONDS:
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
