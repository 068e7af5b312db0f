"""Lists the files of Pi's that no process of a sandboxed task may read or change."""

import os
import shlex
from contextlib import suppress
from pathlib import Path

from ..._values.sandbox import GuardedFiles
from ..._values.start_errors import CannotStartError
from ..._values.task import Task, confinement_of
from ...process.sandbox.guarded_files import session_files
from ...process.sandbox.reach import writable_folders
from ...process.sandbox.resolver import Resolver
from ..settings import LockedError, Settings
from .agent_folder import entries_of, secret_places
from .caches import users_compile_cache
from .loaded_files import listed_code, listed_texts
from .logins import Logins
from .project_folder import project_folders


def guarded_files(task: Task[object], settings: Settings, installed: list[Path]) -> GuardedFiles:
    """Return the files for a task with a sandbox. Raises `CannotStartError` or `OSError`.

    Args:
        installed: The files of Pi's installation.
    """
    confinement = confinement_of(task)
    assert confinement is not None
    writable = writable_folders(confinement)
    own, *opened = writable
    has_worktree = settings.project != settings.real_cwd
    settings.agent_folder.mkdir(0o700, parents=True, exist_ok=True)  # Pi would make it too.
    code = [*installed, *listed_code(settings)]
    if own == settings.agent_folder.resolve():
        raise CannotStartError(
            f"the agent's folder, {own}, has Pi's logins. Use a worktree or a subfolder"
        )
    if not has_worktree and own not in opened:
        for path in (*code, settings.agent_folder / "extensions"):
            if own.is_relative_to(os.path.realpath(path)):
                raise CannotStartError(
                    f"the agent's folder is part of {path}, which Pi runs with no sandbox. Use a "
                    "worktree, or name the folder in the sandbox's `write`"
                )
    protected = [
        *code,
        *listed_texts(settings),
        *filter(os.path.islink, entries_of(settings.agent_folder)),
        *project_folders(settings, opened if has_worktree else writable),
        *session_files(task.context, writable),
        *users_compile_cache(settings),
        *_files_of_key_commands(settings),
    ]
    # Sessions may be kept in a folder that has other uses.
    real = Resolver().resolve
    needed = (str(own), real(str(Path.home())).path, "/tmp", "/var/tmp")
    hidden = map(str, secret_places(settings))
    opened_paths = set(map(str, writable))
    return GuardedFiles(
        hidden=tuple(path for path in hidden if real(path).path not in needed),
        protected=tuple(p for p in map(str, protected) if real(p).path not in opened_paths),
    )


def _files_of_key_commands(settings: Settings) -> list[Path]:
    """Return the files that the `!command` keys name, since those commands run outside."""
    try:
        commands = Logins(settings).commands
    except LockedError:
        raise
    except CannotStartError:  # No Pi starts with a broken file, but a merge's check needs no Pi.
        return []
    words = []
    for command in commands:
        with suppress(ValueError):  # The shell says what is wrong.
            words += shlex.split(command.replace("${HOME}", "~").replace("$HOME", "~"))
    paths = (settings.path(word, Path("/")) for word in words if word.startswith(("/", "~/")))
    return [path for path in paths if os.path.isfile(path)]
