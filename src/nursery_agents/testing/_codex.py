"""The scripted model as Codex needs it, as an `AgentFormat`.

Codex does all its work on files through its shell, so Pi's tools become commands.
"""

import json
import re
import secrets
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Final

import attrs

from ..acp.tool_server import SERVER_NAME
from . import _openai_responses
from ._script import MODEL, Call, Reply, Request
from ._wire import named_event, text_of

BASE_PATH = _openai_responses.BASE_PATH
opening_chunks = _openai_responses.opening_chunks
text_chunk = _openai_responses.text_chunk
error_body = _openai_responses.error_body

_OUR_TOOLS: Final = f"mcp__{SERVER_NAME}"
_SHELL: Final = "exec_command"
_POLL: Final = "write_stdin"
# Codex offers these tools to its makers' models. Each takes the one text `input`.
_TEXT_TOOLS: Final = ("exec", "apply_patch")
# Codex adds these tools to its shell and to any MCP server.
_ACCESSORIES: Final = (
    *(_POLL, "list_mcp_resources", "list_mcp_resource_templates", "read_mcp_resource"),
)
_ADDITIONS: Final = ("<environment_context>", "<turn_aborted>", "<image", "</image>", "<skill>")
_INSTRUCTIONS: Final = "# AGENTS.md instructions"
_HEADER: Final = re.compile(r"\A(Chunk ID: .*\n)?Wall time: .*\n(.*\n)*?Output:\n?")
_RUNNING: Final = re.compile(r"Chunk ID: .*\n.*\nProcess running with session ID (\d+)\n")
_EDIT: Final = """import json, pathlib, sys
file, edits = pathlib.Path(sys.argv[1]), json.loads(sys.argv[2])
text = file.read_text()
for edit in edits:
    assert text.count(edit["oldText"]) == 1, "The text to replace must occur once."
    text = text.replace(edit["oldText"], edit["newText"])
file.write_text(text)"""


def configure(folder: Path, base_url: str, key: str) -> Mapping[str, str]:
    provider, model = MODEL.split("/")
    levels = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
    entry = {
        "slug": model,
        "display_name": model,
        "base_instructions": "You are Codex.",
        "default_reasoning_level": "medium",
        "supported_reasoning_levels": [{"effort": each, "description": each} for each in levels],
        "shell_type": "unified_exec",
        "visibility": "list",
        "supported_in_api": True,
        "priority": 0,
        "support_verbosity": False,
        "truncation_policy": {"mode": "tokens", "limit": 10_000},
        "context_window": 1_000_000,
        "experimental_supported_tools": [],
    }
    (folder / "models.json").write_text(json.dumps({"models": [entry]}))
    (folder / "config.toml").write_text(
        f'model = "{model}"\n'
        f'model_provider = "{provider}"\n'
        'model_catalog_json = "models.json"\n'
        "allow_login_shell = false\n"
        "skills.bundled.enabled = false\n"
        "analytics.enabled = false\n"
        "feedback.enabled = false\n"
        f"[model_providers.{provider}]\n"
        f'name = "{provider}"\n'
        f'base_url = "{base_url}"\n'
        f'experimental_bearer_token = "{key}"\n'
    )
    return {"CODEX_HOME": str(folder)}


def read_request(body: bytes) -> Request:
    payload = json.loads(body)
    items = []
    outputs: list[str] = []
    polls = set()
    for item in payload["input"]:
        if item.get("name") == _POLL:
            polls.add(item["call_id"])
        elif item.get("type") == "custom_tool_call":
            items.append({"type": "function_call"})
        elif "output" in item:
            output = _HEADER.sub("", text_of(item["output"]))
            outputs.append(outputs.pop() + output if item["call_id"] in polls else output)
            items.append(item)
        elif item.get("role") == "user":
            items += _split_user_message(item["content"])
        elif "tools" not in item:
            items.append(item)
    plain = {"model": payload["model"], "input": items}
    request = _openai_responses.read_request(json.dumps(plain).encode())
    tools = tuple(_offered_tools(payload))
    return attrs.evolve(request, tools=tools, tool_results=tuple(outputs))


