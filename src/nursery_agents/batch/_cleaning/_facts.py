"""All that the store and git have to say before a batch is cleaned."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from ..._workspace.branches.checked_out import find_checked_out
from ..._workspace.branches.our_refs import find_untouched, parse_ref_name, read_parents, short_name
from ..._workspace.branches.states import MergedInto, find_merged, list_branches
from ..._workspace.commands import Commands
from ..._workspace.git import Repository, RepositoryFinder
from ...store._batch_rows import BatchRow, read_batch_rows
from ...store._reader import Reader
from .._work import FoundWork, RecordedWork, find_work, is_work_branch, read_work


class StoredBatch(NamedTuple):
    """A batch as the store has it.

    Attributes:
        works: Each child's work, by the child's id.
        subagents_refs: The refs that came back with a child, and are named after its subagents.
    """

    rows: list[BatchRow]
    works: dict[str, RecordedWork]
    subagents_refs: set[str]


class RepositoryFacts(NamedTuple):
    """The state of one repository.

    Attributes:
        merged: Where the work of each merged commit is, among the children's tips and results.
        checked_out: The folder of each branch that is in use, by the branch's short name.
        unmoved: The whole names of the children's branches that the user has not committed to.
        parents: The history of the children's branches.
    """

    merged: Mapping[str, MergedInto]
    checked_out: Mapping[str, str]
    unmoved: Collection[str]
    parents: Mapping[str, list[str]]


class Facts(NamedTuple):
    """The state of a batch's work.

    Attributes:
        found: By id, the work of each child whose repository exists.
        other_refs: By child's id, the tips of its result's `refs` that exist and lack that id.
    """

    found: Mapping[str, FoundWork]
    other_refs: Mapping[str, Mapping[str, str]]
    repositories: Mapping[Repository, RepositoryFacts]


def read_batch(reader: Reader, batch: str) -> StoredBatch:
    """Return the batch with this whole name. This blocks."""
    rows = read_batch_rows(reader, batch)
    statuses = (child.status for row in rows for child in row.children)
    works = {status.id: read_work(reader, status) for status in statuses}
    subagents_refs = set()
    for child_id, work in works.items():
        for ref in (ref for changes in work.attempts for ref in changes.refs):
            name = parse_ref_name(ref)
            maker = None if name is None else reader.status(name.child_id)
            if maker is not None and maker.depth and maker.parent == child_id:
                subagents_refs.add(ref)
    return StoredBatch(rows, works, subagents_refs)


async def gather_facts(commands: Commands, works: Mapping[str, RecordedWork]) -> Facts:
    """Ask git about all the works, with a few calls for each repository. Raises `WorktreeError`."""
    found = await find_work(commands, works.values())
    groups = defaultdict(list)
    for child_id, each in found.items():
        groups[each.state.repository].append((works[child_id], each))
    repositories = {key: await _examine(commands, key, group) for key, group in groups.items()}
    return Facts(found, await _find_other_refs(commands, works, found), repositories)


async def _examine(
    commands: Commands, repository: Repository, group: list[tuple[RecordedWork, FoundWork]]
) -> RepositoryFacts:
    stored = [each for work, _ in group for each in work.as_stored()]
    recorded = {each.changes.branch: each.changes.commit for each in stored}
    refs = {ref: tip for _, found in group for ref, tip in found.refs.items()}
    tips = {ref: tip for ref, tip in refs.items() if is_work_branch(ref)}
    commits = set(filter(None, [*tips.values(), *recorded.values()]))
    branches = await list_branches(commands, repository)
    merged = await find_merged(commands, repository, commits, branches, stored)
    # No result names the branch of an orphan, so only the branch's log tells whether it has moved.
    rescued = [ref for ref in tips if short_name(ref) not in recorded]
    unmoved = await find_untouched(commands, repository, rescued)
    unmoved.update(ref for ref, tip in tips.items() if recorded.get(short_name(ref)) == tip)
    bases = {each.changes.base for each in stored}
    parents = await read_parents(commands, repository, tips.values(), bases) if tips else {}
    return RepositoryFacts(merged, await find_checked_out(commands, repository), unmoved, parents)


async def _find_other_refs(
    commands: Commands, works: Mapping[str, RecordedWork], found: Mapping[str, FoundWork]
) -> dict[str, dict[str, str]]:
    finder = RepositoryFinder(commands)
    listings: dict[Repository | None, dict[str, str]] = {None: {}}
    others: dict[str, dict[str, str]] = {child_id: {} for child_id in found}
    for child_id, each in found.items():
        recorded = (ref for changes in works[child_id].attempts for ref in changes.refs)
        for ref in (ref for ref in recorded if ref not in each.refs):
            submodule, _, name = ref.rpartition(":")
            top = each.state.repository
            repository = await finder.find(Path(top.top, submodule)) if submodule else top
            if submodule and repository is not None and repository.common == top.common:
                continue  # The submodule is no longer checked out.
            if repository is not None and repository not in listings:
                listings[repository] = await repository.refs(commands)
            if name in listings[repository]:
                others[child_id][ref] = listings[repository][name]
    return others
