"""Carrying out the calls of the `subagent` tool. An agent can name only its own subagents."""

import json
import re
import secrets
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any, Final, NamedTuple, Protocol

import attrs
import trio

from .._child.handle import stop_and_wait
from .._child.record import ChildRecord
from .._tools.answers import ANSWER_TOOL
from .._tools.subagent_tool import MAX_TASKS, Assignment, SubagentCall
from .._tools.tools import CORE_TOOLS, SUBAGENT_TOOL, USUAL_TOOLS, PythonTool, ToolError
from .._util.errors import SupervisorClosedError, require_count
from .._util.services import Services
from .._util.slots import Slots
from .._util.text import one_line
from .._util.threads import in_thread
from .._values.ancestry import Caller
from .._values.context import Context, Forked, Independent, Persistent
from .._values.lifecycle import State
from .._values.model import in_place_of
from .._values.permissions import Permissions
from .._values.task import Task
from .._values.task_checks import THINKING_LEVELS
from .._values.timeouts import Timeouts
from .._workspace.temporary import TemporarySessions, remove_session
from ..store import StoreError
from .subagent_registry import Subagent, SubagentRegistry, answers

_MAX_LIVE: Final = 1000
_SESSION_NAME: Final = re.compile(r"[A-Za-z0-9]([\w.-]{0,62}[A-Za-z0-9])?", re.ASCII)
_DESCRIPTION_CHARS: Final = 300


class Spawn(Protocol):
    """Queues a subagent for the agent `caller`, under the limit of one call of the tool."""

    def __call__(self, task: Task[Any], *, caller: Caller, extra_limit: Slots) -> ChildRecord: ...


class News(NamedTuple):
    """The outcomes of background subagents that their parent has not seen.

    Attributes:
        were_cancelled: Every one of these subagents was cancelled.
    """

    text: str
    were_cancelled: bool
    ids: list[str]


