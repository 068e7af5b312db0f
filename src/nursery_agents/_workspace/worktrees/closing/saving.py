"""Bringing the work in one checkout into the user's repository."""

import os
import re
from collections.abc import Collection, Mapping, Set
from pathlib import Path
from typing import Final, NamedTuple

from ...._secrets.masker import Masker
from ...._util.threads import in_thread
from ...commands import Commands
from ...files import files_below, sync
from ...git import (
    WorktreeError,
    find_differences,
    has_more,
    is_shared_ref,
    list_new_objects,
    parse_refs,
)
from ...no_links import copy_file, move, read_file
from ...patterns import all_parents, is_below, name_some
from ..state.agents_git import AgentsGit
from ..state.claims import ClaimRecord
from ..state.set_up_note import read_note, write_message
from ..state.snapshot import CheckoutState
from ..working.check_history import CheckHistory
from ..working.leaks import explain_leaks, find_leaking_files, history_leaks, secrets_in_file

_FETCHED_REFS: Final = ("refs/remotes/", "refs/prefetch/")  # A remote has these commits.
_LFS_OBJECT: Final = re.compile(r"[0-9a-f]{64}")


class Saved(NamedTuple):
    """What has been saved of one checkout.

    Attributes:
        commit: The branch's commit, or the checkout's `origin` if there is no work.
        refs: The other refs that were saved.
        reasons_to_stay: Why the folder must stay.
        is_whole: False if the commit lacks a file because of a secret in that file.
    """

    commit: str
    refs: list[str]
    reasons_to_stay: list[str]
    is_whole: bool


