"""Moving files, and making files outlast a power cut. Everything here may block."""

import errno
import os
import shutil
import stat
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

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
        fd = os.open(path, os.O_RDONLY)
        try:
            os.fsync(fd)
            if (
                sys.platform == "darwin" and flushes_drive
            ):  # macOS's `fsync` skips the drive's cache.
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
        if not os.path.lexists(source / path):
            continue
        (target / path).parent.mkdir(parents=True, exist_ok=True)
        if is_real_folder(target / path):
            shutil.rmtree(target / path)
        elif is_real_folder(source / path):
            (target / path).unlink(missing_ok=True)
        (source / path).replace(target / path)


def remove_empty_folders(top: Path) -> None:
    for folder, _, _ in os.walk(top, topdown=False):
        with suppress(OSError):
            os.rmdir(folder)


def files_below(top: Path) -> list[Path]:
    """Return the sorted paths of the files and links below `top`."""
    found = []
    for folder, folders, files in os.walk(top):
        links = [name for name in folders if os.path.islink(os.path.join(folder, name))]
        found += [Path(folder, name) for name in (*files, *links)]
    return sorted(found)


def is_real_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()
