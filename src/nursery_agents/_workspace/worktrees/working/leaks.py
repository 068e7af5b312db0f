"""Finding secrets in a worktree's work before the work reaches the user's repository."""

import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Final, NamedTuple

from ...._secrets.masker import Masker
from ...._util.threads import in_thread
from ...commands import Commands
from ...git import Git, as_lines, list_new_objects, object_names, read_changes
from ...no_links import has_no_link, open_plain_file
from ..state.snapshot import CheckoutState

_LFS_POINTER: Final = re.compile(rb"version https://git-lfs\S+\n(?:ext-.*\n)*oid sha256:(\w{64})\n")
_POINTER_BYTES: Final = 1024
_CHUNK_BYTES: Final = 1024 * 1024


class CleanTrees:
    """Remembers the last tree of each checkout that a search found free of secrets.

    A tree's name fixes all of its paths and contents, so a second search for the same secrets would
    find nothing either.
    """

    def __init__(self) -> None:
        self._by_prefix: dict[str, tuple[str, Masker]] = {}

    def add(self, state: CheckoutState, masker: Masker) -> None:
        self._by_prefix[state.checkout.prefix] = (state.tree, masker)

    def covers(self, state: CheckoutState, masker: Masker) -> bool:
        """Whether this tree has been searched for all of the masker's secrets."""
        if state.checkout.prefix not in self._by_prefix:
            return False
        tree, searched = self._by_prefix[state.checkout.prefix]
        return tree == state.tree and masker.secrets.keys() <= searched.secrets.keys()


class _Findings(NamedTuple):
    """The outcome of a search through some objects.

    Attributes:
        secrets: The secrets of each object in turn.
        is_final: No later search can find more. That is not so if an object is missing, or points
            to a Git LFS file, which may appear later.
    """

    secrets: list[set[str]]
    is_final: bool


def _by_bytes(masker: Masker) -> dict[bytes, str]:
    """Return each secret, keyed by the bytes that stand for the secret in a file."""
    return {os.fsencode(value): value for value in masker.secrets}


class _Search:
    """Finds secrets in one file, which comes in pieces."""

    def __init__(self, wanted: Mapping[bytes, str]) -> None:
        self.found: set[str] = set()
        self.beginning = b""
        self._wanted = wanted
        self._overlap = max(map(len, self._wanted), default=1)
        self._end = b""

    def feed(self, data: bytes) -> None:
        self.beginning += data[: _POINTER_BYTES - len(self.beginning)]
        data = self._end + data
        self.found.update(value for encoded, value in self._wanted.items() if encoded in data)
        self._end = data[-self._overlap :]


class _ObjectReader:
    """Searches each object in the output of `git cat-file --batch`.

    Attributes:
        found: The secrets of each object in turn.
        large_files: The name of the Git LFS file that an object points to, by its index in `found`.
        has_missing: git could not find some object.
    """

    def __init__(self, masker: Masker) -> None:
        self.found: list[set[str]] = []
        self.large_files: dict[int, str] = {}
        self.has_missing = False
        self._wanted = _by_bytes(masker)
        self._header = b""
        self._search = _Search(self._wanted)
        self._unread = 0

    async def consume(self, data: bytes) -> None:
        while data:
            if self._unread:
                data = self._read_contents(data)
                continue
            line, has_ended, data = data.partition(b"\n")
            self._header += line
            if has_ended:
                self._begin_object()

    def _begin_object(self) -> None:
        size = self._header.rpartition(b" ")[2]
        self._header = b""
        self._search = _Search(self._wanted)
        self.found.append(self._search.found)
        if size.isdigit():
            self._unread = int(size) + 1  # A line break follows the contents.
        else:
            self.has_missing = True

    def _read_contents(self, data: bytes) -> bytes:
        piece = data[: self._unread]
        self._search.feed(piece)
        self._unread -= len(piece)
        pointer = None if self._unread else _LFS_POINTER.match(self._search.beginning)
        if pointer is not None:
            self.large_files[len(self.found) - 1] = pointer[1].decode()
        return data[len(piece) :]


