"""Asking git about commits, trees and files. Each async function raises `WorktreeError`."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from .running import Git, as_lines


class Change(NamedTuple):
    """The fields of one file in the output of a diff with `--raw`."""

    old_mode: str
    new_mode: str
    old_object: str
    new_object: str
    status: str

    @property
    def old_entry(self) -> str:
        """The old mode and object, in the form that an index takes."""
        return f"{self.old_mode} {self.old_object}"


async def read_changes(git: Git, command: str, *arguments: str) -> dict[str, Change]:
    """Run one of git's diff commands, and return the changes by path."""
    fields = await git.records(command, "-z", "--raw", "--no-renames", *arguments)
    return {
        path: Change(*raw.removeprefix(":").split())
        for raw, path in zip(fields[::2], fields[1::2], strict=True)
    }


async def find_differences(git: Git, old: str, new: str) -> dict[str, str | None]:
    """Return the mode and object that `old` has at each path where the two trees differ.

    The value is None for a path that `old` lacks.
    """
    if old == new:
        return {}
    changes = await read_changes(git, "diff-tree", "-r", "--ignore-submodules=none", old, new, "--")
    return {path: None if each.status == "A" else each.old_entry for path, each in changes.items()}


async def has_more(git: Git, tip: str, others: Collection[str]) -> bool:
    """Whether `tip` has a commit that none of `others` has."""
    return tip not in others and bool(await git.line("rev-list", "-1", tip, "--not", *others, "--"))


async def find_latest(git: Git, commits: Sequence[str]) -> list[str]:
    """Return the commits that are not in the history of another of the `commits`."""
    if len(commits) <= 1:
        return [*commits]
    return (await git.line("merge-base", "--independent", *commits)).split()


async def list_new_objects(git: Git, tips: Iterable[str]) -> bytes:
    """List the name and path of each object that `tips` need and no ref of the user's has."""
    return await git.run("rev-list", "--objects", "--stdin", "--not", "--all", stdin=as_lines(tips))


def object_names(listing: bytes) -> list[str]:
    """Return the names in the output of `git rev-list --objects`."""
    return [line.partition(b" ")[0].decode() for line in listing.split(b"\n") if line]
