"""A lock on a file that the kernel drops with its last holder, so it is never stale."""

import os
import sys
from contextlib import suppress
from pathlib import Path

if sys.platform != "win32":
    import fcntl


class LockedError(Exception):
    """The message is what the holder calls itself."""


class WriterLock:
    """The right to write `path`, for each process that has a copy of `fd`. Making one may block.

    Raises:
        LockedError, OSError
    """

    def __init__(self, path: Path, holder: str) -> None:
        lock_file = lock_file_of(path)
        lock_file.parent.mkdir(0o700, parents=True, exist_ok=True)
        self.fd = os.open(lock_file, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        try:
            try:
                fcntl.flock(self.fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                name = os.read(self.fd, 200).decode(errors="replace")
                raise LockedError(name or "another process") from None
            os.ftruncate(self.fd, 0)
            os.write(self.fd, holder.encode())
        except BaseException:
            os.close(self.fd)
            raise

    def release(self) -> None:
        """For all holders. Closing is not enough: any fork has a copy for a moment."""
        with suppress(OSError):
            fcntl.flock(self.fd, fcntl.LOCK_UN)
        self.leave_to_others()

    def leave_to_others(self) -> None:
        os.close(self.fd)


def lock_file_of(path: Path) -> Path:
    """It stays for good: a lock on a file that has been unlinked would exclude nobody."""
    return Path(os.path.realpath(path) + ".lock")
