"""Using files in a folder that an agent can change, without following any link. This may block.

Each path is absolute, and has no link in it unless the agent has made one. A path is opened name by
name, so a process that swaps a folder for a link in the meantime gains nothing.
"""

import errno
import io
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Final

# Each of these errors says that a path has a link, a socket or a file where it should not.
_WRONG_KIND: Final = (errno.ELOOP, errno.ENOTDIR, errno.ENXIO)


@contextmanager
def open_real_folder(folder: Path, *, makes: bool = False) -> Iterator[int]:
    """Open a folder, as a descriptor for `dir_fd`. Raises `FileNotFoundError` at a link.

    With `makes`, each missing folder is made, also in the place of a link or a file.
    """
    flags = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW
    fd = os.open("/", flags)
    try:
        for name in folder.parts[1:]:
            try:
                with _named(folder):
                    inner = os.open(name, flags, dir_fd=fd)
            except FileNotFoundError:
                if not makes:
                    raise
                with suppress(FileNotFoundError, IsADirectoryError):
                    os.unlink(name, dir_fd=fd)
                with _named(folder):
                    with suppress(FileExistsError):
                        os.mkdir(name, dir_fd=fd)
                    inner = os.open(name, flags, dir_fd=fd)
            os.close(fd)
            fd = inner
        yield fd
    finally:
        os.close(fd)


def make_folder(folder: Path) -> None:
    """Make a folder and those above it, also in the place of a link or a file."""
    with open_real_folder(folder, makes=True):
        return


def open_plain_file(file: Path) -> io.BufferedReader:
    """Open a file to read. Raises `FileNotFoundError` at a link or a special file."""
    return open(_open_plain(file, os.O_RDONLY), "rb")


def append_to_file(file: Path, content: bytes) -> None:
    """Add to a file, or make the file. Raises `FileNotFoundError` at a link or a special file."""
    with open(_open_plain(file, os.O_WRONLY | os.O_APPEND | os.O_CREAT), "ab") as stream:
        stream.write(content)


def _open_plain(file: Path, flags: int) -> int:
    with open_real_folder(file.parent) as folder, _named(file):
        fd = os.open(file.name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o666, dir_fd=folder)
    if not stat.S_ISREG(os.fstat(fd).st_mode):
        os.close(fd)
        raise _not_plain(file)
    return fd


def create_file(file: Path, mode: int = 0o666) -> BinaryIO:
    """Open a new file, in the place of any file or link. Missing folders are made."""
    with open_real_folder(file.parent, makes=True) as folder, _named(file):
        with suppress(FileNotFoundError):
            os.unlink(file.name, dir_fd=folder)
        return open(
            os.open(file.name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder), "wb"
        )


def read_file(file: Path) -> bytes:
    with open_plain_file(file) as stream:
        return stream.read()


def write_file(file: Path, content: bytes, mode: int = 0o666) -> None:
    with create_file(file, mode) as stream:
        stream.write(content)


def copy_file(source: Path, target: Path) -> float:
    """Copy a file with its time. Return the file system's own time at the copying."""
    with open_plain_file(source) as old, create_file(target) as new:
        shutil.copyfileobj(old, new)
        new.flush()
        now = os.fstat(new.fileno()).st_mtime
        status = os.fstat(old.fileno())
        os.utime(new.fileno(), ns=(status.st_atime_ns, status.st_mtime_ns))
    return now


def move(source: Path, target: Path) -> None:
    """Move a file, link or folder over whatever is at `target`. Raises `FileNotFoundError`."""
    with open_real_folder(source.parent) as old, _named(source):
        is_folder = stat.S_ISDIR(os.lstat(source.name, dir_fd=old).st_mode)
        with open_real_folder(target.parent, makes=True) as new:
            with suppress(FileNotFoundError):
                if stat.S_ISDIR(os.lstat(target.name, dir_fd=new).st_mode):
                    shutil.rmtree(target.name, dir_fd=new)
                elif is_folder:
                    os.unlink(target.name, dir_fd=new)
            os.replace(source.name, target.name, src_dir_fd=old, dst_dir_fd=new)


def has_no_link(path: Path) -> bool:
    """Whether a path is free of links at this moment. Use this only to look at names."""
    return os.path.realpath(path) == str(path)


@contextmanager
def _named(path: Path) -> Iterator[None]:
    """Give an error the whole path, and count a path of the wrong kind as missing."""
    try:
        yield
    except OSError as error:
        if error.errno in _WRONG_KIND:
            raise _not_plain(path) from None
        if error.filename is not None:
            error.filename = str(path)
        raise


def _not_plain(path: Path) -> FileNotFoundError:
    return FileNotFoundError(errno.ENOENT, "A link or a special file is in the way", str(path))
