"""Running a merge's check on a commit, each time in a new worktree."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from functools import partial
from pathlib import Path
from typing import Self

import attrs
import trio

from .._secrets.masker import Masker
from .._util.services import Services
from .._util.threads import in_thread
from .._values.harness import PI
from .._values.policies import Command, argv_of
from .._values.sandbox import SandboxChoice
from .._values.start_errors import CannotStartError
from .._values.task import Task
from .._values.task_record import TaskRecord
from .._workspace.commands import AttemptCommands, Commands, open_commands
from .._workspace.git import Repository, WorktreeError, find_repository
from .._workspace.patterns import name_some
from .._workspace.worktrees import find_files_to_copy
from .._workspace.worktrees.making.copying import copy_files
from .._workspace.worktrees.pool import open_scratch_worktree
from .._workspace.worktrees.state.claims import Claim
from .._workspace.worktrees.state.snapshot import take_snapshot
from .._workspace.worktrees.working.processes import confined_to, environment_in
from ..runners import ChildRunner
from .agents_files import find_guarded_files


@attrs.frozen(kw_only=True)
class Setting:
    """What the check has of the rows' own worktrees.

    Attributes:
        subfolder: The rows' folder, or the top if they have several.
        setup: The rows' set-up, if they all have the same one in the same folder.
        copies: The files that any row has copied, by the checkout that has the files.
        harnesses: The agent programs besides Pi that have done the rows' work.
    """

    subfolder: str
    setup: Command | None
    copies: Mapping[Path, Sequence[str]]
    harnesses: Sequence[str]

    @classmethod
    async def shared_by(cls, commands: Commands, records: Sequence[TaskRecord]) -> Self:
        """Work out the setting from the tasks of one repository. Raises `WorktreeError`."""
        folders = {record.cwd for record in records}
        subfolder = ""
        if len(folders) == 1:
            with suppress(WorktreeError):  # The folder may have been deleted since.
                _, subfolder = await find_repository(commands, Path(records[0].cwd))
        setups = {(record.cwd, record.worktree_setup) for record in records}
        is_shared = len(setups) == 1 and "worktree_setup" not in records[0].omitted
        patterns: dict[str, set[str]] = {folder: set() for folder in folders}
        for record in records:
            patterns[record.cwd].update(record.worktree_copy)
        copies: dict[Path, list[str]] = {}
        for folder in filter(patterns.get, sorted(folders)):
            repository, start = await find_repository(commands, Path(folder))
            find = partial(find_files_to_copy, Path(repository.top), start, patterns[folder])
            copies.setdefault(Path(repository.top), []).extend(await in_thread(find))
        setup = records[0].worktree_setup if is_shared else None
        harnesses = sorted({record.harness or PI for record in records} - {PI})
        return cls(subfolder=subfolder, setup=setup, copies=copies, harnesses=harnesses)


@attrs.define(kw_only=True)
class Check:
    """The check of one repository's merge.

    A new worktree for each run keeps the files of one run, such as a build, from passing the next.

    Attributes:
        env: The overlay of the set-up and the command.
        seconds: The limit on each run, with its set-up.
        sandbox: What confines the set-up and the command, with no relative path.
        private: The supervisor's own files, which a sandbox hides.
        runner: The supervisor's runner, whose agents have files that a sandbox guards too.
        runs: How often the check has run.
        rewritten_in_base: The tracked files that the first run, on the base, has changed.
    """

    services: Services
    repository: Repository
    command: Command
    setting: Setting
    env: Mapping[str, str | None]
    masker: Masker
    seconds: float
    sandbox: SandboxChoice
    private: Sequence[Path]
    runner: ChildRunner
    runs: int = 0
    rewritten_in_base: set[str] = attrs.field(factory=set)

    def open_worktree(self, commit: str, *, has_setup: bool) -> AbstractAsyncContextManager[Claim]:
        """Open a scratch worktree, in which git is confined as the check is."""
        return open_scratch_worktree(
            self.services,
            self.repository,
            commit,
            self.masker,
            has_setup=has_setup,
            sandbox=self.sandbox,
            private=self.private,
        )

    async def run(self, commit: str) -> str | None:
        """Return the masked failure, if any. Raises `WorktreeError` or `OSError`."""
        self.runs += 1
        async with (
            self.open_worktree(commit, has_setup=self.setting.setup is not None) as claim,
            open_commands(
                self.services, self._as_task(claim), claim.lock.fd, lambda _: None
            ) as commands,
        ):
            copier = commands.for_git
            if self.repository.confinement is not None:  # The files are a sandboxed agent's.
                copier = copier.within(claim.top.confinement)
            for checkout, paths in self.setting.copies.items():
                await copy_files(copier, checkout, claim.folder, sorted(set(paths)))
            failure: str | None = f"it did not end within {self.seconds:g} s"
            with trio.move_on_after(self.seconds):
                failure = await self._run_in(claim, commands)
        return None if failure is None else self.masker.excerpt(failure)

    def _as_task(self, claim: Claim) -> Task[object]:
        """Return a task whose commands are confined as the check's are to be."""
        cwd = claim.folder / self.setting.subfolder
        env = environment_in(claim, self.repository, self.env)
        task: Task[object] = Task("the merge's check", cwd=cwd, env=env, sandbox=self.sandbox)
        return confined_to(claim, task, Path(self.repository.top), self.private)

    async def _run_in(self, claim: Claim, commands: AttemptCommands) -> str | None:
        for_task, for_git = commands
        task = self._as_task(claim)
        cwd = claim.folder / self.setting.subfolder
        if not await in_thread(partial(claim.make_subfolder, self.setting.subfolder)):
            return f"its folder, {self.setting.subfolder}, is now a link out of the repository"
        if self.sandbox:
            try:
                find = partial(find_guarded_files, task, self.setting.harnesses, self.runner)
                for_task.guard(await in_thread(find))
            except CannotStartError as error:  # A row may have broken the project's settings.
                return f"could not make its sandbox: {error}"
        if self.setting.setup is not None:
            failure = (await for_task.run(argv_of(self.setting.setup), cwd, task.env)).failure
            if failure is not None:
                return f"the set-up failed: {failure}"
        after_set_up = (await take_snapshot(for_git, claim, adds_files=False)).trees
        failure = (await for_task.run(argv_of(self.command), cwd, task.env)).failure
        if failure is not None and self.runs > 1:
            return failure
        snapshot = await take_snapshot(for_git, claim, adds_files=False)
        rewritten = await snapshot.changed_paths(for_git, after_set_up)
        if self.runs == 1:  # The check changes these files whatever the rows have done.
            self.rewritten_in_base = rewritten
        rewritten = rewritten - self.rewritten_in_base
        if rewritten:
            return f"the check passed only after it had changed: {name_some(rewritten)}"
        return failure
