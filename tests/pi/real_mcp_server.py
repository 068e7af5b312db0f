"""A server from the `mcp` package. With `--http` it prints its port and serves on loopback."""

import json
import os
import socket
import subprocess
import sys

import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from starlette.responses import Response

server = MCPServer("db", log_level="ERROR")


@server.tool()
async def setting(name: str, ctx: Context) -> str:
    """Give a header, or a variable."""
    value = (ctx.headers or os.environ)[name]
    await ctx.info(f"read {value}")
    return value


@server.tool()
def processes() -> str:
    """Start a daemon. Give its pid and the server's pid."""
    nothing = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
    daemon = subprocess.Popen(["sleep", "100"], start_new_session=True, **nothing)
    return json.dumps([daemon.pid, os.getpid()])


@server.custom_route("/locked", methods=["POST"])
async def locked(request):
    return Response(status_code=401)


if "--http" in sys.argv:
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="error")).run([listener])
else:
    server.run()
