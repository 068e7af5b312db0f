"""What the supervisor, the relay and the outposts say to each other, as pickles."""

import io
import pickle
import struct
from collections.abc import Callable, Iterator
from typing import Any, Final, NamedTuple

from ..._values.ancestry import Ancestry
from ..._values.reports import Failed, Report
from ..._values.task import Task

_LENGTH: Final = struct.Struct("!Q")


class _PlainPickler(pickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        if type(value).__module__.partition(".")[0] != "nursery_agents":
            for kind, plain in ((str, str.__str__), (int, int), (float, float)):
                if isinstance(value, kind):
                    return kind, (plain(value),)
        return NotImplemented


def pickle_plainly(value: object) -> bytes:
    """For the user's values. Text or a number may be of a class, such as an enum, of their own."""
    _PlainPickler(stream := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(value)
    return stream.getvalue()


def encode(message: object, dump: Callable[[object], bytes] = pickle.dumps) -> bytes:
    data = dump(message)
    return _LENGTH.pack(len(data)) + data


class Decoder:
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
    cpus: float
    memory: float | None


class Node(NamedTuple):
    id: str
    name: str


# To the relay.


class Reserve(NamedTuple):
    seat: int
    size: Size


class Release(NamedTuple):
    seat: int
    is_sound: bool  # Its node has not been lost.


class Connect(NamedTuple):
    link: int
    node: Node


class Carry(NamedTuple):
    """A piece of the stream to or from an outpost."""

    link: int
    data: bytes


class Drop(NamedTuple):
    link: int


# From the relay.


class Connected(NamedTuple):
    pass


class Granted(NamedTuple):
    seat: int
    node: Node


class TooBig(NamedTuple):
    """For every node that the cluster has now."""

    seat: int


class Broken(NamedTuple):
    link: int
    failure: Failed
    has_exited: bool  # The outpost, for certain.


# To an outpost.


class Runner(NamedTuple):
    """The first message."""

    pickled: bytes
    timeout: float


class Beat(NamedTuple):
    """From an outpost, and back. `sent` is on its own clock."""

    sent: float


class PackedLaunch(NamedTuple):
    """A launch, with the contents of its session in place of the file."""

    task: Task[object]
    cwd_is_default: bool
    needs_price: bool
    ancestry: Ancestry
    session: bytes | None


class Open(NamedTuple):
    child: str
    parcel: bytes  # Pickled apart, so that one that cannot be read costs only its child.
    env: dict[str, str]
    shared_names: frozenset[str]  # The node's variables whose values the supervisor has too.


class Tell(NamedTuple):
    """A call of an agent's method that does not wait."""

    child: str
    method: str
    arguments: tuple[Any, ...]


class Call(NamedTuple):
    child: str
    number: int
    method: str
    arguments: tuple[Any, ...]


class CancelCall(NamedTuple):
    child: str
    number: int


class Close(NamedTuple):
    child: str
    is_cancelled: bool


class Kill(NamedTuple):
    pass


class Retire(NamedTuple):
    pass


# From an outpost.


class Reported(NamedTuple):
    child: str
    report: Report


class Entered(NamedTuple):
    child: str
    agents: dict[str, str]


class Returned(NamedTuple):
    child: str
    number: int
    value: Any
    error: OSError | ValueError | None


class Closed(NamedTuple):
    """None of the child's processes is left. `written` is what its session has gained."""

    child: str
    written: bytes = b""
    replaces_session: bool = False
