"""A runner that acts out a script on trio's clock, with no process and no socket."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

import attrs
import trio

from .._util.errors import require_seconds
from .._util.public import public_in
from .._util.scopes import open_transparent_nursery, protected_context
from .._util.threads import in_thread
from .._values.context import Context, Forked, Persistent
from .._values.model import full_name
from .._values.task import Task, absolute_cwd
from ..pi.settings import Settings
from ..process.environment import environment
from ..runners import Agent, ChildRunner, Exited, Launch
from ..runners._pi.defaults import describe_agent
from ..runners._pi.resolve import HONOURS, resolve
from ._agent import History, ScriptedAgent
from ._script import Script


@public_in("nursery_agents.testing")
class ScriptedRunner(ChildRunner):
    """Runs children that behave as Pi does with a scripted model, but runs none of Pi's tools.

    Python tools, approvals and subagents are real. A task that the script does not cover raises
    `UnscriptedTaskError` from the supervisor. Sessions are kept in the runner and not in files, so
    a session that this runner has not played is empty. A task may name any harness. The task is
    played in the same way, and nothing is refused that only the real harness would refuse.

    Args:
        start_delay: Seconds until a prompt is accepted.
        stop_delay: Seconds that teardown takes.
    """

    name = "scripted"
    honours = (*HONOURS, "harness")

    def __init__(
        self, script: Script | None = None, *, start_delay: float = 0, stop_delay: float = 0
    ) -> None:
        self._script = {} if script is None else script
        self._start_delay = require_seconds("start_delay", start_delay)
        self._stop_delay = require_seconds("stop_delay", stop_delay)
        self._sessions: dict[Path, History] = {}

    def open(self, launch: Launch) -> AbstractAsyncContextManager[Agent]:
        return self._open(launch)

    def describe_defaults(self, task: Task[object]) -> Mapping[str, Any]:
        filled, agent = describe_agent(
            task, Settings((), environment(task.env), absolute_cwd(task))
        )
        return {"runner": self.name, "agent": agent, "model": full_name(filled.model)}

    @protected_context
    async def _open(self, launch: Launch) -> AsyncIterator[Agent]:
        args = await self._arguments_for(launch.task)
        task, named = await resolve(launch, args, self.base_environment(), reads_sessions=False)
        if task is not launch.task:
            launch = attrs.evolve(launch, task=task)
        history = await self._history(task.context)
        async with open_transparent_nursery() as nursery:
            agent = ScriptedAgent(launch, named, history, self._script, self._start_delay, nursery)
            try:
                yield agent
            finally:
                if agent.is_running or self._stop_delay:
                    with trio.CancelScope(shield=True):
                        await agent.abort()
                        await trio.sleep(self._stop_delay)
                launch.report(Exited(0))

    async def _arguments_for(self, task: Task[object]) -> Sequence[str]:
        """Return the arguments of Pi that decide which agent files a task finds."""
        return ()

    async def _history(self, context: Context) -> History:
        if isinstance(context, Persistent):
            return self._sessions.setdefault(context.session_file, History())
        if not isinstance(context, Forked):
            return History()
        if context.session_file in self._sessions:
            return deepcopy(self._sessions[context.session_file])
        # The supervisor, or the `subagent` tool, may have written an agent's history to this file.
        return await in_thread(partial(History.read, context.session_file))
