"""The merge in one repository, from the choice of its starting point to the fate of each row."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Self

import attrs

from .._secrets.masker import masker_for
from .._supervisor.core import SupervisorCore
from .._util.threads import in_thread
from .._values.policies import Command
from .._values.result import Result
from .._values.sandbox import SandboxChoice
from .._workspace.branches.merge_notes import MergeNote, read_merge_notes
from .._workspace.branches.states import list_branches
from .._workspace.commands import Commands
from .._workspace.git import find_latest
from ..process.sandbox import Bubblewrap
from ..process.sandbox.trial import require_sandbox
from ..store._files import files_to_hide
from .check import Check, Setting
from .combining import OLDEST_GIT, Combiner, Entry
from .lineage import fold_continued
from .outcome import LeftOut, MergeError, RefusedError
from .queue import MergeQueue, Say
from .resolving import Resolver
from .sending_back import Sender, first_base_of
from .target import Target


@attrs.frozen
class RepositoryMerge:
    """The merge of some completed results that are all in one repository.

    Attributes:
        start: Where the target is, or else the commit from which the target is to be made.
        branches: The tip of each branch, as the merge began.
        notes: What earlier merges have put into the target.
    """

    sender: Sender
    target: Target
    results: Sequence[Result[Any]]
    check: Check
    start: str
    branches: Mapping[str, str]
    notes: Sequence[MergeNote]

    @classmethod
    async def prepare(
        cls,
        commands: Commands,
        sender: Sender,
        target: Target,
        results: Sequence[Result[Any]],
        command: Command,
    ) -> Self:
        """Read the repository, and change nothing. Raises `RefusedError` or `WorktreeError`."""
        repository = target.repository
        await repository.git(commands).require_recent_version(OLDEST_GIT, "a merge")
        bases = set(map(first_base_of, results))
        start = target.tip or await _find_latest_base(commands, target, bases)
        merged_into = [] if target.tip is None else [target.name]
        options = sender.core.options
        runner_env = options.runner.base_environment()
        overlays = _distinct([sender.environment_of(result) for result in results])
        beneath = {name: value for name, value in runner_env.items() if name != "TMPDIR"}
        sandbox = sender.sandbox_for(results)
        check = Check(
            services=sender.core.services,
            repository=repository,
            command=command,
            setting=await Setting.shared_by(commands, [result.task for result in results]),
            env={**beneath, **_shared_overlay(overlays)},
            masker=masker_for(runner_env, *overlays, {"api_key": sender.api_key}),
            seconds=options.limits.run,
            sandbox=sandbox,
            runner=options.runner,
            private=await _prepare_sandbox(sender.core, sandbox),
        )
        branches = await list_branches(commands, repository)
        notes = await read_merge_notes(commands, repository, merged_into, bases)
        return cls(sender, target, results, check, start, branches, notes)

    async def run(self, *, resolve: bool, say: Say) -> dict[str, Result[Any] | LeftOut]:
        """Merge, and return the included result or the reason, by the id of each given result."""
        services = self.sender.core.services
        fates: dict[str, Result[Any] | LeftOut] = {}
        async with (
            self.check.open_worktree(self.start, has_setup=True) as claim,
            Commands(services, claim.lock.fd, spared=True) as commands,
        ):
            checkout = claim.top
            await in_thread(checkout.prepare_objects)
            combiner = Combiner(commands, checkout, self.notes)
            entries, carriers = fold_continued(await self._make_entries(combiner, fates))
            queue = MergeQueue(self.target, combiner, self.check, self.start, say)
            await queue.check_base()
            if not entries and queue.base_failure is not None and self.target.tip is not None:
                raise MergeError(
                    f"there is nothing more to merge, and {self.target.name} fails the check in "
                    f"{self.target.repository.top}:\n{queue.base_failure}"
                )
            await queue.add(entries)
            if resolve:
                await Resolver(queue, combiner, self.check, self.sender, say).resolve_all()
        if self.target.tip is None:
            return {result.id: queue.blame_base(result) for result in self.results}
        fates |= {self.results[place].id: each.result for place, each in queue.included.items()}
        fates |= {self.results[place].id: each.why for place, each in queue.rejected.items()}
        for place, later in carriers.items():
            if queue.included.keys().isdisjoint(later):
                why = queue.rejected[later[0]].why
                detail = f"child {why.result.id} has gone on from it, and {why.detail}"
                result = self.results[place]
                fates[result.id] = attrs.evolve(why, result=result, detail=detail)
        return fates

    async def _make_entries(
        self, combiner: Combiner, fates: dict[str, Result[Any] | LeftOut]
    ) -> list[Entry]:
        """Return the rows that have work to merge, and put each other row's fate in `fates`."""
        entries = []
        notes = {note.child_id: note for note in reversed(self.notes)}
        unmerged = [result.id for result in self.results if result.id not in notes]
        same_row = await self.sender.find_children_of_same_rows(unmerged) if notes else {}
        for place, result in enumerate(self.results):
            assert result.changes is not None
            tip = self.branches.get(result.changes.branch or "")
            why = None
            if result.id not in notes:
                earlier = [notes[each] for each in same_row.get(result.id, ()) if each in notes]
                why = await self._find_obstacle(combiner, result, tip, earlier)
            fates[result.id] = why or result
            if why is None and tip is not None:
                entry = await combiner.make_entry(place, result, tip, self.start, {})
                entries += [] if entry is None else [entry]
        return entries

    async def _find_obstacle(
        self, combiner: Combiner, result: Result[Any], tip: str | None, earlier: list[MergeNote]
    ) -> LeftOut | None:
        """Say why a result cannot be queued. `earlier` has the merged work of its row."""
        changes = result.changes
        assert changes is not None
        if tip is None and (changes.commit or changes.files):
            if await combiner.has_commit(self.start, changes.commit):
                return None
            return LeftOut(result=result, reason="no_branch", detail="its branch has been deleted")
        if not earlier:
            return None
        note = earlier[-1]
        for commit in (note.tip, note.commit):
            if await combiner.has_commit(tip or changes.base, commit):
                return None
        detail = (
            f"it has run again from the start, and {self.target.name} has its earlier work, as "
            f"{note.commit[:12]}. Merge into a new branch to have only the new work"
        )
        return LeftOut(result=result, reason="outdated", detail=detail)


