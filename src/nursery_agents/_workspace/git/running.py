"""Running git, and reading what it prints."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Final, Self

import attrs

from ..._values.sandbox import Confinement
from ...process.commands import Consume
from ..commands import Commands

# A git hook has these variables set, which would point every command at the user's own checkout.
LOCATING_VARIABLES: Final = (
    *("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX"),
    *("GIT_OBJECT_DIRECTORY", "GIT_NAMESPACE"),
)
_ENV: Final = {
    **dict.fromkeys(LOCATING_VARIABLES),
    "LC_ALL": "C",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_OPTIONAL_LOCKS": "0",  # `git status` would otherwise rewrite the user's index.
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_REF_PARANOIA": "0",  # A ref that a sibling is deleting looks broken, and must be skipped.
}
# In a sandbox, git still needs these variables to find the user's config and identity.
_OF_USER: Final = (
    *("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM", "XDG_CONFIG_HOME"),
    *("GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL", "EMAIL"),
    "GIT_LFS_SKIP_SMUDGE",
)
_SETTINGS: Final = (
    # Teardown cannot wait for a hook or a passphrase, and would kill a daemon.
    *("core.hooksPath=/dev/null", "core.fsmonitor=", "commit.gpgSign=false"),
    *("i18n.commitEncoding=UTF-8", "i18n.logOutputEncoding=UTF-8"),
    # Siblings and other programs write refs too.
    *("core.packedRefsTimeout=30000", "core.filesRefLockTimeout=30000"),
)
# Older versions ignore GIT_CONFIG_GLOBAL, so an agent's `git config --global` would reach the user.
_OLDEST_VERSION: Final = (2, 32)
_FALLBACK_IDENTITY: Final = (
    *("-c", "user.name=nursery-agents"),
    *("-c", "user.email=nursery-agents@localhost"),
)


class WorktreeError(Exception):
    """A worktree could not be made, read or saved, as the message says."""


@attrs.frozen
class Git:
    """Runs git in one folder. Every method raises `WorktreeError`, and none returns stderr.

    Attributes:
        settings: Each setting is `name=value`, and overrides the config files.
        confinement: The sandbox in which git runs, if any.
    """

    commands: Commands
    cwd: Path
    env: Mapping[str, str] = attrs.field(factory=dict)
    settings: tuple[str, ...] = ()
    confinement: Confinement | None = None

    def with_variables(self, **variables: str) -> Self:
        return attrs.evolve(self, env={**self.env, **variables})

    def with_settings(self, *settings: str) -> Self:
        return attrs.evolve(self, settings=(*self.settings, *settings))

    async def run(
        self,
        *arguments: str,
        stdin: bytes | Path = b"",
        may_find_nothing: bool = False,
        consume: Consume | None = None,
    ) -> bytes:
        """Run git, and return its stdout.

        With `may_find_nothing`, exit code 1 is no failure, but means that the command has no
        answer.
        """
        options = [word for setting in (*_SETTINGS, *self.settings) for word in ("-c", setting)]
        argv = ["git", *options, *arguments]
        env = {**{name: os.environ.get(name) for name in _OF_USER}, **_ENV, **self.env}
        try:
            code, stdout, stderr = await self.commands.within(self.confinement).capture(
                argv, self.cwd, env, stdin, consume
            )
        except OSError as error:
            raise WorktreeError(f"{error} (in {self.cwd})") from None
        if code and not (code == 1 and may_find_nothing):
            raise WorktreeError(f"git, in {self.cwd}: {stderr} (exit code {code})")
        return stdout

    async def line(self, *arguments: str, may_find_nothing: bool = False) -> str:
        """Run a command that prints one line, and return the line."""
        stdout = await self.run(*arguments, may_find_nothing=may_find_nothing)
        return os.fsdecode(stdout).removesuffix("\n")

    async def records(self, *arguments: str, may_find_nothing: bool = False) -> list[str]:
        """Run a command that ends each record with NUL, and return the records."""
        stdout = await self.run(*arguments, may_find_nothing=may_find_nothing)
        return os.fsdecode(stdout).split("\0")[:-1]

    async def commit(self, tree: str, parents: Iterable[str], message: bytes) -> str:
        """Return a new commit, which has the user's identity if git knows it."""
        command = ("commit-tree", *(word for parent in parents for word in ("-p", parent)), tree)
        try:
            name = await self.run(*command, stdin=message)
        except WorktreeError:
            name = await self.run(*_FALLBACK_IDENTITY, *command, stdin=message)
        return name.decode().strip()

    async def require_recent_version(
        self, oldest: tuple[int, int] = _OLDEST_VERSION, needed_by: str = "a worktree"
    ) -> None:
        version = await self.line("version")
        if tuple(map(int, re.findall(r"\d+", version))) < oldest:
            number = ".".join(map(str, oldest))
            raise WorktreeError(f"{needed_by} needs git {number} or newer, and PATH has {version}")


def as_records(records: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{record}\0" for record in records))


def as_lines(lines: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{line}\n" for line in lines))
