"""What the formats of the providers' APIs have in common."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Protocol

from ._script import Reply, Request


class WireFormat(Protocol):
    """A module that reads the requests of one API, and encodes the responses."""

    # What follows the host in the base URL that a client is given.
    BASE_PATH: str

    def read_request(self, body: bytes) -> Request:
        """Turn the body of Pi's HTTP request into what a script gets, with an `attempt` of 0."""

    def opening_chunks(self, reply: Reply, request: Request) -> bytes:
        """Encode all of a streamed reply that comes before its text."""

    def text_chunk(self, text: str) -> bytes:
        """Encode one piece of a streamed reply's text."""

    def closing_chunks(self, reply: Reply, turn: int) -> bytes:
        """Encode the end of a streamed reply: its tool calls, why it ends, and its usage."""

    def error_body(self, status: int, message: str) -> Mapping[str, object]:
        """Return the JSON body with which the provider refuses a request."""


class AgentFormat(WireFormat, Protocol):
    """A module that lets one script serve an agent other than Pi.

    `read_request` leaves out what the agent adds to a conversation, and gives tools Pi's names.
    """

    def configure(self, folder: Path, base_url: str, key: str) -> Mapping[str, str]:
        """Write the agent's settings in a new folder, and return the variables that name it."""

    def answer_aside(self, body: bytes) -> Reply | None:
        """Return the reply to a request that is no part of a task, such as one for a title."""

    def translate_calls(self, reply: Reply, body: bytes) -> Reply:
        """Turn a reply's calls, which have Pi's names, into calls of the agent's own tools."""


def text_of(content: str | list[dict[str, Any]] | None) -> str:
    """Return the text of a message's content, which is a string or a list of parts."""
    if isinstance(content, list):
        return "".join(part.get("text", "") for part in content)
    return content or ""


def parts_of(messages: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """List the parts of all the messages whose content is a list."""
    contents = (message.get("content") for message in messages)
    return [part for content in contents if isinstance(content, list) for part in content]


def first_prompt(user_messages: tuple[str, ...]) -> str:
    prompt = user_messages[0] if user_messages else ""
    # The runner puts a space before a leading slash, so that Pi takes the prompt as text.
    return prompt[1:] if prompt.startswith(" /") else prompt


def media_type(data_url: str) -> str:
    return data_url.removeprefix("data:").partition(";")[0]


def named_event(name: str, **fields: object) -> bytes:
    """Encode a server-sent event whose data repeats the event's name as its type."""
    return f"event: {name}\ndata: {json.dumps({'type': name, **fields})}\n\n".encode()
