"""A service that runs an agent for each client, and cancels it when the client leaves.

python examples/service.py agents.sock
nc -U agents.sock    # Then type a prompt.
"""

import os
import sys
from contextlib import suppress
from functools import partial

import trio

from nursery_agents import Child, Supervisor, Task, events, open_supervisor

MAX_PROMPT_BYTES = 100_000


async def read_prompt(client: trio.SocketStream) -> str:
    """Return the client's first line, or "" if the client leaves first or sends too much."""
    line = b""
    async for data in client:
        line += data
        if len(line) > MAX_PROMPT_BYTES:
            break
        if line.endswith(b"\n"):
            return line.decode(errors="replace").strip()
    return ""


async def serve(supervisor: Supervisor, client: trio.SocketStream) -> None:
    with suppress(trio.BrokenResourceError):
        prompt = await read_prompt(client)
        if prompt:
            # However this block is left, the agent and all its processes end with it.
            async with supervisor.spawn(Task(prompt, tools=["read"])) as child:
                await relay(child, client)
            print(child.id, child.state, flush=True)


async def relay(child: Child, client: trio.SocketStream) -> None:
    """Send the agent's text to the client, until the agent ends or the client leaves."""

    async def cancel_when_client_leaves() -> None:
        with suppress(trio.BrokenResourceError):
            while await client.receive_some():
                pass
        nursery.cancel_scope.cancel()

    async with child.events() as stream, trio.open_nursery() as nursery:
        nursery.start_soon(cancel_when_client_leaves)
        with suppress(trio.BrokenResourceError):
            async for event in stream:
                if isinstance(event, events.TextDelta):
                    await client.send_all(event.text.encode(errors="replace"))
            await client.send_all(f"\n[{child.status}]\n".encode())
        nursery.cancel_scope.cancel()


async def main(path: str) -> None:
    with trio.socket.socket(trio.socket.AF_UNIX) as socket:
        await socket.bind(path)
        try:
            os.chmod(path, 0o600)  # A client spends your money and reads your files.
            socket.listen()
            async with open_supervisor() as supervisor:
                print("listening on", path, flush=True)
                listener = trio.SocketListener(socket)
                await trio.serve_listeners(partial(serve, supervisor), [listener])
        finally:
            os.unlink(path)


if __name__ == "__main__":
    try:
        trio.run(main, sys.argv[1])
    except* KeyboardInterrupt:
        pass
