"""The user's repository: finding it, reading its refs, and adding to it durably."""

import os
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Final

import attrs

from ..._util.threads import in_thread
from ..commands import Commands
from .files import sync
from .git import Git, WorktreeError, as_lines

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
    """

    common: str
    git_dir: str
    top: str

    def git(self, commands: Commands) -> Git:
        return Git(commands, Path(self.common), {"GIT_DIR": self.common}, (_SYNCED,))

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
                Path(self.common, name).unlink()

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
            await git.run(*command, stdin=Path(f"{stem}-{name}.pack"))
        arrived = await list_new_objects(git, tips)  # This fails if any object is missing.
        names = (line.partition(b" ")[0].decode() for line in arrived.splitlines())
        objects = Path(self.common, "objects")
        loose = (objects / name[:2] / name[2:] for name in names)
        await in_thread(lambda: sync([objects / "pack", *loose], objects))

    async def set_refs(
        self, commands: Commands, new: Mapping[str, str], old: Mapping[str, str]
    ) -> None:
        """Set all the refs or none, and sync them.

        A ref in `old` must still have that value, and any other ref must not exist yet.
        """
        orders = as_lines(
            f"update {name} {value} {old[name]}" if name in old else f"create {name} {value}"
            for name, value in new.items()
        )
        await self.git(commands).run("update-ref", "--stdin", stdin=orders)
        files = [Path(self.common, name) for name in new]
        await in_thread(partial(sync, files, Path(self.common)))


async def list_new_objects(git: Git, tips: Iterable[str]) -> bytes:
    """List the name and path of each object that `tips` need and no ref of the user's has."""
    return await git.run("rev-list", "--objects", "--stdin", "--not", "--all", stdin=as_lines(tips))


def parse_refs(listing: bytes) -> dict[str, str]:
    lines = (line.split(" ") for line in os.fsdecode(listing).split("\n") if line)
    return {name: value for value, name, *_ in lines}


def is_shared_ref(name: str) -> bool:
    """Whether a ref belongs to the project, and not to one checkout."""
    return not name.startswith(_PRIVATE_REFS)


async def find_repository(commands: Commands, cwd: Path) -> tuple[Repository, str]:
    """Return the repository that has `cwd`, and the path of `cwd` from its top."""
    git = Git(commands, cwd)
    await git.require_recent_version()
    questions = ("--path-format=absolute", "--git-common-dir", "--git-dir", "--show-prefix")
    answers = (await git.line("rev-parse", *questions)).split("\n")
    if len(answers) != 3:
        raise WorktreeError(f"the path of the repository of {cwd} has a line break in it")
    common, git_dir, subfolder = answers
    top = await in_thread(partial(os.path.realpath, Path(cwd, *[".."] * subfolder.count("/"))))
    return Repository(common, git_dir, top), subfolder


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
    commit = await Git(commands, cwd).line(*question, may_find_nothing=True)
    if not commit:
        raise WorktreeError(f"{base!r} is no commit in the repository of {cwd}")
    return commit


def require_free_prefix(repository: Repository, refs: Collection[str]) -> None:
    """Raise `WorktreeError` if a branch of the user's blocks the names of the agents' branches."""
    if f"refs/heads/{PREFIX}" in refs:
        raise WorktreeError(
            f"the branch {PREFIX!r} in {repository.top} keeps git from making the agents' "
            f"branches, which are named {PREFIX}/<name>. Rename it, as with "
            f"`git branch -m {PREFIX} {PREFIX}-old`"
        )
