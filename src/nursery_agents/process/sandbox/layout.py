"""What each path is inside a sandbox, and bubblewrap's options for that. All of this may block."""

import os
from enum import Enum, auto
from functools import lru_cache
from pathlib import Path
from typing import Final

StrPath = str | os.PathLike[str]

_MAX_LINKS: Final = 40  # Linux follows no more links in one path.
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
        self._rules = {Path("/"): Access.READ if is_whole else Access.WRITE}
        self._sources: dict[Path, Path] = {}  # What stands in for a private folder or a file.
        self._links: dict[Path, str] = {}  # Each link that leads to a path with a rule.
        self._real_paths: dict[str, Path] = {}

    def real_path(self, path: StrPath) -> Path:
        """Return the path with its links followed, as it was when this layout first looked."""
        name = os.fspath(path)
        if name not in self._real_paths:
            self._real_paths[name] = _as_path(os.path.realpath(name))
        return self._real_paths[name]

    def access(self, path: StrPath) -> Access:
        """Return what the real path behind `path` is inside."""
        return self._access(self.real_path(path))

    def allow_writes(self, path: StrPath) -> None:
        real = self._follow(path)
        if os.path.exists(real):
            self._rules[real] = Access.WRITE

    def protect(self, path: StrPath) -> None:
        """Make a path read-only if it is writable.

        In a whole sandbox, the writable folders above the path can then no longer be renamed,
        which would make room for another file of the same name.
        """
        real = self.real_path(path)
        if self._access(real) is Access.WRITE and os.path.exists(real):
            self._rules[real] = Access.READ

    def show(self, path: StrPath) -> None:
        """Make a path readable if it lies in a covered or private folder."""
        real = self._follow(path)
        is_covered = self._access(real) in (Access.COVERED, Access.PRIVATE)
        if is_covered and real not in self._rules and os.path.exists(real):
            self._rules[real] = Access.READ

    def hide(self, path: StrPath) -> None:
        real = self.real_path(path)
        if os.path.exists(real):
            self._rules[real] = Access.HIDDEN

    def cover(self, path: StrPath) -> None:
        """Hide a file or a folder. `show` may bring back parts of the folder."""
        real = self.real_path(path)
        if self._access(real) is not Access.HIDDEN and os.path.exists(real):
            self._rules[real] = Access.COVERED

    def make_private(self, folder: StrPath, source: StrPath | None = None) -> None:
        """Put the folder `source` in the place of `folder`, or by default a folder in memory."""
        real = self._follow(folder)
        if os.path.isdir(real):
            self._rules[real] = Access.PRIVATE
            if source is not None:
                self._sources[real] = Path(source)

    def replace(self, file: StrPath, source: StrPath) -> None:
        """Put the file `source`, read-only, in the place of a file that is in sight."""
        real = self.real_path(file)
        if self._access(real) in _VISIBLE:
            self._rules[real] = Access.READ
            self._sources[real] = Path(source)

    def add_file(self, path: StrPath, content: bytes) -> None:
        """Have a new file written inside. In a folder in memory, the file never reaches a disk."""
        self.files[os.fspath(path)] = content

    def link_in_reach(self, path: StrPath) -> Path | None:
        """Return a link on the way to `path` that the agent or an ancestor could have made."""
        if str(self.real_path(path)) == os.fspath(path):
            return None
        links = _links_on_the_way(Path(path))
        return next((link for link in links if self._is_in_reach(link.parent)), None)

    def hidden_files(self) -> list[Path]:
        """Return the hidden paths that are no folders. Inside, each looks like a device."""
        hidden = (Access.HIDDEN, Access.COVERED)
        paths = (path for path, access in self._rules.items() if access in hidden)
        return [path for path in paths if not os.path.isdir(path)]

    def arguments(self) -> list[str]:
        """Return the options for bubblewrap."""
        arguments = [*(_WHOLE if self.is_whole else _PARTIAL), "--chdir", "/"]
        to_seal = []
        pinned = self._folders_to_pin()
        for path in sorted({*self._rules, *pinned} - {Path("/")}, key=lambda path: path.parts):
            access = self._access(path)
            outside = self._access(path.parent)
            name = str(path)
            if access is Access.PRIVATE:
                source = self._sources.get(path)
                arguments += ["--tmpfs", name] if source is None else ["--bind", str(source), name]
            elif access is Access.READ and path in self._sources:
                arguments += ["--ro-bind", str(self._sources[path]), name]
            elif access in _VISIBLE:
                if access is not outside or path in pinned:
                    arguments += ["--bind" if access is Access.WRITE else "--ro-bind", name, name]
            elif outside in _VISIBLE and os.path.isdir(path):
                arguments += ["--tmpfs", name]
                to_seal += ["--remount-ro", name]
            elif outside in _VISIBLE:  # A device cannot be opened there, so a read fails.
                arguments += ["--ro-bind", os.devnull, name]
        for link, target in self._links.items():
            if self._access(link) not in _VISIBLE:
                arguments += ["--symlink", target, str(link)]
        return [*arguments, *to_seal]

    def _access(self, real: Path) -> Access:
        return next(self._rules[each] for each in _with_parents(real) if each in self._rules)

    def _is_in_reach(self, real: Path) -> bool:
        if self._access(real) is Access.WRITE:
            return True
        return self._above is not None and self._above._is_in_reach(real)

    def _follow(self, path: StrPath) -> Path:
        """Return the real path, and note the links on the way, which may be out of sight inside."""
        real = self.real_path(path)
        if str(real) != os.fspath(path):
            self._links |= _links_on_the_way(Path(path))
        return real

    def _folders_to_pin(self) -> set[Path]:
        """Return the writable folders above each guarded path. A mount point cannot be renamed."""
        if not self.is_whole:
            return set()
        guarded = (path for path, access in self._rules.items() if access is not Access.WRITE)
        above = {folder for path in guarded for folder in path.parents}
        return {folder for folder in above if self._access(folder) is Access.WRITE}


# Each sandbox asks about the same paths, and making a `Path` costs more than looking at its file.
@lru_cache(maxsize=1024)
def _as_path(name: str) -> Path:
    return Path(name)


@lru_cache(maxsize=1024)
def _with_parents(path: Path) -> tuple[Path, ...]:
    return (path, *path.parents)


def _links_on_the_way(path: Path) -> dict[Path, str]:
    """Return the text of each link that the system follows for an absolute path, by its place."""
    links: dict[Path, str] = {}
    reached = Path("/")
    ahead = list(reversed(path.parts))
    for _ in range(_MAX_LINKS):
        while ahead and not os.path.islink(reached / ahead[-1]):
            reached = Path(os.path.normpath(reached / ahead.pop()))
        if not ahead:
            break
        link = reached / ahead.pop()
        links[link] = os.readlink(link)
        ahead += reversed(Path(links[link]).parts)
    return links
