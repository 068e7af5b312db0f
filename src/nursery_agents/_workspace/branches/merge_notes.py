"""The lines in a merged row's commit that say which work the commit has, and finding such commits.

The record of a merge thus moves with the branch, in one step. It also outlasts a rebase, and is
gone if the user throws the branch away.
"""

import os
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Final, NamedTuple

from ..commands import Commands
from ..git import Repository, as_lines

_TRAILER: Final = "Agent-Work"
# `git merge --squash` indents the messages that it joins.
_NOTE: Final = re.compile(rf"^ *{_TRAILER}: (\w+) ([0-9a-f]{{40,64}})$", re.MULTILINE)


class MergeNote(NamedTuple):
    """The record that the branch of a child has been merged.

    Attributes:
        tip: Where the child's branch was when it was merged.
        commit: The commit that has the work.
        branch: A branch that has `commit`.
    """

    child_id: str
    tip: str
    commit: str
    branch: str


def write_merge_message(subject: str, tips: Mapping[str, str]) -> bytes:
    """Return the message of a row's commit. `tips` has each merged tip by its child's id."""
    notes = "".join(f"{_TRAILER}: {child_id} {tip}\n" for child_id, tip in tips.items())
    return f"{subject}\n\n{notes}".encode(errors="replace")


async def read_merge_notes(
    commands: Commands, repository: Repository, branches: Iterable[str], bases: Collection[str]
) -> list[MergeNote]:
    """Return the notes in these branches, newest first, without the history that `bases` share."""
    git = repository.git(commands)
    starts = [f"refs/heads/{branch}" for branch in branches]
    if not starts:
        return []
    shared = await repository.exclude_shared_history(commands, bases)
    options = ("-z", "--no-show-signature", "--fixed-strings", f"--grep={_TRAILER}: ")
    revisions = as_lines([*starts, *shared])
    log = await git.run("log", *options, "--format=%H %S%n%b", "--stdin", "--", stdin=revisions)
    notes = []
    for entry in os.fsdecode(log).split("\0"):
        heading, _, body = entry.partition("\n")
        commit, _, branch = heading.partition(" refs/heads/")
        notes += [MergeNote(child_id, tip, commit, branch) for child_id, tip in _NOTE.findall(body)]
    return notes
