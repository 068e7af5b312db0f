"""The part of OpenAI's chat completions format that Pi uses."""

import json
from typing import Any

from ._script import Reply, Request, calls_by_id


def read_request(body: bytes) -> Request:
    """Turn the body of Pi's HTTP request into what a script gets, with an `attempt` of 0."""
    payload = json.loads(body)

    def texts(*roles: str) -> tuple[str, ...]:
        return tuple(_text(m.get("content")) for m in payload["messages"] if m["role"] in roles)

    user_messages = texts("user")
    prompt = user_messages[0] if user_messages else ""
    return Request(
        # The runner puts a space before a leading slash, so that Pi takes the prompt as text.
        prompt=prompt[1:] if prompt.startswith(" /") else prompt,
        turn=len(texts("assistant")),
        attempt=0,
        user_messages=user_messages,
        tool_results=texts("tool"),
        tools=tuple(tool["function"]["name"] for tool in payload.get("tools") or ()),
        system_prompt="\n\n".join(texts("system", "developer")),
        model=payload["model"],
        images=tuple(
            part["image_url"]["url"].removeprefix("data:").partition(";")[0]
            for message in payload["messages"]
            if isinstance(message.get("content"), list)
            for part in message["content"]
            if "image_url" in part
        ),
        temperature=payload.get("temperature"),
        max_output_tokens=payload.get("max_completion_tokens", payload.get("max_tokens")),
    )


def _text(content: str | list[dict[str, Any]] | None) -> str:
    if isinstance(content, list):
        return "".join(part.get("text", "") for part in content)
    return content or ""


def text_chunk(text: str) -> bytes:
    """Encode one piece of a streamed reply's text."""
    return _chunk({"role": "assistant", "content": text})


def closing_chunks(reply: Reply, turn: int) -> bytes:
    """Encode the end of a streamed reply: its tool calls, its finish reason and its usage."""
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


def error_body(message: str) -> bytes:
    return json.dumps({"error": {"message": message}}).encode()


def _chunk(delta: dict[str, Any], finish: str | None = None, **more: object) -> bytes:
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    chunk = {"id": "scripted", "object": "chat.completion.chunk", "choices": [choice], **more}
    return f"data: {json.dumps(chunk)}\n\n".encode()
