"""What has become of the branches of ended children: where each is, and whether it is merged."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ..._values.result import Changes, Result
from ..commands import Commands
from ..git import PREFIX, Repository, RepositoryFinder, as_lines
from .merge_notes import MergeNote, read_merge_notes


class StoredWork(NamedTuple):
    """The small part of a result that says where the child's work is."""

    child_id: str
    cwd: Path
    changes: Changes


class MergedInto(NamedTuple):
    """A branch of the user's that has some work.

    Attributes:
        commit: The commit that `merge` made of the work. None if the user merged it with git.
    """

    branch: str
    commit: str | None


class BranchState(NamedTuple):
    """A child's branch as it is now.

    Attributes:
        tip: Where the branch is. None if it has been deleted, or if the child changed nothing.
        commit: `tip`, or else where the branch was last known to be, if git still has that commit.
        merged: Where the branch's work is, if the branch has not moved since it was merged.
    """

    repository: Repository
    tip: str | None
    commit: str | None
    merged: MergedInto | None


def work_of(result: Result[Any]) -> StoredWork | None:
    """Return where a child's work is, or None if the child had no worktree."""
    if result.changes is None:
        return None
    return StoredWork(result.id, Path(result.task.cwd), result.changes)


async def group_by_repository(
    commands: Commands, works: Iterable[StoredWork]
) -> dict[Repository, list[StoredWork]]:
    """Group the works whose repositories still exist. Checkouts that share their refs are one."""
    finder = RepositoryFinder(commands)
    first_checkouts: dict[str, Repository] = {}
    groups = defaultdict(list)
    for work in works:
        repository = await finder.find(work.cwd)
        if repository is not None:
            groups[first_checkouts.setdefault(repository.common, repository)].append(work)
    return dict(groups)


async def examine_branches(
    commands: Commands, works: Iterable[StoredWork]
) -> dict[str, BranchState]:
    """Return the state by child's id, unless the repository is gone. Raises `WorktreeError`."""
    states = {}
    for repository, group in (await group_by_repository(commands, works)).items():
        heads = await list_branches(commands, repository)
        tips = {work.child_id: heads.get(work.changes.branch or "") for work in group}
        latest = {work.child_id: tips[work.child_id] or work.changes.commit for work in group}
        deleted = [work for work in group if work.changes.branch and not tips[work.child_id]]
        if deleted:  # The user may have committed to a branch before it was merged and deleted.
            latest |= await _find_merged_tips(commands, repository, heads, deleted)
        commits = set(filter(None, latest.values()))
        existing = await repository.existing_commits(commands, commits)
        merged = await find_merged(commands, repository, commits, heads, group)
        for child_id, commit in latest.items():
            states[child_id] = BranchState(
                repository,
                tips[child_id],
                commit if commit in existing else None,
                merged.get(commit or ""),
            )
    return states


async def _find_merged_tips(
    commands: Commands, repository: Repository, branches: Iterable[str], works: list[StoredWork]
) -> dict[str, str]:
    """Return the tip that was last merged of each of these works, by the child's id."""
    bases = {work.changes.base for work in works}
    notes = await read_users_merge_notes(commands, repository, branches, bases)
    ids = {work.child_id for work in works}
    return {note.child_id: note.tip for note in reversed(notes) if note.child_id in ids}


async def read_users_merge_notes(
    commands: Commands, repository: Repository, branches: Iterable[str], bases: Collection[str]
) -> list[MergeNote]:
    """Like `read_merge_notes`, without the branches that this library names."""
    users = [name for name in branches if not is_our_branch(name)]
    return await read_merge_notes(commands, repository, users, bases)


async def list_branches(commands: Commands, repository: Repository) -> dict[str, str]:
    """Return the tip of each branch, by the branch's short name."""
    refs = await repository.refs(commands, "refs/heads")
    return {name.removeprefix("refs/heads/"): tip for name, tip in refs.items()}


async def find_merged(
    commands: Commands,
    repository: Repository,
    commits: Collection[str],
    branches: Mapping[str, str],
    works: Collection[StoredWork],
) -> dict[str, MergedInto]:
    """Return those of the `commits` whose work is in a branch of the user's.

    The branches that this library names, and those that the agents of `works` made, do not count.
    """
    of_agents = {ref.removeprefix("refs/heads/") for work in works for ref in work.changes.refs}
    users = [name for name in branches if name not in of_agents and not is_our_branch(name)]
    if not users:
        return {}
    bases = {work.changes.base for work in works}
    merged = {}
    shared = await repository.exclude_shared_history(commands, bases)
    starts = [*(f"refs/heads/{name}" for name in users), *shared]
    question = ("log", "--no-show-signature", "--format=%H %S", "--stdin", "--")
    history = await repository.git(commands).run(*question, stdin=as_lines(starts))
    for line in history.decode(errors="replace").splitlines():
        commit, _, branch = line.partition(" refs/heads/")
        if commit in commits:
            merged[commit] = MergedInto(branch, None)
    for note in await read_merge_notes(commands, repository, users, bases):
        if note.tip in commits:
            merged[note.tip] = MergedInto(note.branch, note.commit)
    return merged


def is_our_branch(name: str) -> bool:
    return name.startswith(f"{PREFIX}/")
