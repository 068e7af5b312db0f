"""How a host is started, and how a task is put to it. All of this may block."""

import json
import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Final

import attrs

from ..._values.ancestry import Ancestry
from ..._values.context import Forked
from ..._values.task import CHILD_VARIABLE, Task
from ..._values.worktree_env import Location, worktree_variables
from ..agent_file import NamedAgent
from ..delegation import descend
from ..expected import Expected
from ..invocation import (
    Invocation,
    briefing,
    open_session,
    require_folder,
    share_caches,
    task_flags,
)
from ..locate import CannotStartError, find_pi
from ..preflight import preflight
from ..search_tools import search_path
from ..settings import Settings
from . import needs

_PROGRAM: Final = Path(__file__).with_name("main.mjs")
_ENTRIES: Final = ("dist/cli.js", "dist/bundle/cli.js")


@attrs.frozen
class Installation:
    """A command that runs Pi, taken apart."""

    node: tuple[str, ...]
    folder: Path
    args: tuple[str, ...]


@attrs.frozen
class Opening:
    """One child, as the host is to open it.

    Attributes:
        variables: Those that only its own shell commands get.
    """

    message: dict[str, Any]
    variables: dict[str, str]
    warnings: list[str]
    expected: Expected


def find_installation(
    command: Sequence[str] | None, env: Mapping[str, str], *, shares_extensions: bool
) -> Installation:
    """Raises `CannotStartError`, also for a wrapper, whose work a host would leave undone."""
    words = find_pi(command).command
    if env.get("PI_CODING_AGENT_DIR", "")[:1] not in "/~":
        raise CannotStartError("PI_CODING_AGENT_DIR is relative, so each folder has its own")
    is_node = os.path.basename(words[0]) in ("node", "nodejs")
    place = next((n for n, w in enumerate(words) if n and w[:1] != "-"), 0) if is_node else 0
    if (folder := package_of(words[place])) is None:
        raise CannotStartError(f"{words[place]} is not Pi's own script in an npm package")
    node = words[:place] or (shutil.which("node", path=env.get("PATH")),)
    if node[0] is None:
        raise CannotStartError("there is no node on PATH")
    if why := needs.of_arguments(words[place + 1 :], shares_extensions=shares_extensions):
        raise CannotStartError(why)
    return Installation((os.path.abspath(node[0]), *words[1:place]), folder, words[place + 1 :])


def package_of(script: str) -> Path | None:
    real = Path(os.path.realpath(script))
    for entry in _ENTRIES:
        if real.match(entry):
            folder = real.parents[entry.count("/")]
            with suppress(FileNotFoundError, ValueError):
                if "piConfig" in json.loads((folder / "package.json").read_bytes()):
                    return folder
    return None


def beat_seconds(hang_timeout: float) -> float:
    """How often a host with nothing to say says so."""
    return min(1.0, hang_timeout / 4)


def prepare_host(
    pi: Installation, env: Mapping[str, str], hang_timeout: float, scratch: str, temp_root: str
) -> Invocation:
    share_caches(scratch, temp_root)
    seconds = (beat_seconds(hang_timeout), hang_timeout)
    argv = [*pi.node, str(_PROGRAM), str(pi.folder), *map(json.dumps, seconds)]
    cwd = scratch
    with suppress(FileNotFoundError):  # Relative paths in the set-up then mean what they mostly do.
        cwd = os.getcwd()
    return Invocation(
        argv, cwd, {**env, **search_path(env), **descend(env, None), "TMPDIR": scratch}
    )


def in_worktree_of(task: Task[object], env: Mapping[str, str]) -> Mapping[str, str]:
    """A host's variables, with the two that name the task's worktree if the task has one."""
    location = Location.of(task.env)
    return env if location is None else {**env, **location.variables}


def prepare_child(
    child_id: str,
    task: Task[object],
    agent: NamedAgent | None,
    ancestry: Ancestry,
    settings: Settings,
    scratch: str,
    *,
    shares_extensions: bool,
    max_line_bytes: int,
) -> Opening:
    """`scratch` is the host's folder. The caller holds the lock of a persistent session."""
    require_folder(settings.cwd)
    filled = agent.fill(task) if agent else task
    if why := needs.of_model(settings, filled) or needs.of_project(settings):
        raise CannotStartError(needs.refusal(why))
    variables = descend(settings.env, agent.name if agent else None, ancestry.agents)
    variables |= {CHILD_VARIABLE: child_id, **worktree_variables(task.env, settings.env)}
    session = open_session(task.context, settings, Path(scratch, f"fork-{child_id}.jsonl"))
    temporary_files = [str(session.file)] if isinstance(task.context, Forked) else []
    try:
        ahead = preflight(task, agent, settings, session.history, is_subagent=bool(ancestry.caller))
    except (CannotStartError, OSError):
        for file in temporary_files:  # The host removes only the files of a child that it opens.
            os.unlink(file)
        raise
    if "--extension" in ahead.flags and not shares_extensions:
        raise CannotStartError(needs.refusal(f"extensions may load from {settings.project}/.pi"))
    user, project, *_ = [*settings.in_force.values(), {}]
    message = {
        "type": "open",
        "cwd": str(settings.real_cwd),  # As a process that was started there sees it.
        "project": str(settings.project),
        "trusted": settings.trusts(settings.project),
        # The host takes no lock, so it gets the very settings that were read whole and checked.
        "settings": {"global": json.dumps(user), "project": json.dumps(project)},
        "args": [*settings.args, *task_flags(task, agent, settings, session), *ahead.flags],
        "sessionFile": session.file and str(session.file),
        "temporaryFiles": temporary_files,
        "basePrompt": agent.body if agent and agent.replaces_prompt and agent.body else None,
        **briefing(filled, max_line_bytes),
        "checks": ahead.checks,
        "sharesExtensions": shares_extensions,
    }
    warnings = [*filter(None, [needs.of_keys(settings)])]
    return Opening(message, variables, warnings, ahead.expected)
