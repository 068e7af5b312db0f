"""Finds the files of a task's skills, for Pi's flags and for `checks.mjs`. This may block."""

import filecmp
import os
from pathlib import Path
from typing import Any

from .._values.skills import main_file
from .._values.start_errors import CannotStartError
from .._values.task import Task, is_inherited
from .settings import Settings


def skill_flags(task: Task[object], settings: Settings) -> list[str]:
    """Return the flags that load the task's skills. Raises `CannotStartError`."""
    return [word for skill in task.skills for word in ("--skill", str(_find(skill, settings)))]


def skill_checks(task: Task[object], settings: Settings) -> list[dict[str, Any]]:
    """Say for each skill from which files Pi may have loaded it. Raises `CannotStartError`."""
    # A command brings a skill's text with it, and a subagent need not use its parent's skills.
    must_be_listed = not task.allow_commands and not is_inherited(task, "skills")
    checks = []
    for skill in task.skills:
        file = _find(skill, settings)
        files = [file]
        # In a worktree, Pi prefers a copy that it has found among the project's own skills.
        if file.is_relative_to(settings.project):
            copy = settings.real_cwd / file.relative_to(settings.project)
            if copy.is_file() and filecmp.cmp(file, copy, shallow=False):
                files.append(copy)
        checks.append({"files": [*map(os.path.realpath, files)], "mustBeListed": must_be_listed})
    return checks


def _find(skill: str, settings: Settings) -> Path:
    """Return a skill's Markdown file. With a worktree, the file is in the user's checkout."""
    path = settings.project / skill
    file = main_file(path)
    if not path.exists():
        raise CannotStartError(f"the skill {path} does not exist")
    if not file.is_file() or file.suffix != ".md":
        raise CannotStartError(
            f"{path} is not a skill, which is a folder with a SKILL.md, or a Markdown file"
        )
    return Path(os.path.realpath(file.parent), file.name)
