"""The scripted model as Claude Code needs it, as an `AgentFormat`."""

import json
import math
import re
import secrets
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, Final

import attrs

from ..acp.claude.model import OTHER_LOGINS
from ..acp.claude.tools import BY_PI_NAME, SUPERVISOR_PREFIX, pi_name
from . import _anthropic
from ._script import MODEL, Call, Reply, Request
from ._wire import text_of

BASE_PATH = _anthropic.BASE_PATH
opening_chunks = _anthropic.opening_chunks
text_chunk = _anthropic.text_chunk
error_body = _anthropic.error_body

_GO_ON: Final = "Output token limit hit. Resume directly"
_OWN_MESSAGES: Final = (
    _GO_ON,
    "Your response above was cut off mid-stream.",
    "[Request interrupted by user",
    "[Your previous response had no visible output.",
)
_REMINDER: Final = re.compile(r"\s*<system-reminder>.*?</system-reminder>\s*", re.DOTALL)


def configure(folder: Path, base_url: str, key: str) -> Mapping[str, str]:
    model = MODEL.partition("/")[2]
    # These stand in the settings, since in the environment they would give Pi a key too.
    env = {
        **dict.fromkeys(OTHER_LOGINS, ""),
        "ANTHROPIC_BASE_URL": base_url,
        "ANTHROPIC_API_KEY": key,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS": "1",  # A 400 would be tried again without each.
    }
    # Claude Code takes the price and the thinking levels from the model that is overridden.
    settings = {"model": model, "modelOverrides": {"claude-opus-5-5": model}, "env": env}
    (folder / "settings.json").write_text(json.dumps(settings))
    return {"CLAUDE_CONFIG_DIR": str(folder)}


def read_request(body: bytes) -> Request:
    """Read a request. What Claude Code adds to the messages counts as the system prompt."""
    payload = json.loads(body)
    added = [text_of(payload.get("system"))]
    messages = []
    for message in payload["messages"]:
        content = message["content"]
        parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
        if message["role"] == "system":
            added.append(text_of(parts))
        elif message["role"] == "assistant":
            messages.append(message)
        else:
            for group in _split(parts):
                text = group[0].get("text", "")
                if _REMINDER.fullmatch(text) or text.startswith(_OWN_MESSAGES):
                    added.append(text)
                else:
                    messages.append({"role": "user", "content": group})
    plain = {**payload, "messages": messages, "system": "\n\n".join(added)}
    request = _anthropic.read_request(json.dumps(plain).encode())
    return attrs.evolve(
        request,
        tools=tuple(map(pi_name, request.tools)),
        tool_results=tuple(_REMINDER.sub("", result) for result in request.tool_results),
    )


def _split(parts: list[dict[str, Any]]) -> list[list[dict[str, Any]]]:
    """Undo the joining of the user's messages, and put the results in the order of the calls."""
    groups: list[list[dict[str, Any]]] = []
    for part in sorted(parts, key=_place):
        last = groups[-1][-1] if groups else {}
        if part["type"] == "image" and groups:
            groups[-1].append(part)
            continue
        if "text" in part and "text" in last:  # A line break joins two messages.
            last["text"] = last["text"].removesuffix("\n")
        groups.append([part])
    return groups


def _place(part: dict[str, Any]) -> float:
    index = part.get("tool_use_id", "").rpartition("_")[2]
    return int(index) if index.isdecimal() else math.inf


def closing_chunks(reply: Reply, turn: int) -> bytes:
    # The ids of calls must also differ between an agent and its own subagents.
    return _anthropic.closing_chunks(reply, secrets.randbits(48))


def answer_aside(body: bytes) -> Reply | None:
    payload = json.loads(body)
    counts_tokens = payload.get("max_tokens", 1) == 1 and not payload.get("stream")
    wants_title = "format" in payload.get("output_config", {})
    if counts_tokens or wants_title:
        return Reply('{"title": "Task"}', input_tokens=0, output_tokens=0)
    last = next(each for each in reversed(payload["messages"]) if each["role"] == "user")
    if _GO_ON in text_of(last["content"]):  # A script's reply stays cut off, as it does on Pi.
        return Reply(end="length", input_tokens=0, output_tokens=0)
    return None


def translate_calls(reply: Reply, body: bytes) -> Reply:
    offered = {tool["name"] for tool in json.loads(body).get("tools") or ()}
    calls = [each for call in reply.calls for each in _translate(call, offered)]
    return attrs.evolve(reply, calls=calls)


def _translate(call: Call, offered: Collection[str]) -> list[Call]:
    if SUPERVISOR_PREFIX + call.name in offered:
        return [Call(SUPERVISOR_PREFIX + call.name, call.arguments)]
    name = BY_PI_NAME.get(call.name, call.name)
    arguments = {**call.arguments}
    if call.name in ("read", "write", "edit") and "path" in arguments:
        arguments["file_path"] = arguments.pop("path")
    if call.name == "bash" and "timeout" in arguments:
        arguments["timeout"] *= 1000
    if call.name != "edit":
        return [Call(name, arguments)]
    target = {"file_path": arguments.get("file_path")}
    return [
        Call(name, {**target, "old_string": edit["oldText"], "new_string": edit["newText"]})
        for edit in arguments.get("edits", [arguments])
    ]
