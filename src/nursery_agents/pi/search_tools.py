"""The programs behind Pi's tools `grep` and `find`. All of this may block."""

import os
import shutil
from collections.abc import Mapping
from typing import Final

from .locate import search_tools_folder
from .settings import Settings

# The first name is the only one that Pi looks for in its own `bin` folder.
_PROGRAMS: Final = {"grep": ("rg",), "find": ("fd", "fdfind")}


def search_path(env: Mapping[str, str]) -> dict[str, str]:
    """The variable to lay over `env`, so that Pi finds our programs after the user's own."""
    folder, path = str(search_tools_folder()), env.get("PATH", os.defpath)
    if not os.path.isdir(folder) or all(_is_on(path, tool) for tool in _PROGRAMS):
        return {}
    return {"PATH": os.pathsep.join([path, folder])}


def missing_programs(settings: Settings, tools: set[str]) -> dict[str, str]:
    """The program that Pi would not find, for each of `tools` that needs one."""
    if not settings.is_offline:  # Pi then downloads a missing program.
        return {}
    return {
        tool: names[0]
        for tool, names in _PROGRAMS.items()
        if tool in tools
        and not (settings.agent_folder / "bin" / names[0]).exists()
        and not _is_on(settings.env.get("PATH", os.defpath), tool)
    }


def _is_on(path: str, tool: str) -> bool:
    return any(shutil.which(name, path=path) for name in _PROGRAMS[tool])
