"""Reading the file of `--mcp`. No error shows a value from the file, which may be a secret."""

import json
import os
import re
from typing import Final

from .._values.mcp_servers import McpServers, checked_servers
from .exits import UsageError

_MAX_BYTES: Final = 2**20
_REFERENCE: Final = re.compile(r"\$\{(env:|input:)?[A-Za-z_][\w-]*(:-[^}]*)?\}")


def read_mcp_file(path: str) -> McpServers:
    """Return the servers in a JSON file. Raises `UsageError`."""
    if path.lstrip().startswith("{"):
        raise UsageError("--mcp takes a file, so that no secret is on the command line")
    flag = f"--mcp {path}"
    try:
        with open(os.path.expanduser(path), "rb") as file:
            data = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"{flag}: {error.strerror}") from None
    if len(data) > _MAX_BYTES:
        raise UsageError(f"{flag} has over {_MAX_BYTES:,} bytes")
    try:
        content = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{flag} is not JSON: {error}") from None
    # A client's file may have that client's other settings too.
    has_table = isinstance(content, dict) and "mcpServers" in content
    try:
        servers = checked_servers(content["mcpServers"] if has_table else content)
    except (TypeError, ValueError) as error:
        raise UsageError(f"{flag}: {error}") from None
    if not servers:
        raise UsageError(f"{flag} has no server that is turned on")
    for name, server in servers.items():
        if _REFERENCE.search(json.dumps(server)):
            raise UsageError(
                f"{flag}: the server {name} has a ${{VARIABLE}}, which would stay text. "
                f"To fill it in, give --mcp <(envsubst < {path})"
            )
    return servers