def secrets_in_file(masker: Masker, file: Path) -> set[str]:
    """Return the secrets that `file` contains. This blocks."""
    search = _Search(_by_bytes(masker))
    if masker.secrets:
        with open_plain_file(file) as stream:
            for piece in iter(partial(stream.read, _CHUNK_BYTES), b""):
                search.feed(piece)
    return search.found


async def find_leaking_files(
    commands: Commands, state: CheckoutState, masker: Masker, clean_trees: CleanTrees
) -> dict[str, set[str]]:
    """Return the names of the new secrets in each changed file, by its path in the checkout.

    A tree in `clean_trees` is not searched again, and a tree that proves clean is added there.
    Raises `WorktreeError` or `OSError`.
    """
    if not masker.secrets or clean_trees.covers(state, masker):
        return {}
    options = ("-r", "--diff-filter=d", "--ignore-submodules=all")
    git = state.checkout.git(commands)
    changes = await read_changes(
        git, "diff-tree", *options, state.checkout.origin, state.tree, "--"
    )
    objects = [change.new_object for change in changes.values()]
    new_paths = [path if change.status == "A" else "" for path, change in changes.items()]
    found = await _find_new_secrets(commands, state, masker, objects, new_paths)
    if found.is_final and not any(found.secrets):
        clean_trees.add(state, masker)
    return {
        path: {masker.secrets[value] for value in secrets}
        for path, secrets in zip(changes, found.secrets, strict=True)
        if secrets
    }


async def history_leaks(
    commands: Commands, state: CheckoutState, masker: Masker, tips: Collection[str]
) -> bool:
    """Whether a file, a name or a message that is new in `tips` has a secret."""
    base = state.checkout.base
    if not masker.secrets or not set(tips) - {base}:
        return False
    listing = await list_new_objects(state.checkout.git(commands), [*tips, f"^{base}^{{tree}}"])
    found = await _find_new_secrets(commands, state, masker, object_names(listing))
    return any(found.secrets)


def explain_leaks(leaks: Iterable[tuple[str, set[str]]]) -> list[str]:
    return [f"{path} ({', '.join(sorted(names))})" for path, names in leaks]


async def _find_new_secrets(
    commands: Commands,
    state: CheckoutState,
    masker: Masker,
    objects: Sequence[str],
    paths: Sequence[str] = (),
) -> _Findings:
    """Find the secrets in each object and in its path, apart from the secrets that the base has."""
    git = state.checkout.git(commands)
    reader = await _search_objects(git, masker, objects)
    found = reader.found
    for secrets, path in zip(found, paths, strict=False):
        secrets.update(value for value in masker.secrets if value in path)
    if any(found):
        listing = await git.run("rev-list", "--objects", f"{state.checkout.origin}^{{tree}}", "--")
        in_base = await _search_objects(git, masker, object_names(listing))
        known = {value for value in masker.secrets if os.fsencode(value) in listing}
        known.update(*in_base.found)
        found = [secrets - known for secrets in found]

    def search_large_files() -> None:
        for index, name in reader.large_files.items():
            for storage in state.lfs_storages:
                file = storage / "objects" / name[:2] / name[2:4] / name
                if has_no_link(file) and file.is_file():
                    found[index] |= secrets_in_file(masker, file)
                    break

    if reader.large_files:
        await in_thread(search_large_files)
    return _Findings(found, is_final=not (reader.large_files or reader.has_missing))


async def _search_objects(git: Git, masker: Masker, objects: Sequence[str]) -> _ObjectReader:
    reader = _ObjectReader(masker)
    if objects:
        await git.run("cat-file", "--batch", stdin=as_lines(objects), consume=reader.consume)
    return reader
