"""Why a task cannot share a host. Each function returns the reason, or None."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Final

from ..._task import Task
from ..settings import Settings

_SWITCHES: Final = frozenset(
    {"--approve", "-a", "--no-approve", "-na", "--no-extensions", "-ne", "--no-mcp", "--no-themes"}
    | {"--no-skills", "-ns", "--no-prompt-templates", "-np", "--no-context-files", "-nc"}
)
_EXTENSION_OPTIONS: Final = frozenset({"--extension", "-e"})
_OPTIONS: Final = _EXTENSION_OPTIONS | {"--model", "--provider", "--thinking", "--skill"}
# They start agents from the process's own variables, and outside the child's keeper.
_DELEGATION_TOOLS: Final = frozenset({"subagent", "subagents", "delegate", "agent", "task"})
_KEY_COMMAND: Final = re.compile(rb'"\s*:\s*"!')


def of_task(task: Task[object]) -> str | None:
    """`task` has been filled in by its agent."""
    if task.isolated:
        return "the task is isolated"
    if task.env:
        return "the task has its own environment"
    for name in task.tools or ():
        if name.lower() in _DELEGATION_TOOLS:
            return f"the task can delegate, with the tool {name!r}"
    return None


def of_arguments(args: Sequence[str], *, shares_extensions: bool) -> str | None:
    words = iter(args)
    for word in words:
        if word in _EXTENSION_OPTIONS and not shares_extensions:
            return f"{word} loads an extension, and share_extensions is not set"
        if word in _OPTIONS:
            next(words, None)
        elif word not in _SWITCHES:
            # No more of it: what follows may be a key.
            return f"a shared host does not take Pi's argument {word.partition('=')[0]}"
    return None


def of_extensions(settings: Settings) -> str | None:
    """A guess, which errs towards a process: the host asks Pi itself. This may block."""
    if not {"--no-extensions", "-ne"}.isdisjoint(settings.args):
        return None
    folders = [settings.agent_folder]
    if (settings.cwd / ".pi").exists() and settings.trusts(settings.cwd.resolve()):
        folders.append(settings.cwd / ".pi")
    for folder in folders:
        if _has_entries(folder / "extensions"):
            return f"extensions would load from {folder / 'extensions'}"
        if (folder / "mcp.json").exists() and "--no-mcp" not in settings.args:
            return f"MCP servers would load from {folder / 'mcp.json'}"
        listed = settings.read(folder)
        for key in ("extensions", "packages"):
            if listed.get(key):
                return f"extensions may load from {key!r} in {folder / 'settings.json'}"
    return None


def of_model(settings: Settings, model: str | None) -> str | None:
    """This may block."""
    if any("llama.cpp" in name for name in (model or "", *settings.args)):
        return "only Pi's command line has the llama.cpp provider"
    return of_keys(settings)


def of_keys(settings: Settings) -> str | None:
    """This may block."""
    models = settings.agent_folder / "models.json"
    with suppress(OSError):
        if _KEY_COMMAND.search(models.read_bytes()):
            return f'a "!command" in {models} blocks its whole process on every request'
    return None


def _has_entries(folder: Path) -> bool:
    try:
        return any(not name.startswith(".") for name in os.listdir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return False
