"""The git commands that make, save and remove a worktree."""

import os
import re
from pathlib import Path
from typing import Final, NamedTuple

import attrs

from .._commands import Commands
from .._result import Changes

# Inside a git hook these are set, and would point every command at the user's own checkout.
LOCATING_VARIABLES: Final = (
    *("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX"),
    *("GIT_OBJECT_DIRECTORY", "GIT_NAMESPACE"),
)
_ENV: Final = {**dict.fromkeys(LOCATING_VARIABLES), "LC_ALL": "C", "GIT_TERMINAL_PROMPT": "0"}
# Teardown cannot wait for a hook or a passphrase, and would kill a daemon.
_SETTINGS: Final = ("core.hooksPath=/dev/null", "core.fsmonitor=false", "commit.gpgSign=false")
_STAND_IN: Final = ("-c", "user.name=nursery-agents", "-c", "user.email=nursery-agents@localhost")


class WorktreeError(Exception):
    """Git failed, as the message says."""


class Base(NamedTuple):
    repository: Path  # The `.git` that all its worktrees share.
    subfolder: str
    commit: str


async def git(commands: Commands, cwd: Path, *arguments: str) -> str:
    """Return the last line, since warnings come first."""
    settings = [word for setting in _SETTINGS for word in ("-c", setting)]
    try:
        code, output = await commands.run(["git", *settings, *arguments], cwd, _ENV)
    except OSError as error:
        raise WorktreeError(f"{error} (in {cwd})") from None
    if code:
        raise WorktreeError(f"git, in {cwd}: {output or f'exit code {code}'}")
    return output.rpartition("\n")[2]


async def find_base(commands: Commands, cwd: Path, base: str) -> Base:
    repository = await git(commands, cwd, "rev-parse", "--path-format=absolute", "--git-common-dir")
    subfolder = await git(commands, cwd, "rev-parse", "--show-prefix")
    try:
        name = f"{base}^{{commit}}"
        commit = await git(commands, cwd, "rev-parse", "--verify", "--end-of-options", name)
    except WorktreeError:
        raise WorktreeError(f"{base!r} is no commit in the repository of {cwd}") from None
    return Base(Path(repository), subfolder, commit)


@attrs.frozen(kw_only=True)
class Checkout:
    """One worktree. Its fields are all that a later run needs to save it."""

    repository: str
    folder: str
    branch: str
    base: str
    subject: str

    @property
    def index_lock(self) -> Path:
        return self._own_git / "index.lock"

    @property
    def _own_git(self) -> Path:
        return Path(self.repository, "worktrees", os.path.basename(self.folder))

    async def register(self, commands: Commands) -> None:
        arguments = ("--no-checkout", "-b", self.branch, self.folder, self.base)
        await self._in_repository(commands, "worktree", "add", *arguments)

    async def fill(self, commands: Commands) -> None:
        await self._inside(commands, "reset", "--hard", "--quiet", "--no-recurse-submodules")

    async def save(self, commands: Commands) -> Changes:
        """Commit to our branch alone, wherever the agent has left HEAD."""
        ref = f"refs/heads/{self.branch}"
        await self._inside(commands, "add", "--all")
        tree = await self._inside(commands, "write-tree")
        head = await self._inside(commands, "rev-parse", "--verify", "HEAD")
        # Empty if the agent has renamed the branch.
        tip = await self._inside(commands, "for-each-ref", "--format=%(objectname)", ref) or head
        parents = [head]
        if tip != head and await self._inside(commands, "rev-list", "-1", f"{head}..{tip}"):
            parents = [tip, head]
        commit = head
        if len(parents) > 1 or tree != await self._inside(commands, "rev-parse", "HEAD^{tree}"):
            options = [word for parent in parents for word in ("-p", parent)]
            author = await self._author(commands)
            commit = await self._inside(
                commands, *author, "commit-tree", *options, "-m", self.subject, tree
            )
        await self._inside(commands, "update-ref", ref, commit)
        await self._inside(commands, "symbolic-ref", "HEAD", ref)
        if commit == self.base:
            return Changes(base=self.base)
        span = (self.base, commit, "--")
        stat = await self._inside(commands, "diff-tree", "-r", "-M", "--shortstat", *span)
        counts = {word: int(count) for count, word in re.findall(r"(\d+) (file|ins|del)", stat)}
        return Changes(
            base=self.base,
            branch=self.branch,
            commit=commit,
            files=counts.get("file", 0),
            insertions=counts.get("ins", 0),
            deletions=counts.get("del", 0),
        )

    async def remove(self, commands: Commands, *, force: bool = False) -> None:
        """Unforced, git refuses a folder with anything unsaved, such as a repository of its own."""
        flags = ("--force", "--force") if force else ()
        await self._in_repository(commands, "worktree", "remove", *flags, self.folder)

    async def drop_branch(self, commands: Commands) -> None:
        """Only if it is still at the base."""
        ref = f"refs/heads/{self.branch}"
        await self._in_repository(commands, "update-ref", "-d", ref, self.base)

    async def _author(self, commands: Commands) -> tuple[str, ...]:
        try:
            await self._inside(commands, "var", "GIT_AUTHOR_IDENT")
            await self._inside(commands, "var", "GIT_COMMITTER_IDENT")
        except WorktreeError:
            return _STAND_IN
        return ()

    async def _inside(self, commands: Commands, *arguments: str) -> str:
        # Named outright: if the agent has deleted `.git`, git would look in the folders above.
        places = (f"--git-dir={self._own_git}", f"--work-tree={self.folder}")
        return await git(commands, Path(self.folder), *places, *arguments)

    async def _in_repository(self, commands: Commands, *arguments: str) -> str:
        return await git(
            commands, Path(self.repository), f"--git-dir={self.repository}", *arguments
        )
