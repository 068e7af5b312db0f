"""Whether a child's Pi finds the programs behind `grep` and `find`. All of this may block."""

import os
import shutil
from collections.abc import Mapping

from .locate import search_tools_folder
from .search_programs import SEARCH_PROGRAMS, SearchProgram
from .settings import Settings


def search_path(env: Mapping[str, str]) -> dict[str, str]:
    """The variable to lay over `env`, so that Pi finds our programs after the user's own."""
    folder, path = str(search_tools_folder()), env.get("PATH", os.defpath)
    if not os.path.isdir(folder) or all(_is_on(path, program) for program in SEARCH_PROGRAMS):
        return {}
    return {"PATH": os.pathsep.join([path, folder])}


def missing_programs(settings: Settings, tools: set[str]) -> dict[str, str]:
    """The program that Pi would not find, for each of `tools` that needs one."""
    if not settings.is_offline:  # Pi then downloads a missing program.
        return {}
    return {
        program.tool: program.name
        for program in SEARCH_PROGRAMS
        if program.tool in tools
        and not (settings.agent_folder / "bin" / program.name).exists()
        and not _is_on(settings.env.get("PATH", os.defpath), program)
    }


def _is_on(path: str, program: SearchProgram) -> bool:
    return any(shutil.which(name, path=path) for name in program.names)
