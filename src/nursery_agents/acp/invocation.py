"""Prepares an agent's process: its command, its environment and its sandbox. This may block."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import attrs

from .._secrets.model_key import variables_with_key
from .._values.ancestry import Ancestry
from .._values.nesting import variables_for_child
from .._values.sandbox import GuardedFiles
from .._values.task import CHILD_VARIABLE, confinement_of
from .._values.worktree_env import worktree_variables
from ..process.environment import WITHHELD_VARIABLES, environment, require_folder
from ..process.sandbox import Layout, layout_for, sandbox_environment
from ..process.sandbox.guarded_files import guard_files, session_files
from ..process.sandbox.inputs import refuse_links_out_of_sight, refuse_links_to_session
from ..process.sandbox.reach import writable_folders
from .locate import find_harness
from .options import AcpOptions
from .profile import Profile
from .start import Start


@attrs.frozen
class Invocation:
    """A program that is ready to be started, in the sandbox `layout` if there is one."""

    argv: Sequence[str]
    env: dict[str, str] = attrs.field(repr=False)
    layout: Layout | None = attrs.field(repr=False)


def guarded_files(profile: Profile, options: AcpOptions) -> GuardedFiles:
    """Return what no sandbox of the task may read or change. Raises `CannotStartError`."""
    task = profile.task
    assert task.harness is not None
    command = find_harness(task.harness, options.commands).command
    own = agents_files(profile, command, environment(options.env, task.env))
    confinement = confinement_of(task)
    assert confinement is not None
    writable = writable_folders(confinement)
    refuse_links_to_session(confinement, task.context)
    sessions = map(str, session_files(task.context, writable))
    return attrs.evolve(own, protected=(*own.protected, *sessions))


def agents_files(profile: Profile, command: Sequence[str], env: Mapping[str, str]) -> GuardedFiles:
    """Return the agent's logins, settings and program. Raises `CannotStartError`."""
    own = profile.guarded_files(env)
    return attrs.evolve(own, protected=(*own.protected, *_installation(command)))


def prepare(
    child_id: str,
    profile: Profile,
    ancestry: Ancestry,
    options: AcpOptions,
    scratch: str,
    temp_root: str,
) -> Invocation:
    """Return how to start the task's agent. Raises `CannotStartError` or `OSError`."""
    task = profile.task
    assert task.cwd is not None
    assert task.harness is not None
    require_folder(task.cwd)
    command = find_harness(task.harness, options.commands).command
    env = environment(options.env, {"TMPDIR": scratch}, task.env, WITHHELD_VARIABLES)
    confinement = confinement_of(task)
    layout = None
    if confinement is not None:
        layout = layout_for(confinement, scratch, temp_root, options.env)
        if layout.is_whole:
            guard_files(layout, guarded_files(profile, options))
            for path in _installation(command):
                layout.show(path)
            images = [task.cwd / image for image in task.images if isinstance(image, Path)]
            refuse_links_out_of_sight(layout, confinement, images)
    start = Start(env, {*options.env, *task.env}, Path(scratch), layout)
    start.set_variables(variables_for_child(env, None, ancestry.agents))
    start.set_variables({CHILD_VARIABLE: child_id, **worktree_variables(task.env, env)})
    start.set_variables(dict.fromkeys(variables_with_key(task, env)))
    profile.prepare(start)
    files = profile.session_files()
    start.set_variables({} if files is None else files.variables)
    if confinement is None or confinement.sandbox is None:
        return Invocation(command, start.env, layout)
    inside = sandbox_environment(confinement.sandbox, start.env, start.given, scratch)
    return Invocation(command, inside, layout)


def _installation(command: Sequence[str]) -> list[str]:
    """Return the files that a command names. A file of an npm package needs all the packages."""
    found = []
    for word in command:
        if os.path.isabs(word) and os.path.isfile(word):
            before, packages, _ = os.path.realpath(word).partition("/node_modules/")
            found += [word, before + packages]
    return found
