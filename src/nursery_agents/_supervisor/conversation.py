"""Many turns on one temporary session."""

import os
import secrets
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from functools import partial
from typing import Any, TypedDict

import attrs
import trio
from trio.lowlevel import enable_ki_protection

from .._child.handle import Child, stop_and_wait
from .._child.record import ChildRecord
from .._tools.questions import Approver, DialogHandler
from .._tools.tools import ToolFunction
from .._util.errors import SupervisorClosedError
from .._util.public import public_in
from .._util.scopes import in_thread, protected_context
from .._util.services import Services
from .._values.context import Persistent
from .._values.policies import Budget, Retries
from .._values.task import Task
from .._values.timeouts import Timeouts
from .._workspace.temporary import TemporarySessions, remove_session


class TaskFields(TypedDict, total=False):
    """The fields of `Task` that every turn of a conversation shares."""

    cwd: str | os.PathLike[str] | None
    env: Mapping[str, str | None] | None
    agent: str | None
    model: str | None
    thinking: str | None
    tools: Iterable[str | ToolFunction] | None
    system_prompt: str | None
    timeouts: Timeouts | None
    key: str | None
    metadata: Mapping[str, Any] | None
    allow_commands: bool
    isolated: bool
    budget: Budget | None
    retries: Retries | None
    approve: Approver | None
    on_dialog: DialogHandler | None
    delegate: bool
    cpus: float | None
    memory: float | None


@public_in("nursery_agents")
class Conversation:
    """Turns that remember each other. Get one from `Supervisor.conversation`.

    Attributes:
        session: Its file, which can be forked until the block ends.
    """

    def __init__(self, spawn: Callable[[Task], Child], template: Task, session: Persistent) -> None:
        self.session = str(session.session_file)
        self._spawn = spawn
        self._template = attrs.evolve(template, context=session)
        self._turns: dict[str, ChildRecord] = {}
        self._ended = False

    @enable_ki_protection
    def send(self, text: str) -> Child:
        """Queue a turn, which starts when those before it have ended.

        Raises:
            SupervisorClosedError: This block, or the supervisor, has ended.
        """
        if self._ended:
            raise SupervisorClosedError("this conversation's block has ended")
        child = self._spawn(attrs.evolve(self._template, prompt=text))
        self._turns[child.id] = child._record
        child._record.on_finish.append(self._forget)
        return child

    def _forget(self, record: ChildRecord) -> None:
        del self._turns[record.id]


@protected_context
async def open_conversation(
    spawn: Callable[[Task], Child], services: Services, template: Task
) -> AsyncIterator[Conversation]:
    folder = await services.get(TemporarySessions).path()
    session = Persistent(f"conversation-{secrets.token_hex(6)}", folder)
    conversation = Conversation(spawn, template, session)
    try:
        yield conversation
    finally:
        conversation._ended = True
        try:
            await stop_and_wait(list(conversation._turns.values()))
        finally:
            with trio.CancelScope(shield=True):
                await in_thread(partial(remove_session, session.session_file))
