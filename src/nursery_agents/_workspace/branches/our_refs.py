"""The refs that children have left in the user's repository: whose each is, and deleting some."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Final, NamedTuple

from ..commands import Commands
from ..git import PREFIX, Repository, as_lines

# A name has a label, the child's id, a retry's number and, for any ref but the branch, a suffix.
_NAME: Final = re.compile(
    rf"refs/(?:heads/)?{PREFIX}/(?:[\w-]*-)?(?P<id>[0-9a-f]{{12}})(?:-\d+)?(?P<suffix>\..*)?"
)


class RefName(NamedTuple):
    """What the name of a child's ref tells.

    Attributes:
        is_work_branch: The ref is the branch of an attempt, and not a stash or the like.
    """

    child_id: str
    is_work_branch: bool


def parse_ref_name(ref: str) -> RefName | None:
    """Return what a ref's whole name tells, or None unless this library gave the name."""
    match = _NAME.fullmatch(ref)
    if match is None:
        return None
    return RefName(match["id"], ref.startswith("refs/heads/") and match["suffix"] is None)


def short_name(ref: str) -> str:
    return ref.removeprefix("refs/heads/")


async def find_untouched(
    commands: Commands, repository: Repository, refs: Collection[str]
) -> set[str]:
    """Return those of the refs whose logs prove that nobody has moved them since they were saved.

    Saving leaves one entry with no message. A commit, a reset or a rebase adds an entry.
    """
    if not refs:
        return set()
    question = ("log", "--walk-reflogs", "--no-show-signature", "--format=%gD %gs", "--stdin", "--")
    log = await repository.git(commands).run(*question, stdin=as_lines(refs))
    messages = defaultdict(list)
    for line in os.fsdecode(log).split("\n"):
        entry, _, message = line.partition(" ")
        messages[entry.partition("@{")[0]].append(message)
    return {ref for ref in refs if messages[ref] == [""]}


async def read_parents(
    commands: Commands, repository: Repository, tips: Collection[str], bases: Collection[str]
) -> dict[str, list[str]]:
    """Return the parents of each commit of `tips`, without the history that `bases` share."""
    shared = await repository.exclude_shared_history(commands, bases)
    starts = as_lines([*tips, *shared])
    listing = await repository.git(commands).run("rev-list", "--parents", "--stdin", stdin=starts)
    return {commit: parents for commit, *parents in map(str.split, listing.decode().splitlines())}


async def delete_refs(commands: Commands, repository: Repository, tips: Mapping[str, str]) -> None:
    """Delete all the refs or none. Each must still be at its tip. Raises `WorktreeError`."""
    orders = as_lines(f"delete {ref} {tip}" for ref, tip in tips.items())
    await repository.git(commands).run("update-ref", "--no-deref", "--stdin", stdin=orders)
