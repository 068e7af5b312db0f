"""Answering one Pi session's calls of the `subagent` tool, and its user's /subagents commands."""

from pathlib import Path
from typing import Any, Final

import attrs
import trio

from ... import Task
from ..._child.record import ChildRecord
from ..._delegation.subagents import Subagents
from ..._supervisor.core import SupervisorCore
from ..._tools.subagent_tool import DetachableCall, read_call
from ..._tools.tools import ToolError
from ..._util.scopes import open_transparent_nursery
from ..._util.slots import Slots
from ..._values.ancestry import Caller
from ..._values.context import sessions_folder
from ..._values.permissions import Permissions
from ..text import printable
from .connection import Connection, Message
from .dialogs import UserDialogs
from .entries import SessionEntries
from .parent_pi import ParentPi

_USAGE: Final = "Use /subagents, /subagents cancel [ID] or /subagents steer ID TEXT"


class Server(trio.abc.AsyncResource):
    """The server of one Pi session's messages. Close the server after the last child has ended.

    "News" is the answers of background subagents, which Pi passes to its model. News is held back
    while Pi is busy with a turn.
    """

    def __init__(self, core: SupervisorCore, connection: Connection, parent: ParentPi) -> None:
        self._core = core
        self._connection = connection
        self._parent = parent
        self._dialogs = UserDialogs(connection)
        self._subagents = Subagents(
            self._spawn,
            core.services,
            functions={},
            owner=f"pi-{parent.session}",
            session_folder=sessions_folder(),
            named_agents=parent.named_agents,
            nursery=core.nursery,
            waiting=self._dialogs.shown_at_once,
        )
        self.entries = SessionEntries(connection, parent.store, self._subagents.registry)
        self._calls: dict[str, trio.CancelScope] = {}
        self._holds_news = parent.is_busy or not parent.has_ui

    async def serve(self) -> None:
        """Take Pi's messages until Pi closes the connection."""
        await self.entries.restore(self._parent.records, self._core.spawner)
        self._send_news(may_wake=False)  # Opening a session must not cause a model call.
        async with open_transparent_nursery() as nursery:
            nursery.start_soon(self._keep_sending_news)
            while True:
                message = await self._connection.receive()
                if message is None:
                    break
                self._handle(message, nursery)
            self._core.stopping.shut_down("shutdown")
            nursery.cancel_scope.cancel()

    async def aclose(self) -> None:
        self._send_news(may_wake=False)
        await self._subagents.aclose()

    def _handle(self, message: Message, nursery: trio.Nursery) -> None:
        match message["kind"]:
            case "call" | "command":
                self._calls[message["id"]] = trio.CancelScope()
                nursery.start_soon(self._reply, message)
            case "withdraw" if message["id"] in self._calls:
                self._calls[message["id"]].cancel()
            case "answer":
                self._dialogs.take_answer(message["id"], message["value"])
            case "busy":
                self._holds_news = True
            case "idle":
                self._holds_news = False
                self._send_news(may_wake=message["may_wake"])

    def _spawn(self, task: Task[Any], *, caller: Caller, extra_limit: Slots) -> ChildRecord:
        record = self._core.spawner.spawn(task, caller=caller, extra_limit=extra_limit)
        self.entries.begin(record)
        return record

    async def _keep_sending_news(self) -> None:
        while True:
            if not self._holds_news:
                self._send_news(may_wake=True)
            await self._subagents.registry.changes.park()

    def _send_news(self, *, may_wake: bool) -> None:
        """Send any news. With `may_wake`, Pi starts a turn unless all of it is cancellations."""
        news = self._subagents.take_news()
        if news is not None:
            wakes = may_wake and not news.were_cancelled
            self._connection.post("news", text=printable(news.text), wakes=wakes, ids=news.ids)

    async def _reply(self, message: Message) -> None:
        reply = {"error": "Cancelled."}
        with self._calls[message["id"]]:
            try:
                if message["kind"] == "call":
                    reply = {"value": await self._call(message)}
                else:
                    reply = {"value": printable(await self._command(message["line"]))}
            except (ToolError, ValueError) as error:
                reply = {"error": printable(str(error))}
        del self._calls[message["id"]]
        self._connection.post("reply", id=message["id"], **reply)

    async def _call(self, message: Message) -> str:
        """Carry out the model's call of the `subagent` tool."""
        call = await read_call(message["arguments"], DetachableCall)
        if not self._parent.has_ui:  # Such a Pi quits once its model stops.
            call = attrs.evolve(call, background=False)
        if call.action == "wait" and call.id:
            await self.entries.fetch_answer(call.id)
        # Subagents take their permissions from a parent's task, and the user's own Pi has no task.
        parent_task: Task = Task(
            "the user's", on_dialog=self._dialogs.ask, sandbox=self._parent.sandbox
        )
        permissions = Permissions.of(parent_task, Path(message["cwd"]))
        return await self._subagents.handle_call(call, Caller(**message["caller"]), permissions)

    async def _command(self, line: str) -> str:
        """Carry out the user's /subagents command."""
        action, name, text = [*line.split(maxsplit=2), "", "", ""][:3]
        if action.lower() in ("", "status") and not text:
            self._dialogs.show_held()
            return self._subagents.registry.status(name)
        if action.lower() == "cancel" and not text:
            return await self._subagents.cancel(name, "user")
        if action.lower() == "steer" and text:
            return self._subagents.steer(name, text)
        raise ToolError(_USAGE)
