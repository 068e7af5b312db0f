"""The agents that have a profile, by the name of their harness."""

from typing import Final

from .._values.task import Task
from .claude import ClaudeProfile
from .codex import CodexProfile
from .profile import Package, Profile

PROFILES: Final[dict[str, type[Profile]]] = {"claude": ClaudeProfile, "codex": CodexProfile}


def profile_for(task: Task[object]) -> Profile:
    return PROFILES.get(task.harness or "", Profile)(task)


def package_of(harness: str) -> Package | None:
    return PROFILES.get(harness, Profile).package
