"""The part of Anthropic's Messages API that Pi uses, as a `WireFormat`."""

import json
from collections.abc import Mapping
from typing import Final

from ._script import Reply, Request, calls_by_id
from ._wire import first_prompt, named_event, parts_of, text_of

BASE_PATH = ""
_ERROR_TYPES: Final = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


def read_request(body: bytes) -> Request:
    payload = json.loads(body)
    messages = payload["messages"]
    # The results of tools also come in messages with the user's role.
    from_user = [
        message
        for message in messages
        if message["role"] == "user"
        and not any(part["type"] == "tool_result" for part in parts_of([message]))
    ]
    user_messages = tuple(text_of(message["content"]) for message in from_user)
    return Request(
        prompt=first_prompt(user_messages),
        turn=sum(message["role"] == "assistant" for message in messages),
        attempt=0,
        user_messages=user_messages,
        tool_results=tuple(
            text_of(part.get("content"))
            for part in parts_of(messages)
            if part["type"] == "tool_result"
        ),
        tools=tuple(tool["name"] for tool in payload.get("tools") or ()),
        system_prompt=text_of(payload.get("system")),
        model=payload["model"],
        images=tuple(
            part["source"]["media_type"] for part in parts_of(from_user) if part["type"] == "image"
        ),
        temperature=payload.get("temperature"),
        max_output_tokens=payload.get("max_tokens"),
    )


def opening_chunks(reply: Reply, request: Request) -> bytes:
    message = {
        "id": f"msg_{request.turn}",
        "type": "message",
        "role": "assistant",
        "model": request.model,
        "content": [],
        "usage": {"input_tokens": reply.input_tokens, "output_tokens": 0},
    }
    chunks = named_event("message_start", message=message)
    if any(reply.pieces):
        block = {"type": "text", "text": ""}
        chunks += named_event("content_block_start", index=0, content_block=block)
    return chunks


def text_chunk(text: str) -> bytes:
    return named_event("content_block_delta", index=0, delta={"type": "text_delta", "text": text})


def closing_chunks(reply: Reply, turn: int) -> bytes:
    chunks = [named_event("content_block_stop", index=0)] if any(reply.pieces) else []
    for index, (call_id, call) in enumerate(calls_by_id(reply, turn).items(), start=len(chunks)):
        block = {"type": "tool_use", "id": call_id, "name": call.name, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(dict(call.arguments))}
        chunks += [
            named_event("content_block_start", index=index, content_block=block),
            named_event("content_block_delta", index=index, delta=delta),
            named_event("content_block_stop", index=index),
        ]
    reason = "tool_use" if reply.calls else "end_turn"
    ending = {"stop_reason": "max_tokens" if reply.end == "length" else reason}
    usage = {"output_tokens": reply.output_tokens}
    chunks += [named_event("message_delta", delta=ending, usage=usage), named_event("message_stop")]
    return b"".join(chunks)


def error_body(status: int, message: str) -> Mapping[str, object]:
    usual = "api_error" if status >= 500 else "invalid_request_error"
    return {"type": "error", "error": {"type": _ERROR_TYPES.get(status, usual), "message": message}}
