"""The messages between the supervisor, the relay and the node workers, sent as pickles."""

import io
import pickle
import struct
from collections.abc import Callable, Iterator
from typing import Any, Final, NamedTuple, TypeAlias

from ..._values.ancestry import Ancestry
from ..._values.lifecycle import StopReason
from ..._values.reports import Failed, Report
from ..._values.task import Task

_LENGTH: Final = struct.Struct("!Q")


class _PlainPickler(pickle.Pickler):
    """A pickler that turns a user's subclass of `str`, `int` or `float` into the plain type."""

    def reducer_override(self, value: object) -> Any:
        if type(value).__module__.partition(".")[0] != "nursery_agents":
            for kind, plain in ((str, str.__str__), (int, int), (float, float)):
                if isinstance(value, kind):
                    return kind, (plain(value),)
        return NotImplemented


def pickle_plainly(value: object) -> bytes:
    """Pickle the user's values. A node may be unable to import their classes, such as an enum."""
    stream = io.BytesIO()
    _PlainPickler(stream, pickle.HIGHEST_PROTOCOL).dump(value)
    return stream.getvalue()


def encode(message: object, dump: Callable[[object], bytes] = pickle.dumps) -> bytes:
    """Return a message as it is sent: a length, and then the pickle."""
    data = dump(message)
    return _LENGTH.pack(len(data)) + data


class Decoder:
    """Turns a stream of bytes, which may come in any pieces, back into messages."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> Iterator[Any]:
        self._buffer += data
        while len(self._buffer) >= _LENGTH.size:
            end = _LENGTH.size + _LENGTH.unpack_from(self._buffer)[0]
            if len(self._buffer) < end:
                return
            message = pickle.loads(self._buffer[_LENGTH.size : end])
            del self._buffer[:end]
            yield message


class Size(NamedTuple):
    """The cores and the bytes of memory that a child reserves."""

    cpus: float
    memory: float | None


class Node(NamedTuple):
    """A node of the cluster, with the id and the name that Ray has for it."""

    id: str
    name: str


# From the supervisor to the relay. The supervisor numbers the reservations and the links.


class Reserve(NamedTuple):
    """A request for room on some node."""

    reservation: int
    size: Size


class Release(NamedTuple):
    """The end of a reservation, whether or not the reservation was granted."""

    reservation: int
    is_reusable: bool  # False if the reservation's node has been lost.


class Connect(NamedTuple):
    """An order to start a worker on a node, and to carry the link to that worker."""

    link: int
    node: Node


class Carry(NamedTuple):
    """A piece of the stream to a node worker. The relay sends the worker's stream in these too."""

    link: int
    data: bytes


class Drop(NamedTuple):
    """An order to stop carrying a link, and to kill the link's actor."""

    link: int


# From the relay to the supervisor.


class Connected(NamedTuple):
    """The news that the relay has joined or started Ray."""


class Granted(NamedTuple):
    """The news that a reservation has its room on this node."""

    reservation: int
    node: Node


class TooBig(NamedTuple):
    """The news that a reservation is too big for every node that the cluster has now."""

    reservation: int


class Broken(NamedTuple):
    """The news that a link can carry nothing more."""

    link: int
    failure: Failed
    has_exited: bool  # True only if the node worker is known to have exited.


# From the supervisor to a node worker. `child` is a child's id.


class Runner(NamedTuple):
    """The first message on a link: the local runner, and the length of the lease."""

    pickled: bytes
    timeout: float


class Beat(NamedTuple):
    """A worker's sign of life, which the supervisor echoes. `sent` is on the worker's clock."""

    sent: float


class PackedLaunch(NamedTuple):
    """A launch, with the contents of its session in place of the file."""

    task: Task[object]
    cwd_is_default: bool
    needs_price: bool
    ancestry: Ancestry
    session: bytes | None
    earlier_endings: tuple[StopReason, ...]
    saves_before_tools: bool


class Open(NamedTuple):
    """An order to open a child with the local runner."""

    child: str
    # A `PackedLaunch`, pickled by itself, so that an unreadable launch fails only its own child.
    packed_launch: bytes
    env: dict[str, str]
    shared_names: frozenset[str]  # The node's variables whose values the supervisor has too.


class Tell(NamedTuple):
    """A call of one of the agent's synchronous methods, which gets no answer."""

    child: str
    method: str
    arguments: tuple[Any, ...]


class Proceed(NamedTuple):
    """The supervisor's leave for the pause with this number."""

    child: str
    number: int


class Call(NamedTuple):
    """A call of one of the agent's async methods, or of "run" for a command. See `Returned`."""

    child: str
    number: int
    method: str
    arguments: tuple[Any, ...]


class CancelCall(NamedTuple):
    """An order to cancel the `Call` with this number."""

    child: str
    number: int


class Close(NamedTuple):
    """An order to leave the local runner's block, in the ordinary way or by a cancellation."""

    child: str
    is_cancelled: bool


ToChild: TypeAlias = Tell | Proceed | Call | CancelCall | Close


class Kill(NamedTuple):
    """An order to kill the processes of all children, with no grace."""


class Retire(NamedTuple):
    """An order to exit once all children have been closed."""


# From a node worker to the supervisor.


class Reported(NamedTuple):
    """A report of the local runner."""

    child: str
    report: Report


class PausedOnNode(NamedTuple):
    """A `Paused` of the local runner, whose `proceed` stays on the node under this number."""

    child: str
    number: int
    model: str | None
    is_optional: bool


class Entered(NamedTuple):
    """The news that the local runner's block has been entered, with the node's named agents."""

    child: str
    agents: dict[str, str]


class Returned(NamedTuple):
    """The outcome of the `Call` with this number."""

    child: str
    number: int
    value: Any
    error: OSError | ValueError | None


class Closed(NamedTuple):
    """The news that none of a child's processes is left. `written` is what its session gained."""

    child: str
    written: bytes = b""
    replaces_session: bool = False
