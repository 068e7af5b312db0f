"""What a worktree's checks have found, for use when the work is saved."""

from ..state.snapshot import Snapshot
from .leaks import CleanTrees


class CheckHistory:
    """The earlier states of a worktree that matter to its commit.

    Attributes:
        without_work: Each checkout's tree, by prefix, with the set-up's changes but no agent's.
            A checkout that has neither a set-up nor earlier work may be missing.
        passed: What the last check passed. The branch gets this, whatever has changed since.
        undone: Each snapshot has a change of the agent's that a check then undid.
        clean_trees: The trees in which a check has found no secret.
    """

    def __init__(self) -> None:
        self.without_work: dict[str, str] = {}
        self.passed: Snapshot | None = None
        self.undone: list[Snapshot] = []
        self.clean_trees = CleanTrees()

    def end_set_up(self, without_work: dict[str, str]) -> None:
        self.without_work = without_work

    def begin_check(self) -> None:
        self.passed = None

    def note_passed(self, snapshot: Snapshot) -> None:
        self.passed = snapshot

    def note_undone(self, snapshot: Snapshot) -> None:
        self.undone.append(snapshot)
