"""`nursery-agents logs`"""

from functools import partial
from pathlib import Path
from typing import Annotated

import trio
from cyclopts import Parameter

from ..store import Store
from .narrator import Chronicle
from .terminal import OK, emit, json_line, run_command


def logs(
    child: str,
    /,
    *,
    follow: Annotated[bool, Parameter(alias="-f")] = False,
    json: bool = False,
    store: Path | None = None,
) -> int:
    """Print what a child was told, said and did.

    Args:
        child: Its id or the start of that, or its session's id.
        follow: Go on until it has ended.
        json: Print each event as a line of JSON.
        store: Default: NURSERY_AGENTS_STORE, or your state folder.
    """
    run_command(partial(_print, Store(store), child, follow, json))
    return OK


async def _print(store: Store, child: str, follow: bool, as_json: bool) -> None:
    chronicle = Chronicle()
    async with store.log(child, follow=follow) as log:
        async for event in log:
            if text := json_line(event) if as_json else chronicle.tell(event):
                await trio.to_thread.run_sync(emit, text, abandon_on_cancel=True)
    emit(chronicle.end_line())
