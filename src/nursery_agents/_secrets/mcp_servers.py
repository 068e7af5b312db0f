"""Describing MCP servers without their secrets, so that a new secret is no new server."""

from typing import Final

from .._values.mcp_servers import McpServers
from .._values.mcp_values import named_values
from .detection import with_secrets_cut

# A limit does not bear on an answer, and `named_values` has all the other keys here.
_KEYS_LEFT_OUT: Final = ("timeout", "env", "headers", "args", "url")


def describe_servers(servers: McpServers) -> dict[str, object]:
    """Return JSON data that tells servers apart. It is fit for a digest, and for no other use."""
    return {
        name: [
            {key: value for key, value in server.items() if key not in _KEYS_LEFT_OUT},
            [[label, with_secrets_cut(label, value)] for label, value in named_values(server)],
            list(server.get("toolExposure", ())),  # The first pattern that matches counts.
        ]
        for name, server in servers.items()
    }
