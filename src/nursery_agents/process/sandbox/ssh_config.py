"""Keeping `ssh` at work in a user namespace. All of this may block.

There, root's files seem to be nobody's, and `ssh` refuses to include a config file of a stranger.
"""

import glob
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Final

from .layout import Layout

_OF_THE_MACHINE: Final = "/etc/ssh/ssh_config"
_INCLUDE: Final = re.compile(r"(?im)^[ \t]*Include[ \t=]+(.*)$")


def give_ssh_its_config(layout: Layout, scratch: str) -> None:
    """Put a copy that the user owns in the place of each of root's files that `ssh` checks."""
    if os.getuid() == 0:
        return
    users = os.path.expanduser("~/.ssh/config")
    seen: set[Path] = set()
    checked = [*_read_with_includes(_OF_THE_MACHINE, os.path.dirname(_OF_THE_MACHINE), seen)][1:]
    checked += _read_with_includes(users, os.path.dirname(users), seen)
    for number, (file, content) in enumerate(checked):
        status = file.stat()
        if status.st_uid == 0 and not status.st_mode & 0o022:
            copy = Path(scratch, f"ssh-config-{number}")
            copy.touch(0o600)
            copy.write_bytes(content)
            layout.replace(file, copy)


def _read_with_includes(name: str, start: str, seen: set[Path]) -> Iterator[tuple[Path, bytes]]:
    """Yield a config file and all that it includes. A relative include is in the folder `start`."""
    if not os.path.isfile(name):
        return
    file = Path(os.path.realpath(name))
    if file in seen:
        return
    seen.add(file)
    with suppress(OSError, ValueError):  # `ssh` reports such a file itself.
        content = file.read_bytes()
        yield file, content
        for line in _INCLUDE.findall(os.fsdecode(content)):
            for pattern in shlex.split(line, comments=True):
                for each in glob.glob(os.path.join(start, os.path.expanduser(pattern))):
                    yield from _read_with_includes(each, start, seen)
