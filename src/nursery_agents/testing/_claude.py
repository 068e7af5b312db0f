"""The scripted model as Claude Code needs it, as an `AgentFormat`."""

from collections.abc import Mapping
from pathlib import Path

from . import _anthropic
from ._script import Reply

BASE_PATH = _anthropic.BASE_PATH
read_request = _anthropic.read_request
opening_chunks = _anthropic.opening_chunks
text_chunk = _anthropic.text_chunk
closing_chunks = _anthropic.closing_chunks
error_body = _anthropic.error_body


def configure(folder: Path, base_url: str, key: str) -> Mapping[str, str]:
    return {"CLAUDE_CONFIG_DIR": str(folder)}


def answer_aside(body: bytes) -> Reply | None:
    return None


def translate_calls(reply: Reply, body: bytes) -> Reply:
    return reply
