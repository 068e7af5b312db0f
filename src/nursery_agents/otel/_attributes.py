"""A child's data under the names, and in the shapes, of OpenTelemetry's GenAI conventions."""

import json
from typing import Any, Final

from .._values.events import MessageEnded
from .._values.lifecycle import State
from .._values.model import Model
from .._values.result import Result
from .._values.usage import Usage
from ._span import Attributes

Message = dict[str, Any]

# The conventions know these of Pi's providers by other names.
_PROVIDERS: Final = {
    "amazon-bedrock": "aws.bedrock",
    "azure": "azure.ai.openai",
    "google": "gcp.gemini",
    "google-vertex": "gcp.vertex_ai",
    "mistral": "mistral_ai",
    "openai-codex": "openai",
    "xai": "x_ai",
}
_FINISH_REASONS: Final = {"cut_off": "length", "error": "error", "aborted": "error"}


def split_model(name: str | None) -> tuple[str | None, str | None]:
    """Return the provider and the id in a `provider/id`, or None for a part that is missing."""
    provider, slash, model = (name or "").partition("/")
    return (_PROVIDERS.get(provider, provider), model) if slash else (None, name)


def of_request(name: str | None, options: str | Model | None) -> Attributes:
    provider, model = split_model(name)
    attributes: Attributes = {"gen_ai.provider.name": provider, "gen_ai.request.model": model}
    if not isinstance(options, Model):
        return attributes
    return {
        **attributes,
        "gen_ai.request.temperature": options.temperature,
        "gen_ai.request.max_tokens": options.max_output_tokens,
    }


def of_usage(usage: Usage) -> Attributes:
    """Return the counts of one call. In the conventions, the input includes the cached tokens."""
    if not (usage.total_tokens or usage.cost):
        return {}
    return {
        "gen_ai.usage.input_tokens": usage.total_tokens - usage.output_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
        "nursery_agents.cost": usage.cost,
    }


def of_reply(reply: MessageEnded) -> Attributes:
    return {
        "gen_ai.response.id": _text_field(reply, "responseId"),
        "gen_ai.response.model": _text_field(reply, "responseModel") or split_model(reply.model)[1],
        "gen_ai.response.finish_reasons": (_finish_reason(reply),),
        **of_usage(reply.usage),
    }


def error_type_of(reply: MessageEnded) -> str | None:
    if reply.outcome == "error":
        return "other" if reply.provider_error is None else reply.provider_error.kind
    return "aborted" if reply.outcome == "aborted" else None


def content_of_result(result: Result[Any]) -> Attributes:
    task = result.task
    reason = "stop" if result.state is State.COMPLETED else "error"
    answer = {"role": "assistant", "parts": _text_parts(result.output), "finish_reason": reason}
    instructions = _text_parts(task.system_prompt)
    return {
        "gen_ai.system_instructions": as_json(instructions) if instructions else None,
        "gen_ai.input.messages": as_json([{"role": "user", "parts": _text_parts(task.prompt)}]),
        "gen_ai.output.messages": as_json([answer]) if result.output else None,
    }


def content_of_reply(inputs: list[Message], reply: MessageEnded) -> Attributes:
    calls = [
        {"type": "tool_call", **{name: call.get(name) for name in ("id", "name", "arguments")}}
        for call in _tool_calls(reply)
    ]
    parts = [*_text_parts(reply.text), *calls]
    answer = {"role": "assistant", "parts": parts, "finish_reason": _finish_reason(reply)}
    return {"gen_ai.input.messages": as_json(inputs), "gen_ai.output.messages": as_json([answer])}


def as_input(event: MessageEnded) -> Message:
    """Return a message that the model did not write, as an entry of `gen_ai.input.messages`."""
    if event.role != "toolResult":
        return {"role": event.role, "parts": _text_parts(event.text)}
    call_id = _text_field(event, "toolCallId")
    part = {"type": "tool_call_response", "id": call_id, "response": event.text}
    return {"role": "tool", "parts": [part]}


def as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _finish_reason(reply: MessageEnded) -> str:
    return _FINISH_REASONS.get(reply.outcome, "tool_call" if _tool_calls(reply) else "stop")


def _text_parts(text: str | None) -> list[dict[str, str]]:
    return [{"type": "text", "content": text}] if text else []


# A message is in its agent program's format, so the next two functions expect no field of Pi's.
def _text_field(event: MessageEnded, name: str) -> str | None:
    value = event.message.get(name)
    return value if isinstance(value, str) else None


def _tool_calls(reply: MessageEnded) -> list[dict[str, Any]]:
    content = reply.message.get("content")
    blocks = content if isinstance(content, list) else []
    return [each for each in blocks if isinstance(each, dict) and each.get("type") == "toolCall"]
