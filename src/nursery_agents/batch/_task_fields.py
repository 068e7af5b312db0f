"""Turning a row's cells into the values of a task's fields. Every function here may block."""

import re
from pathlib import Path
from typing import Any

import attrs

from .._tools.tools import CORE_TOOLS
from .._values.images import check_file
from .._values.model import Model, provider_of
from .._values.task import Task
from ..pi.agent_keys import misspelt
from ._row import Row, as_text


def as_task_field(name: str, value: Any, task: Task[Any], row: Row) -> Any:
    """Turn a cell or a template into the value of the task's field `name`."""
    match name:
        case "key":
            return as_text(value)
        case "harness":
            return as_text(value).strip() or None
        case "thinking":
            return as_text(value).strip().lower()
        case "model" if isinstance(task.model, Model):
            return _renamed(task.model, value)
        case "cwd":
            folder = Path(as_text(value)).expanduser()
            if not folder.is_dir():
                raise ValueError(f"there is no folder {folder}")
            return folder
        case "tools":
            return _checked_tool_names(_as_list(value, r"[\s,;]+"))
        case "images":
            # The look-behind keeps the time linear in a long run of spaces.
            names = _as_list(value, r"(?:(?<!\s)\s*)?[;\n]\s*")
            files = [Path(each).expanduser() for each in names]
            for file in files:
                check_file((task.cwd or Path()) / file)
            return files
        case "verify":
            return value.command(row)
        case "worktree":
            return value.fill(row, task.cwd or Path())
    return value


def _renamed(model: Model, name: str) -> Model:
    """Give a row's model the address, key and settings of the flags."""
    renamed = attrs.evolve(model, name=name)
    if model.api_key is not None and provider_of(renamed) != provider_of(model):
        raise ValueError(f"the key is for the provider that --model spells out, and not for {name}")
    return renamed


def _as_list(value: object, separator: str) -> list[str]:
    """Return the items of a JSON list, or of a text that is split at the pattern `separator`."""
    items = re.split(separator, value) if isinstance(value, str) else value
    if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
        raise TypeError("it must be text, or a list of texts")
    return [item for item in items if item]


def _checked_tool_names(names: list[str]) -> list[str]:
    """Put the names of Pi's core tools in lower case, and refuse a misspelling of such a name.

    Any other name passes, since only an agent knows all its tools.
    """
    names = [name.lower() if name.lower() in (*CORE_TOOLS, "none") else name for name in names]
    for name in names:
        meant = None if name in CORE_TOOLS else misspelt(name.lower(), CORE_TOOLS)
        if meant:
            raise ValueError(f"there is no tool {name!r}; did you mean {meant!r}?")
    return [] if names == ["none"] else names
