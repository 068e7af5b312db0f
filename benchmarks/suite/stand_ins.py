"""Shell scripts that stand in for Pi. They cost almost nothing, so only the client is measured.

Their records have the fields, order and spacing of Pi 1.10.0's.
"""

import json
import shlex

from . import work

# This script accepts its prompt and waits. It settles when aborted, and exits when stdin closes.
QUIET = """
while read -r line; do case $line in
    *'"get_state"'*) echo '{"type":"response","command":"get_state","success":true,"data":{}}';;
    *'"prompt"'*) echo '{"type":"agent_start"}';;
    *'"abort"'*) echo '{"type":"agent_settled","aborted":true}';;
esac; done
"""

_REPLAY = r"""#!/bin/sh
[ "$1" = --version ] && exec echo 1.10.0
state='{"sessionId":"s","isStreaming":false,"isCompacting":false,"pendingMessageCount":0}'
respond() {
    id=${line#*'"id":'}; id=${id#*'"'}; id=${id%%'"'*}
    printf '{"id":"%s","type":"response","command":"%s","success":true,"data":%s}\n' "$id" "$@"
}
while read -r line; do case $line in
    *'"get_state"'*) respond get_state "$state";;
    *'"prompt"'*) respond prompt '{"disposition":"started"}'; cat RECORDING;;
esac; done
"""
_COUNTS = {"input": 0, "output": 0, "cacheRead": 0, "cacheWrite": 0}
_USAGE = {**_COUNTS, "totalTokens": 0, "cost": {**_COUNTS, "total": 0}}


def _message(text):
    return {
        "role": "assistant",
        "content": [{"type": "text", "text": text}],
        "api": "openai-completions",
        "provider": work.PROVIDER,
        "model": work.MODEL,
        "usage": _USAGE,
        "stopReason": "stop",
        "timestamp": 0,
    }


def replaying(path, deltas, answer):
    """Write a script that answers any prompt with these deltas and this message."""
    updates = ({"type": "text_delta", "contentIndex": 0, "delta": delta} for delta in deltas)
    records = [
        {"type": "agent_start"},
        *({"type": "message_update", "usage": _USAGE, "assistantMessageEvent": u} for u in updates),
        {"type": "message_end", "message": _message(answer)},
        {"type": "agent_end", "messages": [], "willRetry": False},
        {"type": "agent_settled", "aborted": False},
    ]
    encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
    recording = path.with_suffix(".jsonl")
    recording.write_text("".join(f"{encode(record)}\n" for record in records), "utf-8")
    path.write_text(_REPLAY.replace("RECORDING", shlex.quote(str(recording))))
    path.chmod(0o700)
    return [str(path)]


def many_deltas(lab):
    """Return the command of a script whose answer is very many deltas, and the prompt to give."""
    prompt = f"replay {lab.size(200_000, 2000)}"
    pieces = work.pieces(prompt)
    return replaying(lab.folder / "deltas", pieces, "".join(pieces)), prompt


def one_line(lab, mebibytes):
    """Return the `command` of a script whose answer is one long line, and that line's `size`."""
    size = mebibytes * 2**20
    return {"command": replaying(lab.folder / f"line{mebibytes}", [], "x" * size), "size": size}
