"""Gives a sandboxed Pi its caches of compiled code, which Pi processes outside also run."""

import hashlib
import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Final, NamedTuple

from ...process.sandbox import Layout
from ..locate import pi_package_folder
from ..settings import Settings

_VARIABLE: Final = "NODE_COMPILE_CACHE"
_MOST_COPIED_BYTES: Final = 32 * 1024 * 1024


class ColdCache(NamedTuple):
    """A compile cache that a Pi outside has yet to fill.

    Attributes:
        mark: The file to make once the cache has been filled for this Pi and Node.
        temp_root: The folder with the shared cache of compiled extensions.
    """

    folder: Path
    mark: Path
    temp_root: str


def users_compile_cache(settings: Settings) -> list[Path]:
    """Return the folder that the user has named, if any. Only a folder that exists is protected."""
    if not settings.env.get(_VARIABLE):
        return []
    folder = settings.cwd / settings.env[_VARIABLE]
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return [folder]


def show_compile_cache(
    layout: Layout, settings: Settings, command: Sequence[str], scratch: str, temp_root: str
) -> ColdCache | None:
    """Show Node's compile cache, and return it if it may be cold."""
    link = Path(scratch, "node-compile-cache")
    named = users_compile_cache(settings)
    if not named and not link.is_symlink():  # The shared cache is another user's.
        return None
    folder = named[0] if named else link.resolve()
    layout.show(folder)
    if settings.env.get("NODE_DISABLE_COMPILE_CACHE") or not os.access(folder, os.W_OK):
        return None
    if not any(map(pi_package_folder, command)):  # Another program may do anything as it starts.
        return None
    programs = [*command, shutil.which("node", path=settings.env.get("PATH")) or ""]
    files = [os.stat(each) for each in programs if os.path.isabs(each) and os.path.isfile(each)]
    stamps = [os.getuid(), __file__, *((each.st_ino, each.st_ctime_ns) for each in files)]
    mark = folder / f"nursery-agents-{hashlib.sha256(repr(stamps).encode()).hexdigest()[:16]}"
    return None if mark.exists() else ColdCache(folder, mark, temp_root)


def make_jiti_cache_private(scratch: str, *, is_needed: bool) -> None:
    """Put a copy in the place of the link to the cache of compiled extensions.

    Pi does not use that cache at all if the cache is read-only.
    """
    own = Path(scratch, "jiti")
    if not own.is_symlink():
        return
    shared = own.readlink()
    own.unlink()
    if not is_needed:
        return
    own.mkdir()
    room = _MOST_COPIED_BYTES
    with suppress(OSError):  # Pi compiles whatever is missing.
        files = [entry for entry in os.scandir(shared) if entry.is_file(follow_symlinks=False)]
        for file in sorted(files, key=lambda entry: -entry.stat().st_mtime):
            room -= file.stat().st_size
            if room < 0:
                break
            shutil.copyfile(file, own / file.name)
