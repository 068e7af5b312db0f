"""A task as Pi's arguments, environment and temporary files. All of this may block."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Final, NamedTuple

import attrs

from .._tools.answers import ANSWER_TOOL, answer_format
from .._tools.subagent_tool import offered_tools
from .._tools.tools import CORE_TOOLS, SUBAGENT_TOOL
from .._values.ancestry import Ancestry
from .._values.context import Context, Forked, Independent
from .._values.lifecycle import StopReason
from .._values.task import CHILD_VARIABLE, Task
from .._values.worktree_env import Location, worktree_variables
from . import sessions
from .agent_file import NamedAgent
from .delegation import descend, excluded_tools
from .expected import Expected
from .locate import CannotStartError, find_pi
from .preflight import preflight
from .search_tools import search_path
from .settings import Settings, environment

_EXTENSION: Final = Path(__file__).with_name("extension.mjs")
_SDK_EXTENSION: Final = Path(__file__).with_name("sdk.ts")
# Pi keeps these in TMPDIR, and boots markedly slower without them.
_CACHES: Final = ("node-compile-cache", "jiti")
_HOW_TO_ANSWER: Final = (
    f"Give your final answer by calling the tool {ANSWER_TOOL}. A program reads that, and no text."
)
_SESSION_FLAGS: Final = frozenset({"--no-session", "--session", "--session-id", "--fork"})
# With this token a command could have the user's terminal run a program. Only newer versions of
# Pi's command line remove the variable, and Pi's SDK never does.
WITHHELD_VARIABLES: Final[Mapping[str, None]] = {"OSC7577_TOKEN": None}


@attrs.frozen(kw_only=True)
class PiOptions:
    """What a runner sets for all of its children."""

    command: tuple[str, ...] | None
    args: tuple[str, ...]
    env: Mapping[str, str | None] = attrs.field(repr=False)
    max_line_bytes: int
    allow_stray_lines: bool

    @property
    def words(self) -> tuple[str, ...]:
        return (*(self.command or ()), *self.args)


@attrs.frozen
class Invocation:
    argv: list[str]
    cwd: str
    env: dict[str, str] = attrs.field(repr=False)
    expected: Expected | None = None


def share_caches(scratch: str, root: str) -> None:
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
    ancestry: Ancestry,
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
    require_folder(cwd)
    share_caches(scratch, temp_root)
    overlays = (options.env, {"TMPDIR": scratch}, task.env, WITHHELD_VARIABLES)
    env = environment({"PI_OFFLINE": "1"}, *overlays)
    env |= search_path(env)
    env |= {
        **descend(env, agent.name if agent else None, ancestry.agents),
        CHILD_VARIABLE: child_id,
    }
    env |= worktree_variables(task.env, env)

    command = find_pi(options.command).command
    settings = Settings([*command, *options.args], env, cwd)
    session = open_session(task.context, settings, Path(scratch, "fork.jsonl"))
    ahead = preflight(task, agent, settings, session.history, is_subagent=bool(ancestry.caller))
    session_flags = ["--session", str(session.file)] if session.file else ["--no-session"]
    argv = [*command, "--mode", "rpc", *session_flags, *options.args]
    argv += task_flags(task, agent, settings, session)
    if agent is not None:
        task = agent.fill(task)
        if agent.replaces_prompt and agent.body:
            prompt = Path(scratch, "system-prompt.md")
            prompt.write_text(agent.body, "utf-8")
            argv += ["--system-prompt", str(prompt)]
    fields = {**briefing(task, options.max_line_bytes), "checks": ahead.checks}
    if any(fields.values()):
        brief = Path(scratch, "task.json")
        brief.write_text(json.dumps(fields))
        argv += ["--extension", str(_EXTENSION), "--nursery-agents-task", str(brief)]
    if ahead.checks and ahead.checks["packages"]:
        argv += ["--extension", str(_SDK_EXTENSION)]
    argv += ahead.flags  # Our extension comes before the project's, as it does without a worktree.
    return Invocation(argv, str(cwd), env, ahead.expected)


def require_folder(cwd: Path) -> None:
    if not cwd.is_dir():
        raise CannotStartError(f"no such working folder: {cwd}")


class Session(NamedTuple):
    file: Path | None
    has_history: bool

    @property
    def history(self) -> Path | None:
        return self.file if self.has_history else None


def open_session(context: Context, settings: Settings, fork: Path) -> Session:
    if isinstance(context, Independent):
        return Session(None, False)
    if rivals := _SESSION_FLAGS.intersection(settings.args):
        raise CannotStartError(
            f"the runner's {min(rivals)} would override the task's context",
            StopReason.SESSION_ERROR,
        )
    if isinstance(context, Forked):
        fork.unlink(missing_ok=True)  # A try that met a lock may have written the file.
        sessions.write_fork(context.session_file, fork, settings.cwd)
        return Session(fork, True)
    return Session(context.session_file, sessions.make_ready(context, settings.cwd))


def task_flags(
    task: Task[object], agent: NamedAgent | None, settings: Settings, session: Session
) -> list[str]:
    """For the model, the thinking level and the tools."""
    flags = []
    excluded = [
        n for n in excluded_tools(task, agent) if not (task.delegate and n == SUBAGENT_TOOL)
    ]
    if excluded and task.tools is None:
        # Pi takes only the last use of this flag.
        runners = settings.options("--exclude-tools", "-xt")[-1:]
        flags += ["--exclude-tools", ",".join([*runners, *excluded])]
    if agent is not None:
        task = agent.fill(task)
    # A session remembers its own model.
    if model := task.model or (None if session.has_history else settings.default_model()):
        flags += ["--model", model]
    if task.thinking:
        flags += ["--thinking", task.thinking]
    if task.tools is not None:
        # Unless some entry has this prefix, Pi leaves all MCP tools within other tools' reach.
        allowed = [*task.tools] if set(task.tools) <= set(CORE_TOOLS) else [*task.tools, "mcp__"]
        allowed += [ANSWER_TOOL] * (task.output_type is not None) + [SUBAGENT_TOOL] * task.delegate
        flags += ["--tools", ",".join(allowed)] if allowed else ["--no-tools"]
    return flags


def briefing(task: Task[object], max_line_bytes: int) -> dict[str, Any]:
    """What flags cannot say of a task that its agent has filled in."""
    tool = None if task.output_type is None else answer_format(task.output_type).tool
    texts = [task.system_prompt, _HOW_TO_ANSWER if tool else None]
    offered = offered_tools(task.tools, delegates=task.delegate)
    channel = {
        "tools": offered,
        "approves": task.approve is not None,
        "unasked": [ANSWER_TOOL] if tool else [],
        "maxBytes": max_line_bytes,
    }
    location = Location.of(task.env)
    return {
        "channel": channel if offered or task.approve else None,
        "systemPrompt": "\n\n".join(filter(None, texts)),
        "answerTool": tool,
        "location": location._asdict() if location else None,
    }
