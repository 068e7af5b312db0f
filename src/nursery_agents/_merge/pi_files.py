"""Finding the files of Pi's that the sandbox of a merge's check guards, as a row's sandbox does."""

from collections.abc import Sequence
from contextlib import suppress

from .._values.sandbox import GuardedFiles
from .._values.start_errors import CannotStartError
from .._values.task import Task
from ..pi.locate import find_pi
from ..pi.sandbox.guarded import guarded_files
from ..pi.sandbox.loaded_files import installation
from ..pi.settings import Settings
from ..process.environment import environment
from ..runners import ChildRunner


def find_guarded_files(task: Task[object], runner: ChildRunner) -> GuardedFiles:
    """Return the files for a check with a sandbox. Blocks, and may raise `CannotStartError`."""
    assert task.cwd is not None
    command: Sequence[str] = ()
    with suppress(CannotStartError):  # A merge that sends no row back needs no Pi.
        command = find_pi().command
    arguments = runner.describe_defaults(task).get("arguments") or ()
    settings = Settings(arguments, environment(task.env), task.cwd)
    return guarded_files(task, settings, installation(command, settings))
