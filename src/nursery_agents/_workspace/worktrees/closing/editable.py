"""Mending the editable installs that an agent has pointed at its worktree.

`pip install -e .` in a worktree may write to the user's own Python environment. That environment
could no longer import the project once the worktree is removed. Everything here may block.
"""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Final

from ...no_links import create_file, move, open_plain_file

_POINTERS: Final = ("*.pth", "*.egg-link", "__editable__*.py", "_editable_impl_*.py")


def redirect_editable_installs(worktree: Path, checkout: Path) -> None:
    """Make the user's environments name `checkout` wherever they name `worktree`."""
    for packages in _package_folders(checkout):
        pointers = [file for pattern in _POINTERS for file in packages.glob(pattern)]
        mended = [file for file in pointers if _redirect(file, worktree, bytes(checkout))]
        if not mended:
            continue
        for origin in packages.glob("*.dist-info/direct_url.json"):
            _redirect(origin, worktree, checkout.as_uri().removeprefix("file://").encode())


def _package_folders(checkout: Path) -> Iterator[Path]:
    """Yield the package folders of the environments that are active, on PATH or in the checkout."""
    prefixes = {Path(folder).parent for folder in os.get_exec_path()}
    prefixes |= {marker.parent for marker in checkout.glob("*/pyvenv.cfg")}
    prefixes.add(Path(os.path.expanduser("~/.local")))
    active = os.environ.get("VIRTUAL_ENV")
    if active:
        prefixes.add(Path(active))
    for prefix in prefixes:
        with suppress(OSError):
            yield from (folder.resolve() for folder in prefix.glob("lib/python*/*-packages"))


def _redirect(file: Path, worktree: Path, replacement: bytes) -> bool:
    """Replace the worktree's path in `file`, and return whether the file has changed."""
    # The name of a retry's worktree starts with this worktree's name, and must not match.
    mention = re.escape(bytes(worktree)) + rb"(?![\w.-])"
    with suppress(OSError):
        with open_plain_file(file) as stream:
            text, count = re.subn(mention, lambda _: replacement, stream.read())
            mode = stat.S_IMODE(os.fstat(stream.fileno()).st_mode)
        if count:
            draft = file.with_name(f".{worktree.name}.draft")
            with create_file(draft) as stream:
                stream.write(text)
                os.fchmod(stream.fileno(), mode)
            move(draft, file)
            return True
    return False
