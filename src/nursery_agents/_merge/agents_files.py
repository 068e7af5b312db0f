"""Finding the agents' files that the sandbox of a merge's check guards, as a row's sandbox does."""

from collections.abc import Sequence
from contextlib import suppress

import attrs

from .._values.sandbox import GuardedFiles
from .._values.start_errors import CannotStartError
from .._values.task import Task
from ..pi.locate import find_pi
from ..pi.sandbox.guarded import guarded_files
from ..pi.sandbox.loaded_files import installation
from ..pi.settings import Settings
from ..process.environment import environment
from ..runners import ChildRunner


def find_guarded_files(
    task: Task[object], harnesses: Sequence[str], runner: ChildRunner
) -> GuardedFiles:
    """Return the files of Pi and of `harnesses`. Blocks, and may raise `CannotStartError`."""
    found = [_files_of_pi(task, runner), *(_files_of(each, task, runner) for each in harnesses)]
    return GuardedFiles(
        hidden=tuple(path for files in found for path in files.hidden),
        protected=tuple(path for files in found for path in files.protected),
    )


def _files_of(harness: str, task: Task[object], runner: ChildRunner) -> GuardedFiles:
    from ..acp.invocation import agents_files  # Pi alone starts sooner without these.
    from ..acp.locate import find_harness
    from ..acp.profiles import profile_for

    task = attrs.evolve(task, harness=harness)
    command: Sequence[str] = ()
    with suppress(CannotStartError):  # A merge that sends no row back needs no agent.
        command = find_harness(harness, {}).command
    return agents_files(profile_for(task), command, environment(task.env))


def _files_of_pi(task: Task[object], runner: ChildRunner) -> GuardedFiles:
    assert task.cwd is not None
    command: Sequence[str] = ()
    with suppress(CannotStartError):  # A merge that sends no row back needs no Pi.
        command = find_pi().command
    arguments = runner.describe_defaults(task).get("arguments") or ()
    settings = Settings(arguments, environment(task.env), task.cwd)
    return guarded_files(task, settings, installation(command, settings))
