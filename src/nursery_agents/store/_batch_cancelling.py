"""Cancelling a batch from any process, through the supervisors that run the batch."""

from functools import partial
from pathlib import Path

from .._util.threads import in_thread
from ._batches import live_children, live_runs
from ._control import send_batch_cancellation
from ._database import StoreError
from ._files import locate
from ._reader import open_reader
from ._watch import Watch
from ._writer import await_own_writes


async def cancel_batch(path: Path, batch: str) -> bool:
    """Stop a batch, and wait until a resume could go on. Return False if it was not running.

    Raises `StoreError` if some supervisor of the batch has not been stopped, once all the others
    have ended their parts.
    """
    read = partial(in_thread, partial(_read_live_parts, path, batch))
    owners = set((await read()).values())
    errors = {}
    for owner in owners:
        try:
            await send_batch_cancellation(path, owner, batch)
        except StoreError as error:
            errors[owner] = error
    stopping = owners - errors.keys()
    # A run or a child that begins later belongs to a resume, and is not waited for.
    awaited = {part for part, owner in (await read()).items() if owner in stopping}
    async with Watch(path) as watch:
        while True:
            await watch.wait_for(stopping)
            live = await read()
            stopping = {owner for part, owner in live.items() if part in awaited}
            if not stopping:
                break
    for owner, failure in errors.items():
        if owner in live.values():  # Otherwise the owner has ended by itself meanwhile.
            raise failure
    return bool(owners)


def _read_live_parts(path: Path, batch: str) -> dict[int | str, str]:
    """Return the owners of the live runs, by number, and of the live children, by id."""
    await_own_writes(locate(path))
    with open_reader(path) as reader:
        return dict([*live_runs(reader, batch).items(), *live_children(reader, batch).items()])
