"""A checkout: the part of a worktree that belongs to the top repository, or to one submodule."""

import json
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Final, NamedTuple

import attrs

from ...._util.threads import in_thread
from ...._values.sandbox import Confinement
from ...commands import Commands
from ...git import PREFIX, Git, Repository, WorktreeError, as_records, read_changes
from ...no_links import (
    copy_file,
    has_no_link,
    make_folder,
    move,
    open_plain_file,
    open_real_folder,
    read_file,
    write_file,
)
from .agents_git import locate_git_folder

# A setting or an index extension that saves git a look at a file can also hide a change to it.
_LOOK_AT_EVERYTHING: Final = (
    *("core.ignoreStat=false", "core.trustCtime=true", "core.checkStat=default"),
    *("core.untrackedCache=false", "core.splitIndex=false", "index.sparse=false"),
    *("submodule.recurse=false", "core.safecrlf=false"),
)
_LIST_INDEX: Final = ("ls-files", "-z", "--stage", "-t")
_GITLINK: Final = re.compile(rb"\0. 160000 (\w+) \d\t([^\0]*)")
_SKIPPED: Final = re.compile(rb"\0S [^\t]*\t([^\0]*)")


class Tracked(NamedTuple):
    """What has changed among a checkout's tracked files. Paths start from the checkout's top.

    Attributes:
        touched: The tracked files that may differ from the base.
        gitlinks: The submodules that have a folder.
        is_base: Nothing tracked has been touched, added or deleted.
    """

    touched: list[str]
    gitlinks: list[str]
    is_base: bool


@attrs.frozen
class EarlierWork:
    """The work of an earlier child, with which a checkout goes on.

    Attributes:
        base: The commit from which the whole work counts.
        commit: Where the earlier child left its branch, which may have moved on since.
    """

    base: str
    commit: str