class Saver:
    """Saves one checkout. Its methods raise `WorktreeError` or `OSError`."""

    def __init__(
        self, commands: Commands, record: ClaimRecord, final: CheckoutState, masker: Masker
    ) -> None:
        self._masker = masker
        self._commands = commands
        self._record = record
        self._final = final
        self._checkout = final.checkout
        self._repository = final.checkout.repository
        self._git = final.checkout.git(commands)
        self._branch = f"refs/heads/{record.branch}"

    async def save(self, history: CheckHistory, submodules: Mapping[str, str]) -> Saved:
        """Commit the work to the branch, and save the agent's other refs.

        `submodules` has the new commit of each changed submodule, by its path.
        """
        final = self._final
        prefix = self._checkout.prefix
        passed = history.passed.states.get(prefix, final) if history.passed else final
        chosen = final if passed.tree == final.tree else passed
        # The states that differ from the branch get refs of their own, with these suffixes.
        extra = {"after-check": final} if chosen is not final else {}
        for number, snapshot in enumerate(history.undone, 1):
            state = snapshot.states.get(prefix, chosen)
            if state.tree != chosen.tree:
                extra[f"before-check-{number}"] = state
        own_refs = await in_thread(self._changed_refs)
        reasons_to_stay = []
        forbidden = await self._find_forbidden_content(chosen, [*extra.values()], own_refs)
        if forbidden is not None:
            reasons_to_stay.append(
                f"the agent committed {forbidden}, so its own commits stay there"
            )
            chosen = chosen._replace(agents_git=AgentsGit())
            own_refs = {}
            extra = {}
        leaks = await find_leaking_files(self._commands, chosen, self._masker, history.clean_trees)
        if leaks:
            files = name_some(explain_leaks((prefix + path, each) for path, each in leaks.items()))
            reasons_to_stay.append(
                f"these files have a secret in them, and are not committed: {files}"
            )
            changed = await find_differences(self._git, self._checkout.base, chosen.tree)
            entries = {path: entry for path, entry in changed.items() if path in leaks}
            tree = await self._checkout.with_entries(self._commands, chosen.tree, entries)
            chosen = chosen._replace(tree=tree)
        from_set_up = await self._find_changes_of_set_up(history, chosen.tree)
        commit = await self._save_branch(chosen, submodules, from_set_up)
        refs = []
        try:
            for name, state in extra.items():
                own_refs[f"{self._branch}.{name}"] = await self._commit(state.tree, state)
            refs = await self._save_refs(own_refs)
        except WorktreeError as error:
            reasons_to_stay.append(f"the agent's other refs could not be saved: {error}")
        return Saved(commit, refs, reasons_to_stay, is_whole=not leaks)

    async def _find_changes_of_set_up(self, history: CheckHistory, tree: str) -> set[str]:
        """Return the files that the set-up has changed, and that `tree` has in just that state."""
        prefix = self._checkout.prefix
        origin = self._checkout.origin
        without_work = history.without_work.get(prefix, origin)
        changed = await find_differences(self._git, origin, without_work)
        if not changed:
            return set()
        work = await find_differences(self._git, without_work, tree)
        filled = {checkout.prefix for checkout in self._record.checkouts}
        return {path for path in changed if path not in work and f"{prefix}{path}/" not in filled}

    async def _save_branch(
        self, state: CheckoutState, submodules: Mapping[str, str], from_set_up: Set[str]
    ) -> str:
        # The branch exists already if a run was killed as it saved this worktree.
        old = await self._repository.refs(self._commands, self._branch)
        tree = await self._checkout.with_submodules(self._commands, state.tree, submodules)
        commit = await self._commit(tree, state, old.get(self._branch), from_set_up)
        if commit != self._checkout.origin:
            await self._send([commit])
            await self._repository.break_lock(self._branch)
            await self._repository.set_refs(self._commands, {self._branch: commit}, old)
        return commit

    async def _commit(
        self,
        tree: str,
        state: CheckoutState,
        earlier: str | None = None,
        from_set_up: Set[str] = frozenset(),
    ) -> str:
        """Return a commit of `tree` that descends from the agent's HEAD and from its branch.

        `earlier` is the commit that a killed run has already put on the user's copy of the branch.
        The commit's note names exactly the files in `from_set_up`.
        """
        git = self._git
        base = self._checkout.base
        origin = self._checkout.origin
        agents = state.agents_git
        parents = [agents.head or base, *agents.merging]
        for tip in (agents.refs.get(self._branch, base), earlier or base):
            if tip != base and await has_more(git, tip, parents):
                parents.insert(0, tip)
        if base not in parents and not await git.line(
            "merge-base", base, *parents, may_find_nothing=True
        ):
            parents.insert(0, base)  # The agent began a new history, which nobody could merge.
        first, *others = parents
        if first == earlier and not any([await has_more(git, each, [first]) for each in others]):
            parents = [first]
        if (
            parents == [first]
            and await git.line("rev-parse", f"{first}^{{tree}}") == tree
            and (first in (origin, earlier) or await read_note(git, first, origin) == from_set_up)
        ):
            return first
        message = write_message(self._record.subject, origin, from_set_up)
        return await git.commit(tree, parents, message)

    def _changed_refs(self) -> dict[str, str]:
        """Return the agent's stashes and its new or moved refs, by the names to save them under."""
        agents = self._final.agents_git
        if not agents.refs and not agents.stashes:
            return {}
        before = parse_refs(read_file(Path(self._checkout.private, "base-refs")))
        changed = {f"{self._branch}.stash-{n}": each for n, each in enumerate(agents.stashes, 1)}
        for name, value in agents.refs.items():
            is_work = is_shared_ref(name) and not name.startswith(_FETCHED_REFS)
            if is_work and name != self._branch and value != before.get(name):
                is_new = name not in before and name.startswith(("refs/heads/", "refs/tags/"))
                changed[name if is_new else self._prefixed(name)] = value
        return changed

    def _prefixed(self, name: str) -> str:
        """Return a name for the ref under this worktree's branch name.

        A tag does not stay a tag, because `git describe` and `git push --tags` would pick a tag up.
        """
        if name.startswith("refs/heads/"):
            return f"{self._branch}.refs/{name.removeprefix('refs/heads/')}"
        return f"refs/{self._record.branch}.{name}"

    async def _save_refs(self, wanted: dict[str, str]) -> list[str]:
        if not wanted:
            return []
        await self._send(wanted.values())
        try:
            return await self._create_refs(wanted)
        except WorktreeError:  # A sibling may have taken a name since the refs were listed.
            return await self._create_refs(wanted, avoids_all=True)

    async def _create_refs(self, wanted: dict[str, str], *, avoids_all: bool = False) -> list[str]:
        """Create the refs, and return their names. A name that clashes gets the prefix."""
        existing = await self._repository.refs(self._commands)
        # `main` would come to mean a tag of that name, and some file systems ignore case.
        taken = {_short_name(name) for name in existing} | {"head", _short_name(self._branch)}
        in_the_way = all_parents(taken)
        chosen = {}
        for name, value in wanted.items():
            short = _short_name(name)
            clashes = avoids_all or short in in_the_way or is_below(short, taken)
            is_ours = f"/{self._record.branch}." in name
            keeps_name = is_ours or existing.get(name) == value or not clashes
            chosen[name if keeps_name else self._prefixed(name)] = value
        await self._repository.set_refs(self._commands, chosen, existing)
        return sorted(chosen)

    async def _find_forbidden_content(
        self, chosen: CheckoutState, extra: list[CheckoutState], own_refs: Mapping[str, str]
    ) -> str | None:
        """Name anything in the agent's commits and refs that must stay out of the user's."""
        tips = set(own_refs.values())
        for agents in (state.agents_git for state in (chosen, *extra)):
            tips.update(filter(None, [agents.head, agents.refs.get(self._branch), *agents.merging]))
        if await self._has_copied_file(tips):
            return "a file that was copied in"
        tips.update(state.tree for state in extra)
        is_in_a_name = any(self._masker.text(name) != name for name in own_refs)
        if is_in_a_name or await history_leaks(self._commands, chosen, self._masker, tips):
            return "a secret"
        return None

    async def _has_copied_file(self, tips: Collection[str]) -> bool:
        copied = set(self._record.authorship.copied)
        if not copied:
            return False
        lines = os.fsdecode(await list_new_objects(self._git, tips))
        paths = (line.partition(" ")[2] for line in lines.split("\n"))
        return any(path and is_below(self._checkout.prefix + path, copied) for path in paths)

    async def _send(self, tips: Collection[str]) -> None:
        await in_thread(self._send_large_files)
        await self._repository.receive(self._git, tips, Path(self._checkout.private))

    def _send_large_files(self) -> None:
        """Copy the new files of Git LFS, which are not among git's objects. This blocks."""
        target = Path(self._repository.common, self._checkout.lfs_storage)
        drafts = self._without_users_links(target / "tmp")
        arrived = []
        for source in self._final.lfs_storages:
            if source == target.resolve():
                continue
            for file in files_below(source / "objects"):
                copy = target / file.relative_to(source)
                is_new = _LFS_OBJECT.fullmatch(file.name) is not None and not copy.exists()
                is_plain = file.is_file() and not file.is_symlink()
                if is_new and is_plain and not secrets_in_file(self._masker, file):
                    _copy_atomically(file, self._without_users_links(copy), drafts)
                    arrived.append(copy)
        if arrived:
            sync(arrived, target.parent)

    def _without_users_links(self, path: Path) -> Path:
        """Resolve a path in the repository, unless a sandboxed agent may have made its links."""
        return path if self._repository.confinement else path.resolve()


def _copy_atomically(file: Path, copy: Path, drafts: Path) -> None:
    draft = drafts / os.urandom(8).hex()
    copy_file(file, draft)
    sync([draft], drafts)
    move(draft, copy)


def _short_name(ref: str) -> str:
    return re.sub(r"^refs/((heads|tags|remotes)/)?", "", ref).casefold()
