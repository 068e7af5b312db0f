"""The environment variables of the processes that work in a worktree.

Two variables in an attempt's `env` say that the attempt has a worktree. Those two reach subagents,
shared hosts and other machines with the rest of the task, and everything here is derived from them.
"""

import hashlib
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Final, NamedTuple, Self

WORKTREE_VARIABLE: Final = "NURSERY_AGENTS_WORKTREE"
CHECKOUT_VARIABLE: Final = "NURSERY_AGENTS_CHECKOUT"
WORKTREE_VARIABLES: Final = frozenset({WORKTREE_VARIABLE, CHECKOUT_VARIABLE})


def private_folder(worktree: str | Path) -> Path:
    """Return the folder beside a worktree in which this library keeps its own files."""
    return Path(f"{worktree}.private")


def python_hook_folder(worktree: str | Path) -> Path:
    """Return the folder of the start-up hook that makes Python import from the worktree."""
    return private_folder(worktree) / "python"


def git_config_folder(worktree: str | Path) -> Path:
    """Return the folder of the file that `git config --global` changes in a worktree."""
    return private_folder(worktree) / "git-config"


def git_setting(name: str, value: str | Path) -> str:
    """Return the lines of a git config file that set `name`, which is like `section.key`."""
    section, key = name.split(".")
    escaped = str(value).replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'[{section}]\n\t{key} = "{escaped}"\n'


def git_exclusions(paths: Iterable[str]) -> bytes:
    """Return the lines to append to `info/exclude`, so that git ignores exactly these paths."""
    escaped = (re.sub(r"[\\*?\[ ]", r"\\\g<0>", path).replace("\n", "?") for path in paths)
    return os.fsencode("".join(f"\n/{path}\n" for path in escaped))


class Location(NamedTuple):
    """The top folders of a worktree, and of the user's checkout for which it stands."""

    worktree: str
    checkout: str

    @classmethod
    def of(cls, env: Mapping[str, str | None]) -> Self | None:
        """Return the location that a task's `env` names, or None.

        Do not pass this process's environment, which may name the worktree of an agent above it.
        """
        worktree = env.get(WORKTREE_VARIABLE)
        checkout = env.get(CHECKOUT_VARIABLE)
        return cls(worktree, checkout) if worktree and checkout else None

    @property
    def variables(self) -> dict[str, str]:
        return {WORKTREE_VARIABLE: self.worktree, CHECKOUT_VARIABLE: self.checkout}

    @property
    def system_prompt_addition(self) -> str:
        """The sentence about the worktree that is added to the agent's system prompt."""
        return (
            f"You work in {self.worktree}, a git worktree of your own that stands for the user's "
            f"checkout at {self.checkout}, so read, change and test the project's files there "
            "and leave the checkout alone."
        )


def worktree_variables(
    task_env: Mapping[str, str | None], whole_env: Mapping[str, str]
) -> dict[str, str]:
    """Return the variables to lay over `whole_env`, so that Python and git stay in the worktree.

    This call may block. Raises `OSError`.
    """
    location = Location.of(task_env)
    if location is None:
        return {}

    def prepend(name: str, folder: Path) -> str:
        return os.pathsep.join(filter(None, [str(folder), whole_env.get(name)]))

    return {
        **location.variables,
        "PYTHONPATH": prepend("PYTHONPATH", python_hook_folder(location.worktree)),
        # If the agent deletes `.git`, git must not find a repository in the user's home folder.
        "GIT_CEILING_DIRECTORIES": prepend(
            "GIT_CEILING_DIRECTORIES", Path(location.worktree).parent
        ),
        "GIT_CONFIG_GLOBAL": str(_global_git_config(location.worktree, whole_env)),
    }


def _global_git_config(worktree: str, env: Mapping[str, str]) -> Path:
    """Return a file that includes the user's global config, for `git config --global` to change."""
    home = env.get("HOME")
    if "GIT_CONFIG_GLOBAL" in env:
        originals = [env["GIT_CONFIG_GLOBAL"] or os.devnull]
    elif home:
        config_home = env.get("XDG_CONFIG_HOME") or f"{home}/.config"
        originals = [f"{config_home}/git/config", f"{home}/.gitconfig"]
    else:
        originals = []
    text = os.fsencode("".join(git_setting("include.path", file) for file in originals))
    file = git_config_folder(worktree) / hashlib.sha256(text).hexdigest()[:8]
    if not file.exists():
        draft = file.with_name(os.urandom(8).hex())  # Subagents may start at the same moment.
        draft.write_bytes(text)
        draft.replace(file)
    return file
