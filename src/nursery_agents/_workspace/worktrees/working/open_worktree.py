"""A worktree while an attempt works in it: the end of its set-up, and each of its checks."""

import os
import re
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Final

from ...._secrets.masker import Masker
from ...._util.threads import in_thread
from ...._values.policies import Worktree, argv_of
from ...._values.task import Task, has_verify, resolution_of, row_of
from ...commands import Commands
from ...files import move_files
from ...git import WorktreeError
from ...patterns import is_below, matches, name_some
from ..making.copying import copy_files, differs_from_original, find_files_to_copy
from ..making.git_folder import exclude_from_git
from ..state.claims import Claim
from ..state.snapshot import Snapshot, take_snapshot
from ..state.untracked import Kind
from .check_history import CheckHistory
from .conflicts import explain_unresolved
from .earlier_work import find_trees_without_work, restore_committed_files, restore_kept_files
from .leaks import explain_leaks, find_leaking_files

_WORD: Final = re.compile(r"""[^\s"'`;&|<>()=]+""")


class OpenWorktree:
    """A worktree in which an attempt is at work. The methods raise `WorktreeError`.

    Args:
        kept: The folder with the files that an earlier child left outside git, if any.

    Attributes:
        cwd: The task's folder in the worktree.
        history: What the checks have seen, for the commit.
    """

    def __init__(self, claim: Claim, task: Task[object], subfolder: str, kept: Path | None) -> None:
        assert task.worktree is not None
        self.cwd = claim.folder / subfolder
        self.history = CheckHistory()
        self._claim = claim
        self._task = task
        self._options: Worktree = task.worktree
        self._subfolder = subfolder
        self._kept = kept
        self._authorship = claim.record.authorship
        self._start: dict[str, str] = {}  # The trees after the set-up, by prefix.
        self._excluded: set[str] = set()
        self._guarded_copies: set[str] = set()  # The copied files outside `allow_paths`.

    async def copy_from(self, commands: Commands, checkout: Path) -> None:
        """Copy in the files that the task names, from the user's checkout. May raise `OSError`."""
        # The base lacks the task's folder if git tracks nothing in that folder.
        if not await in_thread(partial(self._claim.make_subfolder, self._subfolder)):
            raise WorktreeError(
                f"the task's folder, {self._subfolder}, is a link out of the worktree"
            )
        if self._options.copy:
            find = partial(find_files_to_copy, checkout, self._subfolder, self._options.copy)
            paths = await in_thread(find)
            copied = await copy_files(commands, checkout, self._claim.folder, paths)
            self._authorship.add_copies(copied)
            await in_thread(partial(self._exclude, self._authorship.copied))

    async def end_set_up(self, commands: Commands) -> None:
        """Mark the end of the set-up. Any later change outside a check is the agent's work."""
        row = row_of(self._task)
        needed = row.path if row is not None and row.needs_path else None
        top = self._claim.top
        goes_on = top.earlier is not None
        with _explained():
            if top.confinement is not None:  # Nothing is spent on work that git could not save.
                await in_thread(top.prepare_objects)
                await top.git(commands).run("cat-file", "-e", top.base)
            # The earlier work may have moved or deleted the row's file.
            if needed and not goes_on and not await in_thread((self.cwd / needed).exists):
                raise WorktreeError(explain_missing(needed))
            await self._bring_conflicts_into_view(commands)
            if goes_on or self._options.copy or self._options.setup is not None:
                snapshot = await take_snapshot(commands, self._claim, adds_files=False)
                if await restore_committed_files(commands, snapshot):
                    snapshot = await take_snapshot(commands, self._claim, adds_files=False)
                self._start = snapshot.trees
                self.history.end_set_up(await find_trees_without_work(commands, snapshot))
                self._authorship.end_set_up(snapshot.untracked)
                await in_thread(lambda: self._exclude(snapshot.foreign_paths()))
                await in_thread(self._guard_copies)
            if self._kept is not None:
                await self._restore_kept_files(commands, self._kept)
            await in_thread(partial(self._claim.update, stage="working"))

    async def _bring_conflicts_into_view(self, commands: Commands) -> None:
        """Write the files with conflict markers that a sparse checkout has left out."""
        resolution = resolution_of(self._task)
        if resolution is not None:
            folder = self._claim.folder
            marked = resolution.separators
            missing = await in_thread(lambda: [p for p in marked if not (folder / p).exists()])
            await self._claim.top.restore(commands, missing)

    async def _restore_kept_files(self, commands: Commands, kept: Path) -> None:
        """Bring in an earlier child's files as the agent's own, so that no check relies on them."""
        await restore_kept_files(commands, self._claim, kept)
        snapshot = await take_snapshot(commands, self._claim)
        # A file that git would add was kept only because a check may have made the file.
        addable = {p: each for p, each in snapshot.agents_own.items() if each.kind is Kind.NEW}
        self._authorship.disown(addable)
        await in_thread(partial(self._exclude, addable))

    async def check_for_secrets(self, commands: Commands, masker: Masker) -> str | None:
        """Check only for secrets, in a task with no other check. Return the failure, if any."""
        with _explained():
            snapshot = await take_snapshot(commands, self._claim)
            return await self._find_secrets(commands, snapshot, masker)

    async def check(
        self,
        commands: Commands,
        masker: Callable[[], Masker],
        verify: Callable[[], Awaitable[str | None]],
    ) -> str | None:
        """Run the worktree's own checks and `verify`, on what would be committed.

        Return the failure, if any. If this is cut short, closing the worktree tidies up.
        `masker` is asked again after `verify`, whose subagents may have brought more secrets.
        """
        self.history.begin_check()
        with _explained():
            before = await take_snapshot(commands, self._claim)
            changed = await before.changed_paths(commands, self.history.without_work)
            altered = await in_thread(partial(self._altered_copies, before))
            failure = self._broken_rule(before, changed, altered)
            resolution = resolution_of(self._task)
            if failure is None and resolution is not None:
                has_work = bool(changed)
                failure = await explain_unresolved(commands, resolution, before, has_work=has_work)
            if failure is None:
                failure = await self._find_secrets(commands, before, masker())
            if failure is not None:
                return failure
            if not has_verify(self._task):
                self.history.note_passed(before)
                return None
            hidden = await in_thread(partial(self._hide_uncommitted, before))
        failure = await verify()
        with _explained():
            await in_thread(self._claim.bring_back_hidden)
            after = await take_snapshot(commands, self._claim)
            await in_thread(partial(self._end_check, after))
            still_changed = changed
            leak = None
            if after.trees != before.trees:
                still_changed = await after.changed_paths(commands, self.history.without_work)
                if changed - still_changed or await self._is_edit_undone(commands, before, after):
                    self.history.note_undone(before)
                leak = await self._find_secrets(commands, after, masker())
        if failure is not None:
            return f"{failure}\n\n{_explain_hidden(hidden)}" if hidden else failure
        failure = self._broken_rule(after, still_changed, []) or leak
        if failure is not None:
            return f"The check passed, but changed files as it ran. {failure}"
        self.history.note_passed(after)
        return None

    async def _is_edit_undone(self, commands: Commands, before: Snapshot, after: Snapshot) -> bool:
        """Whether a check has put an edited file back to the state that an earlier child left."""
        if self._start == self.history.without_work:
            return False
        edited = await before.changed_paths(commands, self._start)
        return bool(edited - await after.changed_paths(commands, self._start))

    async def _find_secrets(
        self, commands: Commands, snapshot: Snapshot, masker: Masker
    ) -> str | None:
        """Return a failure that names the files with secrets in them, if there are any."""
        files = []
        for prefix, state in snapshot.states.items():
            leaks = await find_leaking_files(commands, state, masker, self.history.clean_trees)
            files += explain_leaks((prefix + path, leak) for path, leak in leaks.items())
        if not files:
            return None
        return (
            "These files have the value of a secret variable in them, which must not be committed: "
            f"{name_some(files)}. Remove the value, and read it from the environment instead."
        )

    def _broken_rule(
        self, snapshot: Snapshot, changed: set[str], altered_copies: list[str]
    ) -> str | None:
        """Return a failure if the work breaks `require_changes` or `allow_paths`."""
        if self._options.require_changes and not changed:
            note = f" {_explain_left_out(snapshot.left_out)}" if snapshot.left_out else ""
            return f"This task requires a change, and your folder has none now.{note}"
        outside = [*altered_copies, *(path for path in changed if not self._is_allowed(path))]
        if not outside:
            return None
        allowed = ", ".join(self._options.allow_paths or ()) or "no file at all"
        names = name_some([os.path.relpath(f"/{path}", f"/{self._subfolder}") for path in outside])
        failure = f"This task may change only {allowed}. Undo the changes to: {names}"
        for state in snapshot.states.values():
            checkout = state.checkout
            if checkout.earlier is not None:
                where = f" in {checkout.prefix}" if checkout.prefix else ""
                failure += f". Changes{where} count from {checkout.origin}, even if committed"
        if altered_copies:
            failure += "\nIf git does not track a file, copy it from $NURSERY_AGENTS_CHECKOUT."
        return failure

    def _is_allowed(self, path: str) -> bool:
        patterns = self._options.allow_paths
        return patterns is None or any(matches(each, self._subfolder, path) for each in patterns)

    def _guard_copies(self) -> None:
        copied = set(self._authorship.copied)
        forbidden = (path for path in self._authorship.provided if not self._is_allowed(path))
        self._guarded_copies = {path for path in forbidden if is_below(path, copied)}

    def _altered_copies(self, snapshot: Snapshot) -> list[str]:
        """Return the copied files outside `allow_paths` that have been changed. This blocks.

        A copied file is never committed, but the check may depend on the file.
        """
        checkout = Path(self._claim.top.repository.top)
        return [
            path
            for path in self._guarded_copies
            if (path in snapshot.agents_own or path not in snapshot.untracked)
            and differs_from_original(self._claim.folder / path, checkout / path)
        ]

    def _hide_uncommitted(self, snapshot: Snapshot) -> list[str]:
        """Move what the branch will lack out of the check's sight, and return those paths."""
        outputs = set(self._named_by_check())
        hidden = [
            path
            for path, kind in snapshot.left_out.items()
            if kind is not Kind.SUBMODULE
            and path not in self._authorship.provided
            and path not in outputs
        ]
        # A file that the agent has staged is still the agent's if the check unstages the file.
        written = [key + path for key, state in snapshot.states.items() for path in state.written]
        self._authorship.begin_check({*snapshot.agents_own, *written}, hidden)
        self._claim.update()
        move_files(hidden, self._claim.folder, self._claim.kept)
        return hidden

    def _named_by_check(self) -> Iterator[str]:
        """Yield the paths in the check's command. Such a file is an output that the user knows."""
        command = self._task.verify
        if command is not None and not callable(command):
            for argument in argv_of(command):
                for word in (argument, *_WORD.findall(argument)):
                    yield os.path.normpath(os.path.join(self._subfolder, word))

    def _end_check(self, snapshot: Snapshot) -> None:
        self._authorship.end_check(snapshot.untracked)
        self._guarded_copies &= snapshot.untracked.keys()  # The check may have deleted copies.
        self._claim.update()
        self._exclude(snapshot.foreign_paths())

    def _exclude(self, paths: Iterable[str]) -> None:
        """Add the paths to the agent's `info/exclude`, each in the checkout that has the path."""
        checkouts = self._claim.record.checkouts[::-1]  # Submodules come before their parents.
        by_checkout = defaultdict(list)
        for path in sorted(set(paths) - self._excluded):
            owner = next(each for each in checkouts if path.startswith(each.prefix))
            by_checkout[owner].append(path.removeprefix(owner.prefix))
            self._excluded.add(path)
        for checkout, own_paths in by_checkout.items():
            exclude_from_git(checkout.locate_git_folder(), own_paths)


def explain_missing(path: str) -> str:
    return (
        f"{path} is not in the worktree, since the base does not have it. "
        "Commit it, or bring it with --copy or --setup"
    )


def _explain_hidden(paths: Iterable[str]) -> str:
    return f"{_explain_left_out(paths)} The check ran without them."


def _explain_left_out(paths: Iterable[str]) -> str:
    return (
        f"git ignores these files or cannot add them, so they will not be on your branch: "
        f"{name_some(list(paths))}. If your change needs one, add it with `git add --force` or "
        "change .gitignore. Delete the `.git` of a folder that should be added."
    )


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WorktreeError(f"could not look at the worktree: {error}") from None
