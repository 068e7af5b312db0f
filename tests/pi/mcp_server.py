"""An MCP server on stdio, with the tool `ping` and the tools that its arguments name."""

import json
import sys

RESULTS = {
    "initialize": {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "t", "version": "1"},
    },
    "tools/list": {
        "tools": [{"name": n, "inputSchema": {"type": "object"}} for n in ["ping", *sys.argv[1:]]]
    },
    "tools/call": {"content": [{"type": "text", "text": "pong"}]},
}

if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            result = RESULTS.get(request["method"], {})
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
