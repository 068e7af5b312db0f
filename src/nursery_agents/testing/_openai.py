"""The part of OpenAI's chat completions format that Pi uses, as a `WireFormat`."""

import json
from collections.abc import Mapping
from typing import Any

from ._script import Reply, Request, calls_by_id
from ._wire import first_prompt, media_type, parts_of, text_of

BASE_PATH = "/v1"


def read_request(body: bytes) -> Request:
    payload = json.loads(body)

    def texts(*roles: str) -> tuple[str, ...]:
        return tuple(text_of(m.get("content")) for m in payload["messages"] if m["role"] in roles)

    user_messages = texts("user")
    return Request(
        prompt=first_prompt(user_messages),
        turn=len(texts("assistant")),
        attempt=0,
        user_messages=user_messages,
        tool_results=texts("tool"),
        tools=tuple(tool["function"]["name"] for tool in payload.get("tools") or ()),
        system_prompt="\n\n".join(texts("system", "developer")),
        model=payload["model"],
        images=tuple(
            media_type(part["image_url"]["url"])
            for part in parts_of(payload["messages"])
            if "image_url" in part
        ),
        temperature=payload.get("temperature"),
        max_output_tokens=payload.get("max_completion_tokens", payload.get("max_tokens")),
    )


def opening_chunks(reply: Reply, request: Request) -> bytes:
    return _chunk({"role": "assistant"})


def text_chunk(text: str) -> bytes:
    return _chunk({"role": "assistant", "content": text})


def closing_chunks(reply: Reply, turn: int) -> bytes:
    calls = [
        {
            "index": index,
            "id": call_id,
            "type": "function",
            "function": {"name": call.name, "arguments": json.dumps(dict(call.arguments))},
        }
        for index, (call_id, call) in enumerate(calls_by_id(reply, turn).items())
    ]
    finish = "tool_calls" if calls and reply.end == "stop" else reply.end
    usage = {"prompt_tokens": reply.input_tokens, "completion_tokens": reply.output_tokens}
    closing = _chunk({}, finish, usage=usage) + b"data: [DONE]\n\n"
    return _chunk({"tool_calls": calls}) + closing if calls else closing


def error_body(status: int, message: str) -> Mapping[str, object]:
    return {"error": {"message": message}}


def _chunk(delta: dict[str, Any], finish: str | None = None, **more: object) -> bytes:
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    chunk = {"id": "scripted", "object": "chat.completion.chunk", "choices": [choice], **more}
    return f"data: {json.dumps(chunk)}\n\n".encode()
