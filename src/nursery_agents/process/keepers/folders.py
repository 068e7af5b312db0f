"""Temporary folders that a later run can sweep, once their owners are provably dead.

    nursery-agents-<random>/
        owner   a file that the owners lock, and that contains the folder's name
        tmp/    the folder for temporary files

The proof is the lock, which the kernel drops when its last holder dies. Unlike a pid, a lock
cannot be reused, and means the same after a reboot and in another container.
"""

import os
import shutil
import stat
import sys
from contextlib import suppress
from typing import Final, Self

if sys.platform != "win32":
    import fcntl

_PREFIX: Final = "nursery-agents-"
_SHALLOW_LEVELS: Final = 8  # A sandbox leaves a few levels of empty mount points.


class Folder:
    """A temporary folder, which a lock protects from a sweep while any of its owners lives.

    Attributes:
        lock: The descriptor of the owner file, while this process has that file open.
        tmp: The subfolder in which to put temporary files.
    """

    def __init__(self, path: str, lock: int | None = None) -> None:
        self.path = path
        self.lock = lock
        self.tmp = os.path.join(path, "tmp")
        self._owner_file = os.path.join(path, "owner")
        self._name = os.fsencode(os.path.basename(path))

    @classmethod
    def make(cls, root: str) -> Self:
        """Make a folder in `root`, owned by this process and by the processes that it forks."""
        self = cls(os.path.join(root, _PREFIX + os.urandom(5).hex()))
        os.mkdir(self.path, 0o700)
        try:
            self.lock = os.open(self._owner_file, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
            with suppress(OSError):  # Without file locks the folder works, but is never swept.
                fcntl.flock(self.lock, fcntl.LOCK_EX)
                os.write(self.lock, self._name)  # Only now may a sweep trust the lock.
            os.mkdir(self.tmp, 0o700)
        except OSError:
            self.remove()
            raise
        return self

    def release(self) -> None:
        """Give up this process's share of the lock, and leave the folder in place."""
        if self.lock is not None:
            os.close(self.lock)
            self.lock = None

    def remove(self) -> None:
        """Remove the folder, as far as that is possible.

        The owner file goes last, so that a later sweep can finish a removal that was cut short.
        """
        is_gone = _remove_shallow(self.tmp)
        if not is_gone:
            with suppress(OSError, RecursionError):
                _remove_tree(self.tmp)
        self.release()  # This comes first, because NFS keeps an open file in its folder.
        if (is_gone or not os.path.lexists(self.tmp)) and not _remove_shallow(self.path):
            with suppress(OSError):
                os.unlink(self._owner_file)
            shutil.rmtree(self.path, ignore_errors=True)

    def remove_if_abandoned(self) -> None:
        """Remove the folder if it is this user's, has its original name, and is not locked."""
        with suppress(OSError):
            status = os.lstat(self.path)
            if stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid():
                self.lock = os.open(self._owner_file, os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK)
                fcntl.flock(self.lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                # With another name, the folder is still being made, or is one that a user copied
                # or renamed in order to keep it.
                if os.read(self.lock, len(self._name) + 1) == self._name:
                    self.remove()
        self.release()


def sweep(root: str) -> None:
    """Remove this user's folders in `root` that have no living owner."""
    with suppress(OSError), os.scandir(root) as entries:
        for entry in entries:
            if entry.name.startswith(_PREFIX):
                Folder(entry.path).remove_if_abandoned()


def _remove_shallow(path: str, parent: int | None = None, levels: int = _SHALLOW_LEVELS) -> bool:
    """Remove a folder with few levels, which is usual. Return whether the folder is gone.

    This is cheaper than `shutil`. A keeper must copy each page of the keeper server's memory that
    it touches, and `shutil` touches many pages.
    """
    try:
        fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    try:
        for name in os.listdir(fd):
            try:
                os.unlink(name, dir_fd=fd)
            except IsADirectoryError:
                if not (levels and _remove_shallow(name, fd, levels - 1)):
                    return False
        os.rmdir(path, dir_fd=parent)
    except OSError:
        return False
    finally:
        os.close(fd)
    return True


def _remove_tree(path: str) -> None:
    """Remove whatever is at `path`, even read-only folders, and follow no link."""
    if not stat.S_ISDIR(os.lstat(path).st_mode):  # The agent put a link or a file in its place.
        os.unlink(path)
        return
    shutil.rmtree(path, ignore_errors=True)
    if os.path.lexists(path):  # Tools such as Go leave folders that are read-only.
        os.chmod(path, 0o700)
        for parent, names, _ in os.walk(path):
            for name in names:
                folder = os.path.join(parent, name)
                if not os.path.islink(folder):
                    with suppress(OSError):
                        os.chmod(folder, 0o700)
        shutil.rmtree(path, ignore_errors=True)
