"""Finds the reasons why a task needs a Pi process of its own, and cannot share a host.

Each function whose name begins with `of_` looks at one thing, and returns a reason or None.
"""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Final

from ..._values.context import Independent
from ..._values.model import full_name
from ..._values.task import Task
from ..._values.worktree_env import WORKTREE_VARIABLES
from ..loader import LOADER_NAME
from ..settings import Settings

_SWITCHES: Final = frozenset(
    {"--approve", "-a", "--no-approve", "-na", "--no-extensions", "-ne", "--no-mcp", "--no-themes"}
    | {"--no-skills", "-ns", "--no-prompt-templates", "-np", "--no-context-files", "-nc"}
)
_EXTENSION_OPTIONS: Final = frozenset({"--extension", "-e"})
_OPTIONS: Final = _EXTENSION_OPTIONS | {"--model", "--provider", "--thinking", "--skill"}
# Tools with these names start agents with the host's variables, and outside the child's keeper.
_DELEGATION_TOOLS: Final = frozenset({"subagent", "subagents", "delegate", "agent", "task"})
_KEY_COMMAND: Final = re.compile(rb'"\s*:\s*"!')
_KEY_COMMAND_HARMS: Final = {
    "models.json": "blocks its whole process on every request",
    "auth.json": "is run only once in a process, so its key may go stale",
}


def refusal(reason: str) -> str:
    """Turn a reason into the error message of a runner that has only shared hosts."""
    return (
        f"{reason}, so it cannot share a host. Use AutoRunner (--runtime auto) or SubprocessRunner"
    )


def of_task(task: Task[object]) -> str | None:
    """Look at the task's own fields. Its named agent must have filled the task in already."""
    if task.isolated:
        return "the task is isolated"
    if task.sandbox:
        return "the task has a sandbox"
    # A worktree's variables are no obstacle, because only the child's shell commands need them.
    if task.env.keys() - WORKTREE_VARIABLES:
        return "the task has its own environment"
    if task.mcp:  # A host's servers would be outside the child's keeper.
        return "the task has MCP servers of its own"
    for name in task.tools or ():
        if name.lower() in _DELEGATION_TOOLS:
            return f"the task can delegate, with the tool {name!r}"
    return None


def of_arguments(args: Sequence[str], *, shares_extensions: bool) -> str | None:
    """Look for an argument of Pi's that a host does not take."""
    words = iter(args)
    for word in words:
        if word in _EXTENSION_OPTIONS and not shares_extensions:
            return f"{word} loads an extension, and share_extensions is not set"
        if word in _OPTIONS:
            next(words, None)
        elif word not in _SWITCHES:
            # The argument's value is left out of the message, because the value may be an API key.
            return f"a shared host does not take Pi's argument {word.partition('=')[0]}"
    return None


def of_extensions(settings: Settings) -> str | None:
    """Look for extensions and MCP servers that Pi may load. This may block.

    The answer is a guess, which prefers a process when in doubt. A host asks Pi itself.
    """
    if settings.has_switch("--no-extensions", "-ne"):
        return None
    folders = [settings.agent_folder]
    if settings.uses_project_files:
        folders.append(settings.project / ".pi")
    for folder in folders:
        if _has_extensions(folder / "extensions"):
            return f"extensions would load from {folder / 'extensions'}"
        if (folder / "mcp.json").exists() and "--no-mcp" not in settings.args:
            return f"MCP servers would load from {folder / 'mcp.json'}"
        listed = settings.read(folder)
        for key in ("extensions", "packages"):
            if listed.get(key):
                return f"extensions may load from {key!r} in {folder / 'settings.json'}"
    return None


def of_model(settings: Settings, task: Task[object]) -> str | None:
    """Look for a model that may be from llama.cpp. This may block.

    A host lacks that provider, so Pi would fall back to another provider and send it the history.
    """
    logins = settings.require(settings.agent_folder / "auth.json")
    if settings.env.get("LLAMA_BASE_URL") or "llama.cpp" in logins:
        name = full_name(task.model)
        if not name and isinstance(task.context, Independent):  # A session remembers its model.
            name = settings.default_model()
        provider, _, model = (name or "").partition("/")
        if not model or provider.lower() == "llama.cpp" or "--provider" in settings.args:
            return "its model may be from llama.cpp, which only Pi's command line has"
    return None


def of_project(settings: Settings) -> str | None:
    """Look for a project's setting that would affect all of a host's children. This may block."""
    if not settings.uses_project_files:
        return None
    folder = settings.cwd / ".pi"
    if "httpIdleTimeoutMs" in settings.read(folder):
        return f"httpIdleTimeoutMs in {folder / 'settings.json'} would apply to a whole process"
    return None


def of_keys(settings: Settings) -> str | None:
    """Look for an API key that comes from a command, which a host runs badly. This may block."""
    for name, harm in _KEY_COMMAND_HARMS.items():
        file = settings.agent_folder / name
        if _KEY_COMMAND.search(_read(file)):
            return f'a "!command" in {file} {harm}'
    return None


def _read(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return b""


def _has_extensions(folder: Path) -> bool:
    try:
        names = os.listdir(folder)
        return any(not name.startswith(".") and name != LOADER_NAME for name in names)
    except (FileNotFoundError, NotADirectoryError):
        return False
