"""The program that `interactive.mjs` starts, and talks to over stdin and stdout."""

import sys
from contextlib import AsyncExitStack

import trio

from ... import Supervisor
from ..._supervisor.core import open_core
from ..._util.scopes import open_transparent_nursery
from ..._util.threads import in_thread
from ...store import StoreError
from ..interrupts import Interrupts
from .connection import Connection, open_connection
from .parent_pi import ParentPi
from .server import Server
from .view import keep_showing


async def _serve(connection: Connection, interrupts: Interrupts) -> None:
    hello = await connection.receive()
    if hello is None:
        return
    parent = await in_thread(lambda: ParentPi.from_hello(hello))
    async with (
        open_transparent_nursery() as nursery,
        AsyncExitStack() as after_children,
        open_core(
            max_concurrency=parent.max_concurrency, runner=parent.runner, store=parent.store
        ) as core,
    ):
        supervisor = Supervisor(core)
        server = await after_children.enter_async_context(Server(core, connection, parent))
        nursery.start_soon(
            keep_showing, supervisor, supervisor.events(), server.entries, connection
        )
        with trio.CancelScope() as serving:
            interrupts.forward_to(supervisor, on_first=serving.cancel)
            await server.serve()


async def _main(interrupts: Interrupts) -> None:
    async with open_connection() as connection:
        await _serve(connection, interrupts)


if __name__ == "__main__":
    interrupts = Interrupts()
    try:
        interrupts.run(lambda: _main(interrupts))
    except StoreError as error:
        sys.exit(str(error))
