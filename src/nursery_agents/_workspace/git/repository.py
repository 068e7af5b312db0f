"""The user's repository: finding it, reading its refs, and adding to it durably."""

import os
import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Final

import attrs

from ..._util.threads import in_thread
from ..._values.sandbox import Confinement
from ...process.sandbox.reach import is_in_reach
from ..commands import Commands
from ..files import sync
from ..no_links import copy_file, open_real_folder
from .objects import list_new_objects, object_names
from .running import Git, WorktreeError, as_lines
from .sandbox_notes import find_noted_sandbox

PREFIX: Final = "nursery-agents"
_PINS: Final = f"refs/{PREFIX}/bases/"
# These refs describe the state of one checkout, and are not the project's.
_PRIVATE_REFS: Final = ("refs/stash", "refs/bisect/", "refs/worktree/", "refs/rewritten/", _PINS)
_FEWEST_PACKED: Final = 100  # As in `git fetch`, fewer objects than this stay loose.
_SYNCED: Final = "core.fsync=objects,pack-metadata,reference"  # git knows this since 2.36.


@attrs.frozen
class Repository:
    """Where a repository of the user's is. All paths have their links resolved.

    Attributes:
        common: The git folder that all of the repository's checkouts share.
        git_dir: The git folder of the user's checkout.
        top: That checkout's top folder.
        confinement: The sandbox of an agent that can write to the git folder. All git commands
            for the repository then run in such a sandbox.
    """

    common: str
    git_dir: str
    top: str
    confinement: Confinement | None = None

    @property
    def folders(self) -> tuple[str, ...]:
        return self.top, self.git_dir, self.common

    def git(self, commands: Commands) -> Git:
        return Git(
            commands, Path(self.common), {"GIT_DIR": self.common}, (_SYNCED,), self.confinement
        )

    async def list_refs(self, commands: Commands, *patterns: str) -> bytes:
        """Return a sorted line for each ref: its object, its name and, if symbolic, its target."""
        line = "--format=%(objectname) %(refname) %(symref)"
        return await self.git(commands).run("for-each-ref", line, *patterns)

    async def refs(self, commands: Commands, *patterns: str) -> dict[str, str]:
        listing = await self.list_refs(commands, *patterns)
        return await in_thread(partial(parse_refs, listing))

    async def existing_commits(self, commands: Commands, names: Iterable[str]) -> set[str]:
        """Return the commits among these whole object names that the repository still has."""
        question = ("cat-file", "--batch-check=%(objectname) %(objecttype)")
        answer = await self.git(commands).run(*question, stdin=as_lines(set(names)))
        lines = answer.decode().splitlines()
        return {line.removesuffix(" commit") for line in lines if line.endswith(" commit")}

    async def exclude_shared_history(
        self, commands: Commands, commits: Collection[str]
    ) -> list[str]:
        """Return the revisions that keep a log from the history that the `commits` share."""
        existing = await self.existing_commits(commands, commits)
        if not existing:
            return []
        question = ("merge-base", "--octopus", *existing)
        shared = await self.git(commands).line(*question, may_find_nothing=True)
        return [f"^{shared}"] if shared else []

    async def pin(self, commands: Commands, name: str, commit: str) -> None:
        """Keep `commit` from `git gc`, which knows nothing of a worktree's use of the commit."""
        await self.git(commands).run("update-ref", _PINS + name, commit)

    async def unpin(self, commands: Commands, name: str) -> None:
        """Remove a pin.

        git is asked only if deleting the pin's file is not enough, because a killed git could leave
        its lock on all packed refs.
        """
        pin = _PINS + name
        await in_thread(partial(self._delete_files, f"{pin}.lock", pin, f"logs/{pin}"))
        if await self.list_refs(commands, pin):
            await self.git(commands).run("update-ref", "-d", pin)

    async def break_lock(self, ref: str) -> None:
        """Remove the lock that a killed git may have left on a ref which only the caller writes."""
        await in_thread(partial(self._delete_files, f"{ref}.lock"))

    def _delete_files(self, *names: str) -> None:
        for name in names:
            with suppress(OSError):  # git will say what is wrong, if the file matters.
                file = Path(self.common, name)
                parent = file.parent if self.confinement else Path(os.path.realpath(file.parent))
                with open_real_folder(parent) as folder:
                    os.unlink(file.name, dir_fd=folder)

    async def receive(self, source: Git, tips: Collection[str], scratch: Path) -> None:
        """Copy the objects that `tips` need from `source`, check that all came, and sync them."""
        wanted = await list_new_objects(source, tips)
        if not wanted:
            return
        git = self.git(source.commands)
        stem = str(scratch / "transfer")
        packs = await source.run("pack-objects", "--quiet", stem, stdin=wanted)
        is_small = wanted.count(b"\n") < _FEWEST_PACKED
        command = ("unpack-objects", "-q") if is_small else ("index-pack", "--stdin")
        for name in packs.decode().split():
            pack = Path(f"{stem}-{name}.pack")
            if source.confinement is not None:  # A filter in that sandbox may swap the file.
                copy = await git.commands.within(git.confinement).folder() / "transfer.pack"
                await in_thread(partial(copy_file, pack, copy))
                pack = copy
            await git.run(*command, stdin=pack)
        arrived = await list_new_objects(git, tips)  # This fails if any object is missing.
        objects = Path(self.common, "objects")
        loose = (objects / name[:2] / name[2:] for name in object_names(arrived))
        await in_thread(lambda: sync([objects / "pack", *loose], objects))

    async def set_refs(
        self, commands: Commands, new: Mapping[str, str], old: Mapping[str, str]
    ) -> None:
        """Set all the refs or none, and sync them.

        A ref in `old` must still have that value, and any other ref must not exist yet.
        """
        for word in (*new, *new.values()):  # An agent's ref may have any file's name.
            if re.search("[\0- ]", word):
                raise WorktreeError(f"{word!r} is no name that git allows")
        orders = as_lines(
            f"update {name} {value} {old[name]}" if name in old else f"create {name} {value}"
            for name, value in new.items()
        )
        await self.git(commands).run("update-ref", "--stdin", stdin=orders)
        files = [Path(self.common, name) for name in new]
        await in_thread(partial(sync, files, Path(self.common)))


