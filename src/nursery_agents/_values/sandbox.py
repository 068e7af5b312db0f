"""A task's sandbox, and all that a runner must know to confine one attempt."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Literal, TypeAlias

import attrs

from .._util.public import public_in
from .worktree_env import Location


def _checked_paths(paths: Iterable[str | os.PathLike[str]]) -> tuple[str, ...]:
    if isinstance(paths, str | bytes | os.PathLike):
        raise TypeError("write and hide must each be a list of paths, also for one path")
    texts = [os.fspath(path) if isinstance(path, os.PathLike) else path for path in paths]
    for text in texts:
        if not isinstance(text, str):
            raise TypeError(f"write and hide take paths, not {type(text).__name__}")
        if not text.strip() or "\0" in text:
            raise ValueError(f"{text!r} is not a path")
    return tuple(dict.fromkeys(texts))


def _checked_names(names: Iterable[str]) -> tuple[str, ...]:
    if isinstance(names, str | bytes | dict):
        raise TypeError("forward_env must be a list of names, also for one name")
    unique = tuple(dict.fromkeys(names))
    for name in unique:
        # The message leaves the name out, since a mistaken `NAME=value` has a secret in it.
        if not isinstance(name, str) or not name or not set("=\0,;*? ").isdisjoint(name):
            raise ValueError("forward_env takes each variable's exact name, and no value")
    return unique


@public_in("nursery_agents")
@attrs.frozen(kw_only=True)
class Sandbox:
    """A bubblewrap sandbox around an agent, its `setup` and its `verify` command, on Linux.

    The agent can write only to its folder and a private temporary folder, and cannot see the usual
    credentials. It can read its own model's key, and has the machine's network. A task whose
    sandbox cannot be had ends with `spawn_error`, before any model call.

    Attributes:
        write: More files and folders that the agent may change. Each must exist.
        hide: More files and folders that the agent cannot see, if they exist. In both lists, `~`
            is the home folder, and a relative path starts at the task's `cwd`.
        forward_env: The names of more variables that the agent inherits. Otherwise it has only a
            short list of harmless variables, the `env` of its task and runner, and what its model
            needs.
    """

    write: tuple[str, ...] = attrs.field(default=(), converter=_checked_paths)
    hide: tuple[str, ...] = attrs.field(default=(), converter=_checked_paths)
    forward_env: tuple[str, ...] = attrs.field(default=(), converter=_checked_names)


# None protects only the user's checkout from a task with a worktree, and False protects nothing.
SandboxChoice: TypeAlias = Sandbox | Literal[False] | None


def require_sandbox_choice(value: object) -> None:
    if not (value is None or value is False or isinstance(value, Sandbox)):
        raise TypeError(f"sandbox must be Sandbox(), False or None, not {value!r}")


def describe_sandbox(sandbox: SandboxChoice) -> str | None:
    """Return a line on a task's sandbox, or None for the default."""
    if sandbox is None:
        return None
    if sandbox is False:
        return "off"
    parts = [f"writes only to {', '.join(['its folder', *sandbox.write])}"]
    if sandbox.hide:
        parts.append(f"cannot see {', '.join(sandbox.hide)}")
    if sandbox.forward_env:
        parts.append(f"gets {', '.join(sandbox.forward_env)}")
    return f"the agent {'; '.join(parts)}"


def anchored_at(sandbox: Sandbox, folder: Path) -> Sandbox:
    """Return the sandbox with its relative paths joined to `folder`.

    A `~` stays, because the agent may run on a machine with another home folder.
    """

    def anchor(paths: tuple[str, ...]) -> list[str]:
        return [path if path.startswith("~") else str(folder / path) for path in paths]

    return attrs.evolve(sandbox, write=anchor(sandbox.write), hide=anchor(sandbox.hide))


@attrs.frozen(kw_only=True)
class GuardedFiles:
    """The files of an agent's program that only its runner can name.

    Attributes:
        hidden: The program's logins and sessions.
        protected: What the program runs or obeys when it is started with no sandbox.
    """

    hidden: tuple[str, ...] = ()
    protected: tuple[str, ...] = ()


@attrs.frozen(kw_only=True)
class Confinement:
    """The limits on all processes of one attempt, as plain data that can go to another machine.

    Attributes:
        sandbox: The task's sandbox, with no relative path. With None, only `repositories` are
            protected, and only where bubblewrap works.
        cwd: The folder in which the agent starts.
        env: The task's `env`, which may move the home folder or name a credential on purpose.
        location: The worktree in which the agent works, which may be an ancestor's.
        has_own_worktree: The worktree was made for this attempt.
        repositories: The user's checkouts and git folders, from which the worktrees of the task
            and of its ancestors were made.
        private: The supervisor's own files and folders, such as its store and other worktrees.
        parent: For a subagent, the limits on its parent.
    """

    sandbox: Sandbox | None
    cwd: str
    env: Mapping[str, str | None] = attrs.field(factory=dict, repr=False, hash=False)
    location: Location | None = None
    has_own_worktree: bool = False
    repositories: tuple[str, ...] = ()
    private: tuple[str, ...] = ()
    parent: "Confinement | None" = None

    def with_ancestors(self) -> "list[Confinement]":
        """Return these limits, then the parent's, and so on."""
        return [self] if self.parent is None else [self, *self.parent.with_ancestors()]

    def narrow(self, asked: SandboxChoice) -> SandboxChoice:
        """Return the sandbox of a subagent. Raises `ValueError` if it asks for a wider one.

        The paths to which the subagent may write are checked where its sandbox is made.
        """
        if self.sandbox is None:
            return asked
        if asked is None:
            return self.sandbox
        if asked is False:
            raise ValueError("a subagent cannot leave its parent's sandbox")
        withheld = [name for name in asked.forward_env if name not in self.sandbox.forward_env]
        if withheld:
            raise ValueError(
                f"a subagent can only narrow its parent's sandbox, whose forward_env lacks "
                f"{', '.join(withheld)}"
            )
        return attrs.evolve(asked, hide=[*self.sandbox.hide, *asked.hide])
