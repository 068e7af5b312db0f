"""A child's conversation, kept so that an agent can go on with it in another process."""

import os
import shutil
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Final

import trio

from .._util.logging import LOG
from .._util.threads import in_thread
from .._values.sizes import MAX_SESSION_BYTES

_MOST_UNWRITTEN_BYTES: Final = 32 * 1024


class KeptSession:
    """The masked lines that a child's runner has reported, which only that runner can read.

    A short conversation stays in memory until its file is needed.

    Args:
        choose_file: Gives the file's path, in a folder that exists. It may raise `OSError`.

    Attributes:
        file: The file that has been written, or None.
        size: The bytes of the conversation. It is 0 if none is kept.
    """

    def __init__(self, choose_file: Callable[[], Awaitable[Path]]) -> None:
        self.file: Path | None = None
        self.size = 0
        self._choose_file = choose_file
        self._unwritten: list[bytes] = []
        self._unwritten_bytes = 0
        self._version = 0  # This grows whenever the conversation is replaced as a whole.
        self._has_warned = False
        self._lock: trio.Lock | None = None  # Most conversations never have a file.

    @property
    def _one_at_a_time(self) -> trio.Lock:
        if self._lock is None:
            self._lock = trio.Lock()
        return self._lock

    @property
    def has_unwritten(self) -> bool:
        return bool(self._unwritten)

    @property
    def should_leave_memory(self) -> bool:
        return self._unwritten_bytes > _MOST_UNWRITTEN_BYTES

    def add(self, lines: str, *, is_whole: bool) -> None:
        if is_whole:
            self.forget()
        elif not self.size:  # The start of this conversation has not been kept.
            return
        data = lines.encode(errors="backslashreplace")  # This gives a lone surrogate's JSON escape.
        self._unwritten.append(data)
        self._unwritten_bytes += len(data)
        self.size += len(data)
        if self.size > MAX_SESSION_BYTES:  # No agent would load a longer conversation.
            self.forget()

    def forget(self) -> None:
        """Drop the conversation so far. The file stays until it is written or removed."""
        self._unwritten.clear()
        self._unwritten_bytes = 0
        self.size = 0
        self._version += 1

    async def write(self) -> Path:
        """Bring the file up to date, and return its path. After an `OSError`, nothing is lost."""
        async with self._one_at_a_time:
            try:
                return await self._write()
            except OSError as error:
                if not self._has_warned:
                    self._has_warned = True
                    LOG.warning("cannot save a child's conversation for later: %s", error)
                raise

    async def _write(self) -> Path:
        file = self.file or await self._choose_file()
        version = self._version
        pieces = [*self._unwritten]
        if pieces:
            await in_thread(partial(_write, file, self.size - self._unwritten_bytes, pieces))
            self.file = file
        if version == self._version:
            del self._unwritten[: len(pieces)]
            self._unwritten_bytes -= sum(map(len, pieces))
        return file

    async def copy_to(self, copy: Path) -> None:
        """Write the whole conversation to another file. Raises `OSError`."""
        async with self._one_at_a_time:
            written = self.size - self._unwritten_bytes
            await in_thread(partial(_copy, self.file, written, [*self._unwritten], copy))

    async def move(self, choose_file: Callable[[], Awaitable[Path]]) -> None:
        """Keep the conversation in another file from now on. Raises `OSError`."""
        if self._lock is None:  # No write has ever begun.
            self._choose_file = choose_file
            return
        async with self._one_at_a_time:
            self._choose_file = choose_file
            if self.file is not None:
                file = await choose_file()
                if file != self.file:
                    await in_thread(partial(shutil.move, self.file, file))
                    self.file = file

    async def remove(self) -> None:
        self.forget()
        if self.file is not None:
            async with self._one_at_a_time:
                await in_thread(partial(remove_file, self.file))
                self.file = None


def remove_file(file: Path) -> None:
    with suppress(OSError):  # Pruning, or the removal of the temporary folder, tries again.
        file.unlink()


def _write(file: Path, position: int, pieces: list[bytes]) -> None:
    """Write at `position`. A new conversation replaces the old in one step, safe from a kill."""
    if position:
        _write_into(file, position, b"".join(pieces))
        return
    new = file.with_suffix(".new")
    try:
        with open(new, "wb", opener=partial(os.open, mode=0o600)) as new_stream:
            new_stream.writelines(pieces)
        new.replace(file)
    except OSError:
        remove_file(new)
        raise


def _write_into(file: Path, position: int, data: bytes) -> None:
    """Write with few system calls, since this thread waits for the GIL after each call."""
    fd = os.open(file, os.O_WRONLY)
    try:
        written = 0
        while written < len(data):
            written += os.pwrite(fd, data[written:], position + written)
    finally:
        os.close(fd)


def _copy(file: Path | None, written: int, pieces: list[bytes], copy: Path) -> None:
    """Copy a conversation, of which `written` bytes are in `file` and the rest in `pieces`."""
    if file is not None and written:
        shutil.copy(file, copy)
    _write(copy, written, pieces)
