"""A worktree's untracked files, and who made each file. Everything here may block."""

import hashlib
import os
import stat
from collections.abc import Collection, Iterable, Iterator, Mapping
from enum import Enum, auto
from pathlib import Path
from typing import Final, NamedTuple

import attrs

from ...files import files_below
from ...patterns import all_parents

_CACHE_NAMES: Final = frozenset(
    {"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".tox", ".nox"}
    | {".coverage", ".eslintcache", ".parcel-cache", ".turbo", ".next", ".nuxt", ".svelte-kit"}
    | {".angular", ".gradle", ".dart_tool", ".zig-cache", ".DS_Store"}
)
_CACHE_SUFFIXES: Final = (".pyc", ".egg-info", ".tsbuildinfo")
# A virtual environment may share its folder with a project's own files.
_VIRTUAL_ENVIRONMENT: Final = frozenset(
    {"pyvenv.cfg", "bin", "lib", "lib64", "include", "share", "etc", "man"}
    | {".gitignore", ".lock", "CACHEDIR.TAG"}
)


class Kind(Enum):
    """What an untracked path is, as git sees it."""

    NEW = auto()  # A file that git would add.
    IGNORED = auto()  # A file that git would not add, or any repository that git ignores.
    REPOSITORY = auto()  # A repository inside the worktree, of which git knows nothing.
    SUBMODULE = auto()  # A submodule that somebody other than this library has checked out.


class Untracked(NamedTuple):
    """An untracked file or repository. The signature changes whenever the contents do."""

    kind: Kind
    signature: str


@attrs.define
class Authorship:
    """A record of which untracked files are not the agent's work.

    `provided` and `from_checks` have each file's signature, so a file that the agent has changed
    since counts as the agent's.

    Attributes:
        copied: The files and folders that came from the user's checkout.
        provided: The files that were there when the agent began.
        from_checks: The files that a check made.
        before_check: While a check runs, the agent's new and changed files. Otherwise None.
        hidden: The files of `before_check` that have been moved out of the check's sight.
    """

    copied: list[str] = attrs.field(factory=list)
    provided: dict[str, str] = attrs.field(factory=dict)
    from_checks: dict[str, str] = attrs.field(factory=dict)
    before_check: list[str] | None = None
    hidden: list[str] = attrs.field(factory=list)

    def agents_own(self, found: Mapping[str, Untracked]) -> dict[str, Untracked]:
        """Return the part of `found` that is the agent's work."""
        if self.before_check is not None:
            return {path: found[path] for path in self.before_check if path in found}
        return {
            path: each
            for path, each in found.items()
            if each.signature not in (self.provided.get(path), self.from_checks.get(path))
        }

    def add_copies(self, paths: Iterable[str]) -> None:
        self.copied += paths

    def end_set_up(self, found: Mapping[str, Untracked]) -> None:
        self.provided = {path: each.signature for path, each in found.items()}

    def disown(self, found: Mapping[str, Untracked]) -> None:
        """Count these files as a check's, until the agent changes them."""
        self.from_checks |= {path: each.signature for path, each in found.items()}

    def begin_check(self, agents_own: Iterable[str], hidden: Iterable[str]) -> None:
        self.before_check = [*agents_own]
        self.hidden = [*hidden]

    def end_check(self, found: Mapping[str, Untracked]) -> None:
        own = self.agents_own(found)
        self.from_checks = {
            path: each.signature
            for path, each in found.items()
            if path not in own and each.signature != self.provided.get(path)
        }
        self.before_check = None
        self.hidden = []


def find_untracked(
    top: Path, roots: Iterable[str], addable: Collection[str]
) -> Iterator[tuple[str, Untracked]]:
    """Yield everything in or below `roots`, apart from well-known caches.

    `addable` has the files and repositories that git does not ignore.
    """
    not_ignored = all_parents(addable)
    pending = list(roots)
    while pending:
        path = pending.pop()
        name = path.rpartition("/")[2]
        if name in _CACHE_NAMES or name.endswith(_CACHE_SUFFIXES):
            continue
        if name == "node_modules" and path not in not_ignored:  # Test data may have that name.
            continue
        try:
            status = os.lstat(top / path)
        except FileNotFoundError:  # The agent may have a process at work.
            continue
        if stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
            yield path, Untracked(Kind.NEW if path in addable else Kind.IGNORED, _sign(status))
        elif stat.S_ISDIR(status.st_mode):
            names = set(os.listdir(top / path))
            if ".git" in names:
                kind = Kind.REPOSITORY if path in not_ignored else Kind.IGNORED
                yield path, Untracked(kind, sign_repository(top / path))
            elif "pyvenv.cfg" in names:
                pending += [f"{path}/{each}" for each in names - _VIRTUAL_ENVIRONMENT]
            elif "CACHEDIR.TAG" not in names:  # See https://bford.info/cachedir/.
                pending += [f"{path}/{each}" for each in names]


def sign_repository(folder: Path) -> str:
    """Return a signature that changes whenever a file in the repository does."""
    digest = hashlib.sha256()
    for file in files_below(folder):
        # Merely looking at a repository rewrites its index, and running its code leaves caches.
        if file != folder / ".git/index" and _CACHE_NAMES.isdisjoint(
            file.relative_to(folder).parts
        ):
            digest.update(bytes(file) + _sign(file.lstat()).encode())
    return digest.hexdigest()


def _sign(status: os.stat_result) -> str:
    return f"{status.st_mode} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
