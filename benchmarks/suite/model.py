"""The scripted model: `python -m benchmarks.suite.model LATENCY HOLD`. It prints its port.

No figure counts this process, so it has to be cheap: it uses bare asyncio, HTTP with keep-alive,
and one timer for all paced answers. Each answer waits LATENCY seconds. The first HOLD last answers
are held: the model prints a line when all of their requests are open, and answers after a line on
stdin. The model exits when stdin closes.
"""

import asyncio
import json
import os
import re
import sys
from functools import lru_cache

from . import work

_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
_LONG_PROMPT = re.compile(rb'"long \d+"')


def _frame(data):
    return b"%x\r\ndata: %b\n\n\r\n" % (len(data) + 8, data)


def _chunk(delta, finish=None, **more):
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    chunk = {"id": "scripted", "object": "chat.completion.chunk", "choices": [choice], **more}
    return _frame(json.dumps(chunk).encode())


@lru_cache
def _text(piece):
    return _chunk({"role": "assistant", "content": piece})


@lru_cache
def _end(finish):
    usage = {"prompt_tokens": 100, "completion_tokens": 20}
    return _chunk({}, finish, usage=usage) + _frame(b"[DONE]") + b"0\r\n\r\n"


def _call(name, arguments, call_id):
    function = {"name": name, "arguments": json.dumps(arguments)}
    call = {"index": 0, "id": call_id, "type": "function", "function": function}
    return _chunk({"tool_calls": [call]}) + _end("tool_calls")


@lru_cache
def _long_turn(turn):
    deltas = map(_text, work.words(work.DELTAS_PER_TURN))
    return [_HEAD, *deltas, _call(*work.call_of_turn(turn), f"call{turn}")]


def _writes(body):
    """Return an answer as writes that are sent `work.PACE` apart, and whether it ends its task."""
    turn = body.count(b'"role":"tool"')
    if turn < work.LONG_TURNS and _LONG_PROMPT.search(body):
        return _long_turn(turn), False  # Decoding each request would take a core from the clients.
    messages = json.loads(body)["messages"]
    said = {message["role"]: message["content"] for message in messages}
    prompt = said["user"] if isinstance(said["user"], str) else said["user"][0]["text"]
    kind, number = prompt.split()
    if kind == "short" or "tool" in said:
        right_calls = sum(message["content"] == work.FILE_TEXT for message in messages)
        pieces = work.pieces(prompt, said.get("tool"), right_calls)
        writes = [_HEAD, *map(_text, pieces), _end("stop")]
        return (writes if kind == "bash" else [b"".join(writes)]), True
    return [_HEAD + _call("bash", {"command": work.command(number)}, "call")], False


class _Model:
    """The scheduler of answers, which delays, holds and paces them."""

    def __init__(self, latency, hold):
        self._loop = asyncio.get_running_loop()
        self._latency = latency
        self._hold = hold
        self._held = []
        self._paced = {}

    def take(self, transport, writes, is_last):
        if not (self._hold and is_last):
            self._loop.call_later(self._latency, self._answer, transport, writes)
            return
        self._held.append((transport, writes))
        if len(self._held) >= self._hold:
            self._held = [each for each in self._held if not each[0].is_closing()]
            if len(self._held) == self._hold:
                print("held", flush=True)

    def release(self):
        self._hold = 0
        while self._held:
            self._answer(*self._held.pop())

    def _answer(self, transport, writes):
        transport.write(writes[0])
        if len(writes) > 1:
            if not self._paced:
                self._loop.call_later(work.PACE, self._send_next_writes)
            self._paced[transport] = iter(writes[1:])

    def _send_next_writes(self):
        began = self._loop.time()
        for transport, writes in list(self._paced.items()):
            data = next(writes, None)
            if data is None or transport.is_closing():
                del self._paced[transport]
            else:
                transport.write(data)
        if self._paced:
            self._loop.call_at(began + work.PACE, self._send_next_writes)


class _Connection(asyncio.Protocol):
    """One HTTP connection, which passes each whole request to the model."""

    def __init__(self, model):
        self._model = model
        self._received = b""

    def connection_made(self, transport):
        self._transport = transport

    def data_received(self, data):
        self._received += data
        head, found, body = self._received.partition(b"\r\n\r\n")
        if found and len(body) >= int(_LENGTH.search(head)[1]):
            self._received = b""
            self._model.take(self._transport, *_writes(body))


async def main(latency, hold):
    loop = asyncio.get_running_loop()
    model = _Model(latency, hold)
    closed = asyncio.Event()
    server = await loop.create_server(lambda: _Connection(model), "127.0.0.1", 0, backlog=4096)
    loop.add_reader(0, lambda: model.release() if os.read(0, 64) else closed.set())
    print(server.sockets[0].getsockname()[1], flush=True)
    await closed.wait()


if __name__ == "__main__":
    asyncio.run(main(float(sys.argv[1]), int(sys.argv[2])))
