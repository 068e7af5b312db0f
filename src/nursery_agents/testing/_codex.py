"""The scripted model as Codex needs it, as an `AgentFormat`."""

from collections.abc import Mapping
from pathlib import Path

from . import _openai_responses
from ._script import Reply

BASE_PATH = _openai_responses.BASE_PATH
read_request = _openai_responses.read_request
opening_chunks = _openai_responses.opening_chunks
text_chunk = _openai_responses.text_chunk
closing_chunks = _openai_responses.closing_chunks
error_body = _openai_responses.error_body


def configure(folder: Path, base_url: str, key: str) -> Mapping[str, str]:
    return {"CODEX_HOME": str(folder)}


def answer_aside(body: bytes) -> Reply | None:
    return None


def translate_calls(reply: Reply, body: bytes) -> Reply:
    return reply
