"""Temporary folders that a later run can sweep, once their owners are provably dead.

    nursery-agents-<random>/
        owner   locked by the owners, and holding the folder's name
        tmp/    for use

The proof is the lock, which the kernel drops when its last holder dies. Unlike a pid, it cannot
be reused, and it means the same after a reboot and in another container.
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


class Folder:
    def __init__(self, path: str, lock: int | None = None) -> None:
        self.path = path
        self.lock = lock
        self.tmp = os.path.join(path, "tmp")
        self._owner_file = os.path.join(path, "owner")
        self._name = os.fsencode(os.path.basename(path))

    @classmethod
    def make(cls, root: str) -> Self:
        """A new folder, owned by this process and by those that it forks."""
        self = cls(os.path.join(root, _PREFIX + os.urandom(5).hex()))
        os.mkdir(self.path, 0o700)
        try:
            self.lock = os.open(self._owner_file, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
            with suppress(OSError):  # A file system without locks: in use, but never swept.
                fcntl.flock(self.lock, fcntl.LOCK_EX)
                os.write(self.lock, self._name)  # Only now may a sweep trust the lock.
            os.mkdir(self.tmp, 0o700)
        except OSError:
            self.remove()
            raise
        return self

    def release(self) -> None:
        if self.lock is not None:
            os.close(self.lock)
            self.lock = None

    def remove(self) -> None:
        """The owner file goes last, so that a sweep finishes a removal that did not."""
        is_gone = _remove_flat(self.tmp)
        if not is_gone:
            with suppress(OSError, RecursionError):
                _remove_tree(self.tmp)
        self.release()  # First, since NFS keeps an open file in its folder.
        if (is_gone or not os.path.lexists(self.tmp)) and not _remove_flat(self.path):
            with suppress(OSError):
                os.unlink(self._owner_file)
            shutil.rmtree(self.path, ignore_errors=True)

    def remove_if_abandoned(self) -> None:
        with suppress(OSError):
            status = os.lstat(self.path)
            if stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid():
                self.lock = os.open(self._owner_file, os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK)
                fcntl.flock(self.lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                # Otherwise it is still being made, or a user copied or renamed it to keep it.
                if os.read(self.lock, len(self._name) + 1) == self._name:
                    self.remove()
        self.release()


def sweep(root: str) -> None:
    """Remove this user's folders in `root` that have no living owner."""
    with suppress(OSError), os.scandir(root) as entries:
        for entry in entries:
            if entry.name.startswith(_PREFIX):
                Folder(entry.path).remove_if_abandoned()


def _remove_flat(path: str) -> bool:
    """Remove a folder that has no folders in it, as most have not. Return whether it is gone.

    A keeper copies each page of the warden's that it touches, and `shutil` touches many.
    """
    try:
        fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    try:
        for name in os.listdir(fd):
            os.unlink(name, dir_fd=fd)
        os.rmdir(path)
    except OSError:
        return False
    finally:
        os.close(fd)
    return True


def _remove_tree(path: str) -> None:
    if not stat.S_ISDIR(os.lstat(path).st_mode):  # The agent put a link or a file in its place.
        os.unlink(path)
        return
    shutil.rmtree(path, ignore_errors=True)
    if os.path.lexists(path):  # Tools such as Go leave folders that are read-only.
        os.chmod(path, 0o700)
        for parent, names, _ in os.walk(path):
            for name in names:
                if not os.path.islink(folder := os.path.join(parent, name)):
                    with suppress(OSError):
                        os.chmod(folder, 0o700)
        shutil.rmtree(path, ignore_errors=True)