@attrs.frozen(kw_only=True)
class Checkout:
    """One checkout in a worktree, as plain data that a claim stores.

    The git commands of a checkout take their config, filters and keys from the user's git folder.
    They keep their indexes and new objects in the folder `private`.

    Attributes:
        prefix: The path from the worktree's top, with a slash at the end. Empty for the top.
        base: The commit that was checked out, which contains any `earlier` work.
        settings: What git must know about the file system.
        lfs_storage: Where Git LFS keeps its files, relative to a git folder.
        filters: The names of the user's filters that change what git stores.
        confinement: The sandbox in which the git commands run, if the task has a sandbox.
    """

    folder: str
    private: str
    prefix: str
    repository: Repository
    base: str
    settings: tuple[str, ...] = ()
    lfs_storage: str = "lfs"
    earlier: EarlierWork | None = None
    filters: tuple[str, ...] = ()
    confinement: Confinement | None = None

    @property
    def origin(self) -> str:
        """The commit from which the whole work counts."""
        return self.base if self.earlier is None else self.earlier.base

    def locate_git_folder(self) -> Path:
        """Return the agent's git folder. This blocks."""
        folder = Path(self.folder)
        return locate_git_folder(folder, (folder, *folder.parents)[self.prefix.count("/")])

    def git(self, commands: Commands, index: str = "working-index") -> Git:
        git = self._git_with_users_objects(commands, index)
        git = git.with_variables(GIT_OBJECT_DIRECTORY=f"{self.private}/objects")
        settings = ("core.sparseCheckout=false", "core.commitGraph=false", "core.fsync=none")
        return git.with_settings(*settings, f"lfs.storage={self.private}/lfs")

    def _git_with_users_objects(self, commands: Commands, index: str) -> Git:
        places = {"GIT_DIR": self.repository.git_dir, "GIT_WORK_TREE": self.folder}
        env = {**places, "GIT_INDEX_FILE": f"{self.private}/{index}"}
        settings = (*_LOOK_AT_EVERYTHING, *self.settings)
        if self.confinement is not None:
            # Git LFS cannot write to the user's folder, but copies files from beside an alternate.
            objects = json.dumps(f"{self.repository.common}/objects", ensure_ascii=False)
            env["GIT_ALTERNATE_OBJECT_DIRECTORIES"] = objects
            settings += (f"lfs.storage={self.private}/lfs",)
        return Git(commands, Path(self.folder), env, settings, self.confinement)

    async def fill(self, commands: Commands) -> dict[str, str]:
        """Check the base out, as sparsely as the user has. Return each submodule's commit."""
        git = self._git_with_users_objects(commands, "base-index")
        await git.run("read-tree", "-u", "--reset", self.base)
        index = Path(self.private, "base-index")
        await in_thread(partial(copy_file, index, Path(self.folder, ".git/index")))
        return await self._note_base_index(commands)

    async def is_base_the_users(self, commands: Commands) -> bool:
        """Whether the user's HEAD or a remote has the base, which is then no unreviewed work."""
        if self.repository.confinement is not None:
            return False
        git = Git(commands, Path(self.repository.common), {"GIT_DIR": self.repository.git_dir})
        others = ("--not", "--ignore-missing", "HEAD", f"--exclude=*/{PREFIX}/*", "--remotes")
        return not await git.line("rev-list", "-1", self.base, *others, "--")

    async def overlook(self, commands: Commands, paths: Iterable[Path]) -> None:
        """Have the agent's git take the tracked files at these paths as unchanged.

        A sandbox hides those files, which git would otherwise count as deleted or unreadable.
        """
        own = [path.relative_to(self.folder) for path in paths if Path(self.folder) in path.parents]
        if not own:
            return
        git = self._git_with_users_objects(commands, "base-index")
        git = git.with_variables(GIT_INDEX_FILE=f"{self.folder}/.git/index")
        tracked = await git.run("ls-files", "-z", "--", *(f":(literal){path}" for path in own))
        await git.run("update-index", "--skip-worktree", "-z", "--stdin", stdin=tracked)

    async def restore(self, commands: Commands, paths: Iterable[str]) -> None:
        """Write these files as the base has them."""
        git = self._git_with_users_objects(commands, "base-index")
        await git.run("checkout-index", "--force", "-z", "--stdin", stdin=as_records(paths))

    async def adopt(self, commands: Commands) -> None:
        """Take on files that are there already, in place of `fill`. Each file counts as touched."""
        await self.git(commands, "base-index").run("read-tree", self.base)
        await self._note_base_index(commands)

    async def _note_base_index(self, commands: Commands) -> dict[str, str]:
        """Save a listing of the base index, and return the commit of each submodule in use."""
        git = self._git_with_users_objects(commands, "base-index")
        listing = await git.run(*_LIST_INDEX)
        await in_thread(partial(write_file, Path(self.private, "base-listing"), listing))
        skipped = _skipped(listing)
        if skipped:
            options = ("--no-skip-worktree", "-z", "--stdin")
            await git.run("update-index", *options, stdin=as_records(skipped))
        return {path: commit for path, commit in _gitlinks(listing).items() if path not in skipped}

    def prepare_objects(self) -> None:
        """Let `git` read the user's objects and the agent's. This blocks."""
        make_folder(Path(self.private, "objects/pack"))
        agents = self.locate_git_folder() / "objects"
        places = [Path(self.repository.common, "objects"), *filter(has_no_link, [agents])]
        lines = b"".join(bytes(place) + b"\n" for place in places if place.is_dir())
        write_file(Path(self.private, "objects/info/alternates"), lines)

    async def track(
        self, commands: Commands, git_folder: Path, is_copied: Callable[[str], bool]
    ) -> Tracked:
        """Start the working index afresh, with the files that the agent tracks and that exist.

        The agent's index says which paths are tracked, but is not trusted on what has changed.
        """
        git = self.git(commands)
        await in_thread(self._prepare_private_folder)
        await self._age_base_index(commands)
        base, is_sparse = await in_thread(partial(self._reset_working_index, git_folder))
        listing = await self._list_agents_index(git, git_folder / "index") or base
        added, removed = await in_thread(partial(_difference, base, listing))
        added = {path: entry for path, entry in added.items() if not is_copied(self.prefix + path)}
        await self._set_entries(git, added, removed)
        # A sparse checkout leaves these files out, so their absence is no deletion.
        skipped = _skipped(listing) if is_sparse else set()
        options = ("-z", "--name-status", "--ignore-submodules=all")
        fields = await git.records("diff-files", *options)
        differing = dict(zip(fields[1::2], fields[::2], strict=True))
        gone = {path for path, status in differing.items() if status == "D"}
        links = _gitlinks(listing).keys()
        if links:
            gone |= await in_thread(lambda: {p for p in links if not self._has_folder(p)})
        await self._set_entries(git, {}, gone - skipped)
        touched = (differing.keys() | added.keys()) - gone - links
        is_base = not (touched or added or removed or gone - skipped)
        return Tracked(sorted(touched), sorted(links - gone), is_base)

    def _has_folder(self, path: str) -> bool:
        folder = Path(self.folder, path)
        return has_no_link(folder) and folder.is_dir()

    async def list_untracked(self, commands: Commands) -> tuple[list[str], set[str]]:
        """Return the topmost untracked paths, and the untracked files that git would add.

        Call this after `track`.
        """
        git = self.git(commands)
        roots = await git.records("ls-files", "-z", "--others", "--directory")
        addable = await git.records("ls-files", "-z", "-o", "--exclude-standard") if roots else []
        return [root.rstrip("/") for root in roots], {path.rstrip("/") for path in addable}

    async def add(self, commands: Commands, paths: Collection[str]) -> set[str]:
        """Put the files into the working index. Return the paths whose names git refuses."""
        if not paths:
            return set()
        git = self.git(commands)
        if self.confinement is not None:
            # git would store the plain text if a filter failed, as for want of a hidden key.
            git = git.with_settings(*(f"filter.{name}.required=true" for name in self.filters))
        options = ("--add", "--remove", "--replace", "-z", "--stdin")
        await git.run("update-index", *options, stdin=as_records(paths))
        # git skips a name that it refuses, and still exits with 0.
        return {*paths} - {*await git.records("ls-files", "-z")}

    async def with_submodules(
        self, commands: Commands, tree: str, commits: Mapping[str, str]
    ) -> str:
        """Return a copy of `tree` that has the submodules at these commits."""
        entries = {path: f"160000 {each}" for path, each in commits.items()}
        return await self.with_entries(commands, tree, entries)

    async def with_entries(
        self, commands: Commands, tree: str, entries: Mapping[str, str | None]
    ) -> str:
        """Return a copy of `tree` with this mode and object at each path. None removes a path."""
        if not entries:
            return tree
        git = self.git(commands, "editing-index")
        await git.run("read-tree", tree)
        added = {path: entry for path, entry in entries.items() if entry is not None}
        await self._set_entries(git, added, entries.keys() - added.keys())
        return await self.write_tree(git)

    async def write_tree(self, git: Git) -> str:
        # In a sandbox, git could not fetch the objects that a partial clone has never needed.
        return await git.line("write-tree", *(["--missing-ok"] if self.confinement else []))

    def _prepare_private_folder(self) -> None:
        self.prepare_objects()
        with open_real_folder(Path(self.private)) as folder:
            for lock in Path(self.private).glob("*.lock"):  # A cancelled command has left these.
                os.unlink(lock.name, dir_fd=folder)

    async def _age_base_index(self, commands: Commands) -> None:
        """Have git read, once and for all, the files that were written in the index's own second.

        git cannot judge such files by their times, and would otherwise read them at every snapshot.
        """
        git = self.git(commands, "aged-index")
        base = Path(self.private, "base-index")
        aged = Path(self.private, "aged-index")
        mark = Path(self.private, "is-aged")

        def begin() -> float | None:
            """Return the file system's time, if there is work to do."""
            if mark.exists():
                return None
            now = copy_file(base, aged)
            return now if int(now) > int(base.stat().st_mtime) else None

        def set_time(now: float) -> None:
            with open_plain_file(aged) as index:
                os.utime(index.fileno(), (now, now))

        now = await in_thread(begin)
        if now is None:
            return
        changes = await read_changes(git, "diff-files", "--ignore-submodules=all")
        touched = {path: change.old_entry for path, change in changes.items()}
        await in_thread(partial(set_time, now))
        await self._set_entries(git, touched, ())  # An entry that is set anew is always read.
        await in_thread(partial(move, aged, base))
        await in_thread(partial(write_file, mark, b""))

    def _reset_working_index(self, git_folder: Path) -> tuple[bytes, bool]:
        """Reset the index. Return the base's listing, and whether the checkout is sparse."""
        private = Path(self.private)
        # The copy keeps the index's time, from which git knows which files' times it can trust.
        copy_file(private / "base-index", private / "working-index")
        base = read_file(private / "base-listing")
        return base, (git_folder / "info/sparse-checkout").exists() or bool(_skipped(base))

    async def _list_agents_index(self, git: Git, index: Path) -> bytes | None:
        """List the agent's index. Return None if the agent has deleted, emptied or damaged it."""
        if await in_thread(lambda: has_no_link(index) and index.is_file()):
            with suppress(WorktreeError):
                return await git.with_variables(GIT_INDEX_FILE=str(index)).run(*_LIST_INDEX) or None
        return None

    async def _set_entries(
        self, git: Git, added: Mapping[str, str], removed: Iterable[str]
    ) -> None:
        entries = [f"0 {'0' * len(self.base)}\t{path}" for path in removed]
        entries += [f"{entry}\t{path}" for path, entry in added.items()]
        if entries:
            await git.run(
                "update-index", "--replace", "-z", "--index-info", stdin=as_records(entries)
            )


def _difference(base: bytes, listing: bytes) -> tuple[dict[str, str], set[str]]:
    """Return the entries that `listing` adds or changes, by path, and the paths that it drops."""
    if base == listing:
        return {}, set()
    before, after = ({record[2:] for record in each.split(b"\0")} for each in (base, listing))
    added = {}
    for record in sorted(after - before - {b""}):
        entry, _, path = os.fsdecode(record).partition("\t")
        added[path] = entry.rpartition(" ")[0]  # Any side of a conflict will do.
    dropped = {os.fsdecode(record).partition("\t")[2] for record in before - after - {b""}}
    return added, dropped - added.keys()


def _gitlinks(listing: bytes) -> dict[str, str]:
    return {
        os.fsdecode(path): commit.decode() for commit, path in _GITLINK.findall(b"\0" + listing)
    }


def _skipped(listing: bytes) -> set[str]:
    return set(map(os.fsdecode, _SKIPPED.findall(b"\0" + listing)))
