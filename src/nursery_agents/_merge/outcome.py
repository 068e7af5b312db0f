"""What a merge returns and raises."""

from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

import attrs

from .._util.public import public_in
from .._values.result import Result

Reason: TypeAlias = Literal[
    "conflict", "check_failed", "base_failed", "not_completed", "no_branch", "outdated"
]


@public_in("nursery_agents")
@attrs.frozen(kw_only=True)
class LeftOut:
    """A result whose work is not in the merged branch.

    Attributes:
        result: The latest result that completed, if the work was sent back to its agent.
        reason: "conflict", "check_failed", "not_completed", "no_branch" if the branch has been
            deleted or there was no worktree, "base_failed" if the check passed neither before the
            merge nor with all the work, or "outdated" if the branch has work that this replaces.
        detail: The reason in words, with git's messages or the end of the check's output.
        files: The files in conflict.
        others: The keys of the merged results with which this work conflicts, or with which alone
            it fails the check.
    """

    result: Result[Any] = attrs.field(repr=lambda result: f"<result {result.id}>")
    reason: Reason
    detail: str
    files: tuple[str, ...] = ()
    others: tuple[str, ...] = ()


@public_in("nursery_agents")
@attrs.frozen(kw_only=True)
class Merged:
    """The outcome of `merge`. Each result that was given is either included or left out.

    Attributes:
        commits: Where the branch is now, by the top folder of each repository that has the branch.
        included: The results whose work is in the branch, by this merge or an earlier one, and the
            results that changed nothing. Work that was sent back has its new result here.
        checks: How often the merge ran its check, apart from the checks of agents' tries.
    """

    commits: Mapping[str, str]
    included: tuple[Result[Any], ...] = attrs.field(repr=lambda all_: f"<{len(all_)} results>")
    left_out: tuple[LeftOut, ...]
    checks: int

    @property
    def commit(self) -> str | None:
        """Where the branch is, or None unless exactly one repository has the branch."""
        return next(iter(self.commits.values())) if len(self.commits) == 1 else None


@public_in("nursery_agents")
class MergeError(Exception):
    """A merge could not begin or go on, as the message says. What it had merged by then stays."""


class RefusedError(MergeError):
    """A merge was refused before it had run or changed anything."""
