"""Moving files, and making files outlast a power cut. Everything here may block."""

import errno
import hashlib
import os
import stat
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from .no_links import has_no_link, move, open_plain_file

if sys.platform != "win32":
    import fcntl


def sync(paths: Iterable[Path], top: Path) -> None:
    """Sync each of `paths` that exists, and the folders that lead to it from `top`."""
    folders: set[Path] = set()
    for path in paths:
        if _sync_one(path):
            folders.update(folder for folder in path.parents if folder.is_relative_to(top))
    for folder in folders - {top}:
        _sync_one(folder)
    _sync_one(top, flushes_drive=True)


def _sync_one(path: Path, *, flushes_drive: bool = False) -> bool:
    """Sync a file or a folder, and return whether it exists."""
    try:
        mode = path.lstat().st_mode
    except (FileNotFoundError, NotADirectoryError):
        return False
    if stat.S_ISREG(mode) or stat.S_ISDIR(mode):
        fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            os.fsync(fd)
            # macOS's `fsync` skips the drive's cache.
            if sys.platform == "darwin" and flushes_drive:
                fcntl.fcntl(fd, fcntl.F_FULLFSYNC)
        except OSError as error:
            # These two errors mean that the file system has no such call.
            if error.errno not in (errno.EINVAL, errno.ENOTSUP):
                raise
        finally:
            os.close(fd)
    return True


def move_files(paths: Iterable[str], source: Path, target: Path) -> None:
    """Move each of `paths` that `source` has to `target`, and replace whatever is there."""
    for path in paths:
        if os.path.lexists(source / path) and has_no_link((source / path).parent):
            move(source / path, target / path)


def have_same_bytes(one: Path, other: Path) -> bool:
    """Compare two plain files, to which no link leads. Raises `OSError`."""
    with open_plain_file(one) as first, open_plain_file(other) as second:
        if os.fstat(first.fileno()).st_size != os.fstat(second.fileno()).st_size:
            return False
        return len({hashlib.file_digest(each, "sha256").digest() for each in (first, second)}) == 1


def remove_empty_folders(top: Path) -> None:
    for folder, _, _ in os.walk(top, topdown=False):
        with suppress(OSError):
            os.rmdir(folder)


def files_below(top: Path) -> list[Path]:
    """Return the sorted paths of the files and links below `top`. A link has none below it."""
    found = []
    for folder, folders, files in os.walk(top) if has_no_link(top) else ():
        links = [name for name in folders if os.path.islink(os.path.join(folder, name))]
        found += [Path(folder, name) for name in (*files, *links)]
    return sorted(found)


def is_real_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()