def parse_refs(listing: bytes) -> dict[str, str]:
    lines = (line.split(" ") for line in os.fsdecode(listing).split("\n") if line)
    return {name: value for value, name, *_ in lines}


def is_shared_ref(name: str) -> bool:
    """Whether a ref belongs to the project, and not to one checkout."""
    return not name.startswith(_PRIVATE_REFS)


async def find_repository(
    commands: Commands, cwd: Path, parent: Confinement | None = None
) -> tuple[Repository, str]:
    """Return the repository that has `cwd`, and the path of `cwd` from its top.

    `parent` is the sandbox of the agent for whose subagent the repository is wanted.
    """
    noted = await in_thread(partial(find_noted_sandbox, cwd))
    confinement = parent or noted
    git = Git(commands, cwd, confinement=confinement)
    await git.require_recent_version()
    questions = ("--path-format=absolute", "--git-common-dir", "--git-dir", "--show-prefix")
    answers = (await git.line("rev-parse", *questions)).split("\n")
    if len(answers) != 3:
        raise WorktreeError(f"the path of the repository of {cwd} has a line break in it")
    common, git_dir, subfolder = answers
    top = await in_thread(partial(os.path.realpath, Path(cwd, *[".."] * subfolder.count("/"))))
    if noted is None and parent is not None:
        folders = (Path(common), Path(git_dir))
        if not await in_thread(lambda: any(is_in_reach(parent, each) for each in folders)):
            confinement = None
    return Repository(common, git_dir, top, confinement), subfolder


class RepositoryFinder:
    """Finds the repositories of stored results, and asks git about each folder only once."""

    def __init__(self, commands: Commands) -> None:
        self._commands = commands
        self._found: dict[Path, Repository | None] = {}

    async def find(self, cwd: Path) -> Repository | None:
        """Return the repository of `cwd`, if any. The repository may outlast `cwd` itself."""
        if cwd not in self._found:
            self._found[cwd] = None
            folder = await in_thread(lambda: next(p for p in (cwd, *cwd.parents) if p.is_dir()))
            # A missing or old git must not be taken for a missing repository.
            await Git(self._commands, folder).require_recent_version()
            with suppress(WorktreeError):
                self._found[cwd] = (await find_repository(self._commands, folder))[0]
        return self._found[cwd]


async def resolve_base(commands: Commands, cwd: Path, base: str) -> str:
    """Return the commit that `base` names. Raises `WorktreeError`."""
    question = ("rev-parse", "--quiet", "--verify", "--end-of-options", f"{base}^{{commit}}")
    git = Git(commands, cwd, confinement=await in_thread(partial(find_noted_sandbox, cwd)))
    commit = await git.line(*question, may_find_nothing=True)
    if not commit:
        raise WorktreeError(f"{base!r} is no commit in the repository of {cwd}")
    return commit


async def find_commit(commands: Commands, cwd: Path, name: str) -> str | None:
    """Like `resolve_base`, but return None if git fails or has no such commit."""
    with suppress(WorktreeError):
        return await resolve_base(commands, cwd, name)
    return None


def require_free_prefix(repository: Repository, refs: Collection[str]) -> None:
    """Raise `WorktreeError` if a branch of the user's blocks the names of the agents' branches."""
    if f"refs/heads/{PREFIX}" in refs:
        raise WorktreeError(
            f"the branch {PREFIX!r} in {repository.top} keeps git from making the agents' "
            f"branches, which are named {PREFIX}/<name>. Rename it, as with "
            f"`git branch -m {PREFIX} {PREFIX}-old`"
        )
