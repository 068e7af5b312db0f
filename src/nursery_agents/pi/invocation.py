"""A task as Pi's arguments, environment and temporary files. All of this may block."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Final, NamedTuple

import attrs

from .._context import Context, Forked, Independent
from .._lifecycle import StopReason
from .._task import CHILD_VARIABLE, Task
from . import sessions
from .agent_file import NamedAgent
from .delegation import descend
from .explain import CORE_TOOLS
from .locate import CannotStartError, find_pi
from .settings import Settings, environment

_EXTENSION: Final = Path(__file__).with_name("extension.mjs")
# Pi keeps these in TMPDIR, and boots markedly slower without them.
_CACHES: Final = ("node-compile-cache", "jiti")
_SESSION_FLAGS: Final = frozenset({"--no-session", "--session", "--session-id", "--fork"})


@attrs.frozen(kw_only=True)
class PiOptions:
    """What a runner sets for all of its children."""

    command: tuple[str, ...] | None
    args: tuple[str, ...]
    env: Mapping[str, str | None] = attrs.field(repr=False)
    max_line_bytes: int
    allow_stray_lines: bool


@attrs.frozen
class Invocation:
    argv: list[str]
    cwd: str
    env: dict[str, str] = attrs.field(repr=False)
    warning: str | None


def _share_caches(scratch: str, root: str) -> None:
    for name in _CACHES:
        shared = Path(root, name)
        with suppress(OSError):
            shared.mkdir(exist_ok=True)
            if shared.stat().st_uid == os.getuid():  # Code is loaded from it.
                Path(scratch, name).symlink_to(shared)


def prepare(
    child_id: str,
    task: Task[object],
    agent: NamedAgent | None,
    options: PiOptions,
    scratch: str,
    temp_root: str,
) -> Invocation:
    """`scratch` becomes the child's TMPDIR, since Pi leaves the logs of long commands in its own.

    Its caches stay in `temp_root`, where a plain Pi would have them. The caller holds the lock
    of a persistent session.
    """
    cwd = task.cwd
    assert cwd is not None
    if not cwd.is_dir():
        raise CannotStartError(f"no such working folder: {cwd}")
    _share_caches(scratch, temp_root)
    env = environment({"PI_OFFLINE": "1"}, options.env, {"TMPDIR": scratch}, task.env)
    env |= {**descend(env, agent.name if agent else None), CHILD_VARIABLE: child_id}

    command = find_pi(options.command).command
    settings = Settings([*command, *options.args], env, cwd)
    session = _open_session(task.context, settings, scratch)
    argv = [*command, "--mode", "rpc", *session.flags, *options.args]
    if agent is not None:
        argv += _agent_flags(agent, task, scratch)
        task = agent.fill(task)
    # A session remembers its own model.
    if model := task.model or (None if session.has_history else settings.default_model()):
        argv += ["--model", model]
    if task.thinking:
        argv += ["--thinking", task.thinking]

    other_tools = [name for name in task.tools or () if name not in CORE_TOOLS]
    if task.tools is not None:
        # Unless some entry has this prefix, Pi leaves all MCP tools within other tools' reach.
        allowed = [*task.tools, "mcp__"] if other_tools else task.tools
        argv += ["--tools", ",".join(allowed)] if allowed else ["--no-tools"]

    if other_tools or task.system_prompt:
        # MCP servers connect in the background, so their tools cannot be checked in time.
        checked = [name for name in other_tools if not name.startswith("mcp__")]
        brief = Path(scratch, "task.json")
        brief.write_text(json.dumps({"tools": checked, "systemPrompt": task.system_prompt}))
        argv += ["--extension", str(_EXTENSION), "--nursery-agents-task", str(brief)]
    return Invocation(argv, str(cwd), env, session.warning)


class _Session(NamedTuple):
    flags: list[str]
    has_history: bool
    warning: str | None = None


def _open_session(context: Context, settings: Settings, scratch: str) -> _Session:
    if isinstance(context, Independent):
        return _Session(["--no-session"], False)
    if rivals := _SESSION_FLAGS.intersection(settings.args):
        raise CannotStartError(
            f"the runner's {min(rivals)} would override the task's context",
            StopReason.SESSION_ERROR,
        )
    if isinstance(context, Forked):
        fork = Path(scratch, "fork.jsonl")
        warning = sessions.write_fork(context.session_file, fork, settings.cwd)
        return _Session(["--session", str(fork)], True, warning)
    has_history = sessions.make_ready(context, settings.cwd)
    return _Session(["--session", str(context.session_file)], has_history)


def _agent_flags(agent: NamedAgent, task: Task[object], scratch: str) -> list[str]:
    """For what a task has no field for."""
    flags = []
    if agent.excluded_tools and task.tools is None:
        flags += ["--exclude-tools", ",".join(agent.excluded_tools)]
    if agent.replaces_prompt and agent.body:
        prompt = Path(scratch, "system-prompt.md")
        prompt.write_text(agent.body, "utf-8")
        flags += ["--system-prompt", str(prompt)]
    return flags
