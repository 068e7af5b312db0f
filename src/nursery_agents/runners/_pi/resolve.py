"""Finding out what a task's agent and context stand for, while the child is still queued."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Final

import attrs

from ..._util.threads import in_thread
from ..._values.ancestry import ToolsAndModel
from ..._values.context import Independent, Persistent
from ..._values.events import Diagnostic
from ..._values.model import Model
from ..._values.reports import Failed, Resolved
from ..._values.sandbox import GuardedFiles
from ..._values.start_errors import CannotStartError
from ..._values.task import Task, without_unused_servers
from ...pi import sessions
from ...pi.agent_file import NamedAgent
from ...pi.agents import Catalogue
from ...pi.delegation import all_tools, narrow_tools, tools_and_model_of, with_parents_defaults
from ...pi.settings import Settings
from ...process.environment import environment
from .._contract import HONOURED_BY_RESOLVING, HONOURED_ON_TRUST, Launch
from .._failures import failed_start

# `Resolved` reports these too, for a user's runner that wraps one of ours and declares nothing.
_HONOURS_TO_REPORT: Final = (
    *("images", "output_type", "callbacks", "delegate", "model_options"),
    *("mcp", "skills", "base_prompt", "instruction_files", "sandbox"),
)
# What every runner that calls `resolve` declares as its `honours`.
HONOURS: Final = (*HONOURED_ON_TRUST, *HONOURED_BY_RESOLVING, *_HONOURS_TO_REPORT)
_NOTHING_GUARDED: Final = GuardedFiles()
_NO_DEFAULTS: Final = ToolsAndModel()


async def resolve(
    launch: Launch,
    args: Sequence[str],
    env: Mapping[str, str | None],
    *,
    reads_sessions: bool,
    guard: Callable[[], Awaitable[GuardedFiles]] | None = None,
) -> tuple[Task[object], NamedAgent | None]:
    """Report `Resolved` or `Failed`. Return the task with its real `cwd`, and its named agent.

    Args:
        args, env: The runner's command line for Pi, and its variables.
        reads_sessions: Whether the runner keeps sessions in Pi's files, which can then be read.
        guard: For a task with a sandbox, a function that returns Pi's guarded files.
    """
    task = launch.task
    caller = launch.ancestry.caller
    agent = None
    guarded = _NOTHING_GUARDED

    def read_catalogue() -> Catalogue:
        assert task.cwd is not None
        return Catalogue(Settings(args, environment(env, task.env), task.cwd))

    try:
        if task.sandbox and guard is not None:
            guarded = await guard()
        session = task.context
        if isinstance(session, Persistent) and session.by_path and reads_sessions:
            folder = await in_thread(partial(sessions.folder_of, session.session_file))
            # An agent can write to its session, which therefore must not choose a sandbox's folder.
            if launch.cwd_is_default and folder is not None and not task.sandbox:
                task = attrs.evolve(task, cwd=folder)
        if task.agent is not None:
            agent = (await in_thread(read_catalogue)).find(task.agent)
        if task.parent_defaults != _NO_DEFAULTS:
            # The `subagent` tool's sessions are the caller's own, and follow the caller's model.
            keeps_model = False
            if caller is None and reads_sessions and not isinstance(session, Independent):
                keeps_model = await in_thread(partial(sessions.has_history, session))
            remembered = None
            if keeps_model and isinstance(task.parent_defaults.model, Model):
                remembered = await in_thread(partial(sessions.model_of, session))
            task = with_parents_defaults(
                task, agent, keeps_model=keeps_model, remembered=remembered
            )
        if caller is not None:
            task, withheld = narrow_tools(task, agent, caller)
            if withheld:
                text = f"its parent lacks {', '.join(withheld)}, so it does too"
                launch.report(Diagnostic(child_id=launch.child_id, text=text))
        task = without_unused_servers(task, tools_and_model_of(task, agent).tools)
    except CannotStartError as error:
        launch.report(Failed(error.stop_reason, str(error)))
    except (OSError, ValueError, RuntimeError) as error:  # `RuntimeError` is a symlink loop.
        launch.report(failed_start("could not start Pi", error))
    else:
        resolved = Resolved(
            task.cwd,
            agent.file if agent else None,
            agent.timeouts if agent else None,
            honours=_HONOURS_TO_REPORT,
            tools=None if caller is None else tuple(map(str, all_tools(task))),
            agents=(lambda: read_catalogue().descriptions) if task.delegate else dict,
            env=env,
            budget=agent.budget if agent else None,
            chosen=tools_and_model_of(task, agent),
            guarded=guarded,
        )
        launch.report(resolved)
    return task, agent
