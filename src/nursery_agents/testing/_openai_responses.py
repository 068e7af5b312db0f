"""The part of OpenAI's Responses API that Pi uses, as a `WireFormat`."""

import json
from collections.abc import Mapping
from itertools import groupby
from typing import Any

from ._script import Reply, Request, calls_by_id
from ._wire import first_prompt, media_type, named_event, parts_of, text_of

BASE_PATH = "/v1"


def read_request(body: bytes) -> Request:
    payload = json.loads(body)
    items = payload["input"]

    def texts(*roles: str) -> tuple[str, ...]:
        return tuple(text_of(item["content"]) for item in items if item.get("role") in roles)

    user_messages = texts("user")
    return Request(
        prompt=first_prompt(user_messages),
        # A reply's text and each of its calls are items of their own, which follow one another.
        turn=sum(is_reply for is_reply, _ in groupby(items, _is_from_model)),
        attempt=0,
        user_messages=user_messages,
        tool_results=tuple(
            text_of(item["output"]) for item in items if item.get("type") == "function_call_output"
        ),
        tools=tuple(tool["name"] for tool in payload.get("tools") or ()),
        system_prompt="\n\n".join(texts("system", "developer")),
        model=payload["model"],
        images=tuple(
            media_type(part["image_url"]) for part in parts_of(items) if "image_url" in part
        ),
        temperature=payload.get("temperature"),
        max_output_tokens=payload.get("max_output_tokens"),
    )


def _is_from_model(item: Mapping[str, Any]) -> bool:
    return item.get("role") == "assistant" or item.get("type") == "function_call"


def opening_chunks(reply: Reply, request: Request) -> bytes:
    response = {"id": f"resp_{request.turn}", "status": "in_progress", "model": request.model}
    chunks = named_event("response.created", response=response)
    if any(reply.pieces):
        item = _message(request.turn, [])
        chunks += named_event("response.output_item.added", output_index=0, item=item)
    return chunks


def text_chunk(text: str) -> bytes:
    return named_event("response.output_text.delta", output_index=0, content_index=0, delta=text)


def closing_chunks(reply: Reply, turn: int) -> bytes:
    output: list[Mapping[str, object]] = []
    chunks = []
    if any(reply.pieces):
        output.append(_message(turn, [{"type": "output_text", "text": "".join(reply.pieces)}]))
        chunks.append(named_event("response.output_item.done", output_index=0, item=output[0]))
    for index, (call_id, call) in enumerate(calls_by_id(reply, turn).items(), start=len(output)):
        item = {"type": "function_call", "id": f"fc_{call_id}", "call_id": call_id}
        started = {**item, "name": call.name, "arguments": ""}
        done = {**started, "arguments": json.dumps(dict(call.arguments))}
        output.append(done)
        chunks += [
            named_event("response.output_item.added", output_index=index, item=started),
            named_event("response.output_item.done", output_index=index, item=done),
        ]
    is_cut_off = reply.end == "length"
    response = {
        "id": f"resp_{turn}",
        "status": "incomplete" if is_cut_off else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if is_cut_off else None,
        "output": output,
        "usage": {
            "input_tokens": reply.input_tokens,
            "output_tokens": reply.output_tokens,
            "total_tokens": reply.input_tokens + reply.output_tokens,
        },
    }
    return b"".join([*chunks, named_event(f"response.{response['status']}", response=response)])


def error_body(status: int, message: str) -> Mapping[str, object]:
    code = {401: "invalid_api_key", 429: "rate_limit_exceeded"}.get(status)
    usual = "server_error" if status >= 500 else "invalid_request_error"
    error_type = "requests" if status == 429 else usual
    return {"error": {"message": message, "type": error_type, "param": None, "code": code}}


def _message(turn: int, content: list[dict[str, str]]) -> Mapping[str, object]:
    return {"type": "message", "id": f"msg_{turn}", "role": "assistant", "content": content}
