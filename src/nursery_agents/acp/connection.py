"""JSON-RPC 2.0 with one message on each line, which both ACP and MCP use."""

import itertools
import json
from collections.abc import Callable
from typing import Final, Protocol

from .._util.framing import EXCERPT_BYTES, LineSplitter, Oversized
from .._util.json_fields import Record, encode_line, field

_METHOD_NOT_FOUND: Final = -32601
RequestId = int | str


class RemoteError(Exception):
    """The other side has answered a request with an error."""

    def __init__(self, error: Record) -> None:
        self.code = error.get("code")
        message = field(error, "message", "")
        details = error.get("data")
        if isinstance(details, dict):
            details = details.get("details") or details.get("message")
        is_more = isinstance(details, str) and details not in message
        super().__init__(f"{message}: {details}" if is_more else message)


class Receiver(Protocol):
    """Takes what the other side sends. A method raises `TypeError` for a field of a wrong shape."""

    def take_request(self, request_id: RequestId, method: str, params: Record) -> None: ...

    def take_notification(self, method: str, params: Record) -> None: ...

    def take_bad_line(self, problem: str, *, is_stray: bool) -> None:
        """Take a line that breaks the protocol. A stray line is no JSON-RPC message at all."""


class Connection:
    """One end of a connection. A line that is longer than `max_line_bytes` is a bad line."""

    def __init__(
        self, send: Callable[[bytes], None], receiver: Receiver, max_line_bytes: int
    ) -> None:
        self._send = send
        self._receiver = receiver
        self._max_line_bytes = max_line_bytes
        self._lines = LineSplitter(max_line_bytes)
        self._ids = itertools.count(1)
        self._waiting: dict[RequestId, Callable[[Record | RemoteError], None]] = {}

    def request(
        self, method: str, params: Record, on_reply: Callable[[Record | RemoteError], None]
    ) -> None:
        """Send a request. Raises `ValueError` if its line would be too long."""
        request_id = next(self._ids)
        line = _encode({"id": request_id, "method": method, "params": params})
        if len(line) > self._max_line_bytes:
            raise ValueError(
                f"the text takes {len(line):,} bytes, more than max_line_bytes "
                f"({self._max_line_bytes:,})"
            )
        self._waiting[request_id] = on_reply
        self._send(line)

    def notify(self, method: str, params: Record) -> None:
        self._send(_encode({"method": method, "params": params}))

    def respond(self, request_id: RequestId, result: Record) -> None:
        self._send(_encode({"id": request_id, "result": result}))

    def refuse_method(self, request_id: RequestId) -> None:
        error = {"code": _METHOD_NOT_FOUND, "message": "Method not found"}
        self._send(_encode({"id": request_id, "error": error}))

    def receive(self, data: bytes) -> None:
        for line in self._lines.feed(data):
            if isinstance(line, Oversized):
                limit = f"max_line_bytes ({self._max_line_bytes:,})"
                problem = f"a line longer than {limit}: {_excerpt(line.head)}"
                self._receiver.take_bad_line(problem, is_stray=False)
            elif line.strip():
                self._read_line(line)

    def _read_line(self, line: bytes) -> None:
        try:
            message = json.loads(line.decode(errors="replace"))
        except (ValueError, RecursionError):
            message = None
        if not isinstance(message, dict) or message.get("jsonrpc") != "2.0":
            # A message that is damaged may be a part of the answer, so it is never a stray line.
            problem = f"a line that is not JSON-RPC: {_excerpt(line)}"
            self._receiver.take_bad_line(problem, is_stray=b'"jsonrpc"' not in line)
            return
        try:
            self._dispatch(message)
        except TypeError as error:
            problem = f"a message in which {error}: {_excerpt(line)}"
            self._receiver.take_bad_line(problem, is_stray=False)

    def _dispatch(self, message: Record) -> None:
        method = field(message, "method", "")
        request_id = message.get("id")
        if not isinstance(request_id, RequestId | None):
            raise TypeError("'id' is neither a number nor a string")
        if method and request_id is None:
            self._receiver.take_notification(method, field(message, "params", {}))
        elif method and request_id is not None:
            self._receiver.take_request(request_id, method, field(message, "params", {}))
        elif request_id is None or request_id not in self._waiting:
            raise TypeError("'id' names no open request")
        elif message.get("error") is not None:
            self._waiting.pop(request_id)(RemoteError(field(message, "error", {})))
        else:
            self._waiting.pop(request_id)(field(message, "result", {}))


def _encode(message: Record) -> bytes:
    return encode_line({"jsonrpc": "2.0", **message})


def _excerpt(line: bytes) -> str:
    return repr(line[:EXCERPT_BYTES].decode(errors="replace"))
