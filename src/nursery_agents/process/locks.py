"""A file lock that is never stale, because the kernel drops it when its last holder dies."""

import os
import sys
from contextlib import suppress
from pathlib import Path

if sys.platform != "win32":
    import fcntl


class LockedError(Exception):
    """Somebody else holds the lock. The message is the name that the holder gave itself."""


class WriterLock:
    """The sole right to write `path`, which all processes with a copy of `fd` share.

    Making a lock never waits for another holder, but may block on the file system.

    Args:
        holder: The name to show to anyone else who asks for the lock.

    Raises:
        LockedError: If somebody else holds the lock.
        OSError: If the lock file cannot be made or written.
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
        """Unlock the file for all processes that share the lock.

        Closing `fd` would not be enough, because any fork of this process briefly has a copy.
        """
        with suppress(OSError):
            fcntl.flock(self.fd, fcntl.LOCK_UN)
        self.leave_to_others()

    def leave_to_others(self) -> None:
        """Close this process's copy. The file stays locked until the other copies are closed."""
        os.close(self.fd)


def lock_file_of(path: Path) -> Path:
    """Return the path of the file that is locked in place of `path`.

    Releasing a lock leaves this file, because a lock on an unlinked file would exclude nobody.
    """
    return Path(os.path.realpath(path) + ".lock")
