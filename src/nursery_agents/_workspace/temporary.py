"""Session files that last no longer than their supervisor."""

import tempfile
from contextlib import suppress
from pathlib import Path

import trio

from .._util.threads import in_thread
from ..process.keepers.folders import Folder
from ..process.locks import lock_file_of
from ..process.support import require_posix


class TemporarySessions(trio.abc.AsyncResource):
    """The folder for a supervisor's temporary sessions, which is made on first use.

    All the sessions share one folder, so that an idle session holds no descriptor.
    """

    def __init__(self) -> None:
        self._folder: Folder | None = None
        self._one_at_a_time = trio.Lock()

    async def path(self) -> str:
        require_posix()
        async with self._one_at_a_time:
            if self._folder is None:
                self._folder = await in_thread(lambda: Folder.make(tempfile.gettempdir()))
            return self._folder.tmp

    async def aclose(self) -> None:
        async with self._one_at_a_time:
            if self._folder is not None:
                await in_thread(self._folder.remove)


def remove_session(session: Path) -> None:
    for file in (session, lock_file_of(session)):
        with suppress(OSError):  # The file is removed with its folder at the latest.
            file.unlink()