def _split_user_message(parts: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Keep the user's own parts, and move the instruction files to the system prompt."""
    roles: dict[str, list[dict[str, Any]]] = {}
    for part in parts:
        text = part.get("text", "")
        if not text.startswith(_ADDITIONS):
            role = "developer" if text.startswith(_INSTRUCTIONS) else "user"
            roles.setdefault(role, []).append(part)
    return [{"role": role, "content": content} for role, content in roles.items()]


def _offered_tools(payload: Mapping[str, Any]) -> dict[str, str]:
    """Map the name that a script has for each tool to Codex's name, as `namespace.name`."""
    offered = {}
    for holder in (payload, *payload["input"]):
        for entry in holder.get("tools") or ():
            namespace = entry["name"] if "tools" in entry else "functions"
            for tool in entry.get("tools", [entry]):
                name = tool.get("name", tool["type"])
                if namespace in ("functions", _OUR_TOOLS):
                    known_as = "bash" if name == _SHELL else name
                else:
                    known_as = f"{namespace}__{name}"
                offered[known_as] = name if namespace == "functions" else f"{namespace}.{name}"
    return {known_as: name for known_as, name in offered.items() if name not in _ACCESSORIES}


def answer_aside(body: bytes) -> Reply | None:
    """Wait for a command that is still running, since a script's `bash` returns at its end."""
    last = json.loads(body)["input"][-1]
    running = _RUNNING.match(text_of(last.get("output")))
    if running is None or not last["call_id"].startswith("wait_"):
        return None
    poll = {"session_id": int(running[1]), "yield_time_ms": 300_000}
    return Reply(calls=[_Awaited(_POLL, poll)], input_tokens=0, output_tokens=0)


class _Awaited(Call):
    """A call of the shell, for whose end `answer_aside` waits."""


def translate_calls(reply: Reply, body: bytes) -> Reply:
    offered = _offered_tools(json.loads(body))

    def translate(call: Call) -> Call:
        name = offered.get(call.name, call.name)
        command = None if name.startswith(_OUR_TOOLS) else _as_command(call)
        if command is None:
            return Call(name, call.arguments)
        return _Awaited(_SHELL, {"cmd": command, "yield_time_ms": 30_000})

    return attrs.evolve(reply, calls=[*map(translate, reply.calls)])


def _as_command(call: Call) -> str | None:
    match call.name, call.arguments:
        case "bash", {"command": str(command)}:
            return command
        case "read", {"path": path}:
            return shlex.join(["cat", path])
        case "write", {"path": path, "content": content}:
            folder = shlex.join(["mkdir", "-p", str(Path(path).parent)])
            return f"{folder} && printf %s {shlex.quote(content)} > {shlex.quote(path)}"
        case "edit", {"path": path}:
            edits = call.arguments.get("edits") or [dict(call.arguments)]
            return shlex.join([sys.executable, "-I", "-S", "-c", _EDIT, path, json.dumps(edits)])
        case _:
            return None


def closing_chunks(reply: Reply, turn: int) -> bytes:
    """Encode the calls, whose names may have a namespace, before the last event."""
    whole = _openai_responses.closing_chunks(attrs.evolve(reply, calls=()), turn)
    last = whole.rindex(b"\n\nevent: ") + 2 if any(reply.pieces) else 0
    items = (named_event("response.output_item.done", item=_as_item(call)) for call in reply.calls)
    return b"".join([whole[:last], *items, whole[last:]])


def _as_item(call: Call) -> Mapping[str, object]:
    namespace, _, name = call.name.rpartition(".")
    prefix = "wait" if isinstance(call, _Awaited) else "call"
    item = {"call_id": f"{prefix}_{secrets.token_hex(8)}", "name": name}
    if call.name in _TEXT_TOOLS:
        return {**item, "type": "custom_tool_call", "input": call.arguments.get("input", "")}
    arguments = json.dumps(dict(call.arguments))
    return {**item, "type": "function_call", "namespace": namespace or None, "arguments": arguments}
