"""Describing MCP servers without their secrets, so that a new secret is no new server."""

import re
from typing import Final

from .._values.mcp_servers import McpServers
from .._values.mcp_values import named_values, named_words
from .detection import with_secrets_cut

# A limit does not bear on an answer, and `named_values` has all the other keys here.
_KEYS_LEFT_OUT: Final = ("timeout", "env", "headers", "command", "args", "url")


def describe_servers(servers: McpServers) -> dict[str, object]:
    """Return JSON data that tells servers apart. It is fit for a digest, and for no other use."""
    return {
        name: [
            {key: value for key, value in server.items() if key not in _KEYS_LEFT_OUT},
            [[label, _without_secrets(label, value)] for label, value in named_values(server)],
            list(server.get("toolExposure", ())),  # The first pattern that matches counts.
        ]
        for name, server in servers.items()
    }


def _without_secrets(label: str, value: str) -> str:
    """Cut the secrets out of a value, which may be a whole command line."""
    for name, word in list(named_words(value)):
        if not with_secrets_cut(name, word):
            value = re.sub(rf"({re.escape(name)}\W+?){re.escape(word)}", r"\1", value)
    return with_secrets_cut(label, value)