class Subagents:
    """Carries out one agent's calls of the `subagent` tool. Close it once all have ended.

    Args:
        functions: The agent's Python tools, which the agent may give to its subagents.
        owner: The name under which the agent's persistent subagents keep their sessions.
        session_folder: Where those sessions are kept. With None, the sessions are temporary.
        named_agents: Returns the description of each agent file. This call may block.
        waiting: Returns a block in which the agent waits for subagents.
    """

    def __init__(
        self,
        spawn: Spawn,
        services: Services,
        *,
        functions: Mapping[str, PythonTool],
        owner: str,
        session_folder: Path | None,
        named_agents: Callable[[], dict[str, str]],
        nursery: trio.Nursery,
        waiting: Callable[[], AbstractContextManager[object]],
    ) -> None:
        self.registry = SubagentRegistry()
        self._spawn = spawn
        self._services = services
        self._functions = functions
        self._owner = owner
        self._session_folder = session_folder
        self._named_agents = named_agents
        self._nursery = nursery
        self._waiting = waiting
        self._temporary: set[Path] = set()
        self._forks: dict[Path, list[Subagent]] = {}

    async def handle_call(
        self, call: SubagentCall, caller: Caller, permissions: Permissions
    ) -> str:
        """Return the tool's output, or raise `ToolError`.

        Cancelling this call cancels the subagents that the call has started.
        """
        try:
            match call.action:
                case "run":
                    return await self._run(call, caller, permissions)
                case "wait":
                    if call.offset and not call.id:
                        raise ToolError("offset needs an id")
                    chosen = self.registry.find(call.id) if call.id else self.registry.untold
                    require_count("offset", call.offset, minimum=0)
                    return await self._wait(chosen, call.offset) if chosen else "None is at work."
                case "status":
                    return self.registry.status(call.id)
                case "steer":
                    return self.steer(call.id, call.message)
                case "cancel":
                    return await self.cancel(call.id, "parent")
                case "agents":
                    agents = (await in_thread(self._named_agents)).items()
                    lines = [one_line(f"{n}: {text}", _DESCRIPTION_CHARS) for n, text in agents]
                    return "\n".join(lines) or "There are no named agents."
        except (ValueError, OSError, SupervisorClosedError, StoreError) as error:
            raise ToolError(str(error)) from None

    def steer(self, name: str, message: str) -> str:
        """Queue a message without waiting, since the subagent may wait for the caller's slot."""
        if not name:
            raise ToolError("steer needs an id")
        [subagent] = self.registry.find(name)
        subagent.steer(message, self._nursery)
        return f"{subagent.id} gets that before its next step, unless it ends first."

    async def cancel(self, name: str, initiator: str) -> str:
        """Cancel the subagent that `name` stands for, or all for "", and wait for the teardown."""
        live = {each: each.record for each in self.registry.find(name) if each.record is not None}
        for subagent, record in live.items():
            subagent.set_told(initiator == "parent")
            record.cancel(initiator)
        for record in live.values():
            await record.timeline.finished.wait()
        return "\n".join(each.line for each in live) or "None is at work."

    def take_news(self) -> News | None:
        """Return the answers that the agent has not been given, and is not waiting for."""
        ended = [each for each in self.registry.untold if each.is_news]
        if not ended:
            return None
        were_cancelled = all(each.state is State.CANCELLED for each in ended)
        text = f"Background subagents have ended.\n\n{answers(ended)}"
        return News(text, were_cancelled, [each.id for each in ended])

    async def aclose(self) -> None:
        """Remove the subagents' temporary sessions and the copies that were made for forks."""
        with trio.CancelScope(shield=True):
            await self._remove([*self._temporary, *self._forks])

    async def _run(self, call: SubagentCall, caller: Caller, permissions: Permissions) -> str:
        """Start a call's subagents. Return their answers, unless they run in the background."""
        if bool(call.task.strip()) == bool(call.tasks):
            raise ToolError("give either task or tasks")
        assignments = call.tasks or [call]
        if len(assignments) > MAX_TASKS or len(assignments) + len(self.registry.live) > _MAX_LIVE:
            raise ToolError(f"the limits are {MAX_TASKS} tasks a call and {_MAX_LIVE:,} under way")
        limit = Slots(MAX_TASKS if call.limit is None else require_count("limit", call.limit))
        detaches = getattr(call, "detach", False)
        await self._remove([f for f, users in self._forks.items() if _have_ended(users)])
        folder = Path()  # This is used only if some task has a context of its own.
        if any(each.context or each.session for each in (call, *assignments)):
            folder = Path(await self._services.get(TemporarySessions).path())
        fork = folder / f"fork-{secrets.token_hex(6)}.jsonl"
        thinking = caller.thinking if caller.thinking in THINKING_LEVELS else None
        # Only Pi knows the model that it has chosen, or has been switched to.
        model = in_place_of(permissions.defaults.model, caller.model)
        in_use = attrs.evolve(permissions.defaults, model=model, thinking=thinking)
        restrict = attrs.evolve(permissions, defaults=in_use).restrict
        tasks = [restrict(self._task(each, call, caller, fork, detaches)) for each in assignments]
        started: list[Subagent] = []
        if any(isinstance(task.context, Forked) for task in tasks):
            self._forks[fork] = started
            await in_thread(partial(_write_session, fork, caller.branch or []))
        await trio.lowlevel.checkpoint_if_cancelled()
        caller = attrs.evolve(caller, branch=None)
        records = [self._spawn(task, caller=caller, extra_limit=limit) for task in tasks]
        started += map(self.registry.add, records)
        if call.background or detaches:
            lines = "\n".join(f"{each.id} {each.label}" for each in started)
            return f"Started in the background. You will be given their answers.\n{lines}"
        try:
            text = await self._wait(started)
        except BaseException:
            for each in started:
                each.set_told(True)
            await stop_and_wait(records)
            raise
        if not any(each.state is State.COMPLETED for each in started):
            raise ToolError(text)
        return text

    async def _wait(self, chosen: Sequence[Subagent], offset: int = 0) -> str:
        with self.registry.expecting(chosen):
            live = [each.record for each in chosen if each.record is not None]
            if live:
                with self._waiting():
                    for record in live:
                        await record.timeline.finished.wait()
            return answers(chosen, offset)

    def _task(
        self, own: Assignment, call: SubagentCall, caller: Caller, fork: Path, detaches: bool
    ) -> Task:
        """Return one assignment as a task. The call's own fields are the assignment's defaults."""
        held = [name for name in caller.tools if name != ANSWER_TOOL]
        wanted = next(tools for tools in (own.tools, call.tools, held) if tools is not None)
        allowed = [*held, *CORE_TOOLS] if USUAL_TOOLS in held else held
        extra = [name for name in wanted if name not in allowed]
        if extra:
            raise ToolError(f"you cannot give {', '.join(extra)}: you have only {', '.join(held)}")
        return Task(
            own.task,
            tools=[self._functions.get(n, n) for n in dict.fromkeys(wanted) if n != SUBAGENT_TOOL],
            delegate=SUBAGENT_TOOL in wanted,
            agent=own.agent or call.agent or None,
            context=self._context(own, call, caller, fork, detaches),
            timeouts=Timeouts(run=call.timeout, idle=call.idle_timeout),
            on_shutdown="detach" if detaches else "cancel",
        )

    def _context(
        self, own: Assignment, call: SubagentCall, caller: Caller, fork: Path, detaches: bool
    ) -> Context:
        mode = own.context or (None if own.session else call.context)
        name = own.session or (call.session if mode in (None, "persistent") else "")
        if mode == "forked" and detaches:
            raise ToolError("a fork is not saved, so it cannot be detached")
        if name and mode not in (None, "persistent"):
            raise ToolError(f"session goes with the persistent context, not with {mode}")
        if mode == "forked":
            if caller.branch is None:
                raise ToolError("your conversation cannot be forked, so say all in the task")
            return Forked(fork)
        if not name and mode != "persistent":
            if not detaches:
                return Independent()
            name = secrets.token_hex(4)
        if not _SESSION_NAME.fullmatch(name):
            raise ToolError("session must be a name of up to 64 letters, digits and hyphens")
        # The folder is the caller's own, so no name that it chooses is another agent's session.
        folder = (self._session_folder or fork.parent) / f"{self._owner}.subagents"
        session = Persistent(f"{self._owner[:100]}-{name}", folder)
        if self._session_folder is None:
            self._temporary.add(session.session_file)
        return session

    async def _remove(self, files: list[Path]) -> None:
        for file in files:
            await in_thread(partial(remove_session, file))
            self._forks.pop(file, None)


def _have_ended(subagents: list[Subagent]) -> bool:
    return bool(subagents) and all(each.record is None for each in subagents)


def _write_session(file: Path, entries: list[dict[str, Any]]) -> None:
    with open(file, "x") as session:
        session.writelines(json.dumps(entry) + "\n" for entry in entries)
