"""What a merge adds to the task of a row that it sends back to the row's agent."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import attrs

from .policies import Command


class Separators(NamedTuple):
    """How many lines of only `size` equals signs a file may have, once its conflicts are gone.

    Such a line separates the two sides of a conflict, but may also underline a heading.
    """

    size: int
    allowed: int


@attrs.frozen(kw_only=True)
class Resolution:
    """Where the agent of a row that could not be merged starts, and what its work must pass.

    Attributes:
        base: The commit with the other rows, from which the agent's work counts.
        commit: The row's work on top of `base`, with any conflict markers.
        verify: The merge's check, which runs after the task's own.
        subfolder: Where `verify` runs, from the top of the worktree.
        separators: For each file with conflict markers.
        unmarked: The paths of each conflict that no marker shows. One of them must be changed.
        moved_aside: The names that git has made up for files in conflict, which must not stay.
    """

    base: str
    commit: str
    verify: Command
    subfolder: str
    separators: Mapping[str, Separators]
    unmarked: Sequence[Sequence[str]]
    moved_aside: Sequence[str]
