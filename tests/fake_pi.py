"""A real process that speaks as much of Pi's protocol as a test tells it to.

Its first argument is Python that uses the functions below. It notes on stderr each command,
EOF and SIGTERM that reaches it, so a result shows which rungs of the ladder were climbed.
"""

import json
import os
import signal
import sys


def note(text):
    os.write(2, f"{text}\n".encode())


def raw(data):
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def emit(kind, **fields):
    raw(json.dumps({"type": kind, **fields}).encode() + b"\n")


def read():
    line = sys.stdin.buffer.readline()
    command = json.loads(line) if line.endswith(b"\n") else None
    note(command["type"] if command else "EOF")
    return command


def respond(command, **fields):
    emit("response", id=command["id"], command=command["type"], **{"success": True, **fields})


def accept():
    command = read()
    if command["type"] == "get_state":  # The state is asked for where there is any to check.
        respond(command, data={})
        command = read()
    response = {"type": "response", "id": command["id"], "command": "prompt", "success": True}
    raw(json.dumps(response).encode() + b'\n{"type":"agent_start"}\n')
    return command["message"]


def delta(text):
    emit("message_update", assistantMessageEvent={"type": "text_delta", "delta": text})


def say(text, stop="stop"):
    content = [{"type": "text", "text": text}]
    usage = {"input": 10, "output": 2, "cost": {"total": 0.5}}
    message = {"role": "assistant", "content": content, "stopReason": stop, "usage": usage}
    emit("message_end", message=message)


def settle():
    emit("agent_end", messages=[])
    emit("agent_settled")


def hang():
    while True:
        signal.pause()


def serve(abort=True, eof=True):
    while command := read():
        if command["type"] == "abort" and abort:
            say("", stop="aborted")
            settle()
    if not eof:
        hang()


def ignore_sigterm():
    signal.signal(signal.SIGTERM, lambda *_: note("SIGTERM"))


def _die_of_sigterm(*_):
    note("SIGTERM")
    os._exit(143)


if __name__ == "__main__":
    signal.alarm(150)  # A failing test must not leave it behind.
    signal.signal(signal.SIGTERM, _die_of_sigterm)
    exec(sys.argv[1])
