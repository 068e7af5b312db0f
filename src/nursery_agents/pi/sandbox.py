"""Adds what Pi itself needs to a sandbox. The functions here may block."""

from collections.abc import Collection, Sequence
from pathlib import Path

from .._values.task import Task
from ..process.sandbox import Layout, sandbox_environment
from .locate import cache_folder
from .sessions import Session
from .settings import Settings


def fit_into_sandbox(
    layout: Layout,
    task: Task[object],
    settings: Settings,
    session: Session,
    command: Sequence[str],
    given: Collection[str],
    scratch: str,
    temp_root: str,
) -> dict[str, str]:
    """Add Pi's files to `layout`, and return Pi's environment. Raises `CannotStartError`."""
    if not task.sandbox:
        layout.allow_writes(settings.agent_folder)  # The user's checkout may contain this folder.
        return dict(settings.env)
    if session.file is not None:
        layout.allow_writes(session.file)
    for path in (cache_folder(), *filter(Path.is_absolute, map(Path, command))):
        layout.show(path)
    layout.show(Path(temp_root, "node-compile-cache"))
    layout.make_private(settings.agent_folder)
    for path in settings.agent_folder.glob("*"):
        if path.name != "sessions" and path.suffix != ".lock":
            layout.show(path)
    kept = {*given, "PI_CODING_AGENT_DIR", "NODE_COMPILE_CACHE"}
    return sandbox_environment(task.sandbox, settings.env, kept, scratch)