async def _prepare_sandbox(core: SupervisorCore, sandbox: SandboxChoice) -> Sequence[Path]:
    """Return the supervisor's files that the check's sandbox hides. Raises `RefusedError`."""
    if not sandbox:
        return ()
    try:
        await require_sandbox(core.services.get(Bubblewrap), sandbox, None)
    except OSError as error:
        raise RefusedError(f"the check runs the agents' work, and {error}") from None
    if core.journal is None:
        return ()
    return await in_thread(partial(files_to_hide, core.journal.store.path))


async def _find_latest_base(commands: Commands, target: Target, bases: set[str]) -> str:
    """Return the base that has all the other bases in its history. Raises `RefusedError`."""
    repository = target.repository
    existing = await repository.existing_commits(commands, bases)
    latest = await find_latest(repository.git(commands), sorted(existing))
    if len(latest) != 1:
        raise RefusedError(
            f"the rows in {repository.top} have no one base from which to make {target.name!r}. "
            "Make that branch yourself, at the commit into which they are to go"
        )
    return latest[0]


def _distinct(overlays: Sequence[dict[str, str | None]]) -> list[dict[str, str | None]]:
    return [*{frozenset(overlay.items()): overlay for overlay in overlays}.values()]


def _shared_overlay(overlays: Sequence[Mapping[str, str | None]]) -> dict[str, str | None]:
    """Return the tasks' variables, and hide each variable to which they gave several values.

    The check runs the code of every agent, so it must see nothing that was hidden from one of them.
    """
    shared: dict[str, str | None] = {}
    for overlay in overlays:
        for name, value in overlay.items():
            shared[name] = value if shared.get(name, value) == value else None
    return shared
