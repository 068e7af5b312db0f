"""`interactive.mjs` starts this, and is at the other end of its stdin and stdout."""

import sys
from contextlib import AsyncExitStack

import trio

from ... import Supervisor
from ..._supervisor.core import open_core
from ..._util.scopes import in_thread, open_transparent_nursery
from ...store import StoreError
from ..interrupts import Interrupts
from .link import Link, open_link
from .parent import Parent
from .server import Server
from .view import keep_showing


async def _serve(link: Link, interrupts: Interrupts) -> None:
    if (hello := await link.receive()) is None:
        return
    parent = await in_thread(lambda: Parent.of(hello))
    async with (
        open_transparent_nursery() as nursery,
        AsyncExitStack() as at_last,
        open_core(
            max_concurrency=parent.max_concurrency, runner=parent.runner, store=parent.store
        ) as core,
    ):
        supervisor = Supervisor(core)
        server = await at_last.enter_async_context(Server(core, link, parent))
        nursery.start_soon(keep_showing, supervisor, supervisor.events(), server.entries, link)
        with trio.CancelScope() as serving:
            interrupts.guard(supervisor, on_first=serving.cancel)
            await server.serve()


async def _main(interrupts: Interrupts) -> None:
    async with open_link() as link:
        await _serve(link, interrupts)


if __name__ == "__main__":
    signals = Interrupts()
    try:
        signals.run(lambda: _main(signals))
    except StoreError as error:
        sys.exit(str(error))
