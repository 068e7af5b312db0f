"""Many turns on one temporary session."""

import secrets
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import Any

import attrs
import trio
from trio.lowlevel import enable_ki_protection

from .._child.handle import Child, stop_and_wait
from .._child.record import ChildRecord
from .._util.errors import SupervisorClosedError
from .._util.public import public_in
from .._util.scopes import protected_context
from .._util.threads import in_thread
from .._values.context import Persistent
from .._values.task import FIELD_RULES, Task, absolute_cwd
from .._workspace.temporary import TemporarySessions, remove_session
from .core import SupervisorCore


class _Turns:
    """The children of one conversation that have not ended."""

    def __init__(self, core: SupervisorCore, template: Task) -> None:
        self._core = core
        self._template = template
        self._live: dict[ChildRecord, None] = {}
        self._is_closed = False

    def start(self, prompt: str) -> Child:
        if self._is_closed:
            raise SupervisorClosedError("this conversation's block has ended")
        self._core.stopping.require_open()
        turn = self._core.spawner.spawn(attrs.evolve(self._template, prompt=prompt))
        self._live[turn] = None
        turn.on_finish(self._live.pop)
        return self._core.children.handle_of(turn)

    async def aclose(self) -> None:
        self._is_closed = True
        await stop_and_wait(list(self._live))


@public_in("nursery_agents")
class Conversation:
    """Turns that remember each other. Get one from `Supervisor.conversation`.

    Attributes:
        session: The path of the session's file, which can be forked until the block ends.
    """

    def __init__(self, turns: _Turns, session: str) -> None:
        self.session = session
        self._turns = turns

    @enable_ki_protection
    def send(self, text: str) -> Child:
        """Queue a turn, which starts when the turns before it have ended.

        Raises:
            SupervisorClosedError: This block, or the supervisor, has ended.
        """
        return self._turns.start(text)


def open_conversation(
    core: SupervisorCore, fields: Mapping[str, Any]
) -> AbstractAsyncContextManager[Conversation]:
    """Return the block of a conversation. A bad field raises at once."""
    for name in sorted(fields):
        if name not in FIELD_RULES or not FIELD_RULES[name].in_conversation:
            raise TypeError(f"a conversation takes no {name!r}")
    template = core.spawner.restricted(Task("a turn", **fields))
    return _open(core, attrs.evolve(template, cwd=absolute_cwd(template)))


@protected_context
async def _open(core: SupervisorCore, template: Task) -> AsyncIterator[Conversation]:
    folder = await core.services.get(TemporarySessions).path()
    session = Persistent(f"conversation-{secrets.token_hex(6)}", folder)
    turns = _Turns(core, attrs.evolve(template, context=session))
    try:
        yield Conversation(turns, str(session.session_file))
    finally:
        try:
            await turns.aclose()
        finally:
            with trio.CancelScope(shield=True):
                await in_thread(partial(remove_session, session.session_file))
