"""What each path is inside a sandbox, and bubblewrap's options for that. All of this may block."""

import os
from collections.abc import Iterator
from enum import Enum, auto
from pathlib import Path
from typing import Final

from .resolver import Resolver

StrPath = str | os.PathLike[str]

_WHOLE: Final = (
    *("--unshare-user", "--unshare-pid", "--unshare-ipc", "--as-pid-1", "--cap-drop", "ALL"),
    *("--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"),
)
# With no flag for a user namespace, root stays the real root, and can still install packages.
_PARTIAL: Final = ("--dev-bind", "/", "/")


class SandboxError(OSError):
    """A sandbox cannot be made as it was asked for, for the reason in the message."""


class Access(Enum):
    """What a path, and all below that has no rule of its own, is inside a sandbox."""

    WRITE = auto()
    READ = auto()
    HIDDEN = auto()  # Empty and read-only. `show` does not undo this.
    COVERED = auto()  # Empty and read-only, apart from what `show` brings back.
    PRIVATE = auto()  # Empty and writable, apart from what `show` brings back.


_VISIBLE: Final = (Access.WRITE, Access.READ)


class Layout:
    """The rules for the paths of one sandbox.

    The rule of the nearest folder applies. A rule is for a real path, so each method follows links.
    A path that does not exist gets no rule.

    Args:
        above: For a subagent, the layout of its parent's sandbox.

    Attributes:
        is_whole: Everything starts out read-only, and the sandbox has its own processes. Otherwise
            everything starts out as it is outside.
        files: What is written inside as the sandbox starts, by path.
    """

    def __init__(self, *, is_whole: bool, above: "Layout | None" = None) -> None:
        self._above = above
        self.is_whole = is_whole
        self.files: dict[str, bytes] = {}
        self._rules = {"/": Access.READ if is_whole else Access.WRITE}
        self._sources: dict[str, str] = {}  # What stands in for a private folder or a file.
        self._links: dict[str, str] = {}  # Each link that leads to a path with a rule.
        self._resolver = Resolver()

    def real_path(self, path: StrPath) -> Path:
        """Return the path with its links followed, as it was when this layout first looked."""
        return Path(self._real(path))

    def access(self, path: StrPath) -> Access:
        """Return what the real path behind `path` is inside."""
        return self._access(self._real(path))

    def is_visible(self, path: StrPath) -> bool:
        """Return whether the real path behind `path` can be read inside."""
        return self.access(path) in _VISIBLE

    def allow_writes(self, path: StrPath) -> None:
        real = self._follow(path)
        if os.path.exists(real):
            self._rules[real] = Access.WRITE

    def protect(self, path: StrPath) -> None:
        """Make a path read-only if it is writable.

        In a whole sandbox, the writable folders above the path can then no longer be renamed,
        which would make room for another file of the same name.
        """
        real = self._real(path)
        if self._access(real) is Access.WRITE and os.path.exists(real):
            self._rules[real] = Access.READ

    def show(self, path: StrPath) -> None:
        """Make a path readable if it lies in a covered or private folder."""
        real = self._follow(path)
        is_covered = self._access(real) in (Access.COVERED, Access.PRIVATE)
        if is_covered and real not in self._rules and os.path.exists(real):
            self._rules[real] = Access.READ

    def hide(self, path: StrPath) -> None:
        real = self._real(path)
        if os.path.exists(real):
            self._rules[real] = Access.HIDDEN

    def cover(self, path: StrPath) -> None:
        """Hide a file or a folder. `show` may bring back parts of the folder."""
        real = self._real(path)
        if self._access(real) is not Access.HIDDEN and os.path.exists(real):
            self._rules[real] = Access.COVERED

    def make_private(self, folder: StrPath, source: StrPath | None = None) -> None:
        """Put the folder `source` in the place of `folder`, or by default a folder in memory."""
        real = self._follow(folder)
        if os.path.isdir(real):
            self._rules[real] = Access.PRIVATE
            if source is not None:
                self._sources[real] = os.fspath(source)

    def replace(self, file: StrPath, source: StrPath) -> None:
        """Put the file `source`, read-only, in the place of a file that is in sight."""
        real = self._real(file)
        if self._access(real) in _VISIBLE:
            self._rules[real] = Access.READ
            self._sources[real] = os.fspath(source)

    def add_file(self, path: StrPath, content: bytes) -> None:
        """Have a new file written inside. In a folder in memory, the file never reaches a disk."""
        self.files[os.fspath(path)] = content

    def link_in_reach(self, path: StrPath) -> Path | None:
        """Return a link on the way to `path` that the agent or an ancestor could have made."""
        links = self._resolver.resolve(os.fspath(path)).links
        return next((Path(link) for link in links if self._is_in_reach(_parent(link))), None)

    def hidden(self) -> list[Path]:
        """Return the paths that have been hidden or covered."""
        kinds = (Access.HIDDEN, Access.COVERED)
        return [Path(path) for path, access in self._rules.items() if access in kinds]

    def arguments(self) -> list[str]:
        """Return the options for bubblewrap."""
        arguments = [*(_WHOLE if self.is_whole else _PARTIAL), "--chdir", "/"]
        to_seal = []
        pinned = self._folders_to_pin()
        # A folder sorts before all that is in the folder.
        for path in sorted({*self._rules, *pinned} - {"/"}):
            access = self._access(path)
            outside = self._access(_parent(path))
            if access is Access.PRIVATE:
                source = self._sources.get(path)
                arguments += ["--tmpfs", path] if source is None else ["--bind", source, path]
            elif access is Access.READ and path in self._sources:
                arguments += ["--ro-bind", self._sources[path], path]
            elif access in _VISIBLE:
                if access is not outside or path in pinned:
                    arguments += ["--bind" if access is Access.WRITE else "--ro-bind", path, path]
            elif outside in _VISIBLE and os.path.isdir(path):
                arguments += ["--tmpfs", path]
                to_seal += ["--remount-ro", path]
            elif outside in _VISIBLE:  # A device cannot be opened there, so a read fails.
                arguments += ["--ro-bind", os.devnull, path]
        for link, target in self._links.items():
            if self._access(link) not in _VISIBLE:
                arguments += ["--symlink", target, link]
        return [*arguments, *to_seal]

    def _access(self, real: str) -> Access:
        while real not in self._rules:
            real = _parent(real)
        return self._rules[real]

    def _real(self, path: StrPath) -> str:
        return self._resolver.resolve(os.fspath(path)).path

    def _is_in_reach(self, real: str) -> bool:
        if self._access(real) is Access.WRITE:
            return True
        return self._above is not None and self._above._is_in_reach(real)

    def _follow(self, path: StrPath) -> str:
        """Return the real path, and note the links on the way, which may be out of sight inside."""
        real, links = self._resolver.resolve(os.fspath(path))
        self._links |= links
        return real

    def _folders_to_pin(self) -> set[str]:
        """Return the writable folders above each guarded path. A mount point cannot be renamed."""
        if not self.is_whole:
            return set()
        guarded = (path for path, access in self._rules.items() if access is not Access.WRITE)
        above = {folder for path in guarded for folder in _parents(path)}
        return {folder for folder in above if self._access(folder) is Access.WRITE}


def _parent(real: str) -> str:
    return real.rpartition("/")[0] or "/"


def _parents(real: str) -> Iterator[str]:
    while real != "/":
        real = _parent(real)
        yield real
