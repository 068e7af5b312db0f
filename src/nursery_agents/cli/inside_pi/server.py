"""One Pi session's calls of the `subagent` tool, and its user's commands."""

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
from ..terminal import printable
from .dialogs import User
from .entries import Entries
from .link import Link, Message
from .parent import Parent

_USAGE: Final = "Use /subagents, /subagents cancel [ID] or /subagents steer ID TEXT"


class Server(trio.abc.AsyncResource):
    """Serves the messages of one Pi session. Close it after the last child has ended."""

    def __init__(self, core: SupervisorCore, link: Link, parent: Parent) -> None:
        self._core = core
        self._link = link
        self._parent = parent
        self._user = User(link)
        self._subagents = Subagents(
            self._spawn,
            core.services,
            functions={},
            owner=f"pi-{parent.session}",
            session_folder=sessions_folder(),
            named_agents=parent.named_agents,
            nursery=core.nursery,
            waiting=self._user.attending,
        )
        self.entries = Entries(link, parent.store, self._subagents.registry)
        self._calls: dict[str, trio.CancelScope] = {}
        self._holds_news = parent.is_busy or not parent.has_ui

    async def serve(self) -> None:
        """Take Pi's messages until Pi closes the connection."""
        await self.entries.restore(self._parent.records, self._core.spawner)
        self._tell_news(may_wake=False)  # To open a session is not to ask for a model call.
        async with open_transparent_nursery() as nursery:
            nursery.start_soon(self._keep_telling_news)
            while (message := await self._link.receive()) is not None:
                self._take(message, nursery)
            self._core.stopping.shut_down("shutdown")
            nursery.cancel_scope.cancel()

    async def aclose(self) -> None:
        self._tell_news(may_wake=False)
        await self._subagents.aclose()

    def _take(self, message: Message, nursery: trio.Nursery) -> None:
        match message["kind"]:
            case "call" | "command":
                self._calls[message["id"]] = trio.CancelScope()
                nursery.start_soon(self._reply, message)
            case "withdraw" if message["id"] in self._calls:
                self._calls[message["id"]].cancel()
            case "answer":
                self._user.take_answer(message["id"], message["value"])
            case "busy":
                self._holds_news = True
            case "idle":
                self._holds_news = False
                self._tell_news(may_wake=message["may_wake"])

    def _spawn(self, task: Task[Any], *, caller: Caller, extra_limit: Slots) -> ChildRecord:
        record = self._core.spawner.spawn(task, caller=caller, extra_limit=extra_limit)
        self.entries.begin(record)
        return record

    async def _keep_telling_news(self) -> None:
        while True:
            if not self._holds_news:
                self._tell_news(may_wake=True)
            await self._subagents.registry.changes.park()

    def _tell_news(self, *, may_wake: bool) -> None:
        if (news := self._subagents.take_news()) is not None:
            wakes = may_wake and not news.were_cancelled
            self._link.post("news", text=printable(news.text), wakes=wakes, ids=news.ids)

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
        self._link.post("reply", id=message["id"], **reply)

    async def _call(self, message: Message) -> str:
        call = await read_call(message["arguments"], DetachableCall)
        if not self._parent.has_ui:  # Such a Pi quits once its model stops.
            call = attrs.evolve(call, background=False)
        if call.action == "wait" and call.id:
            await self.entries.recall(call.id)
        users: Task = Task("the user's", on_dialog=self._user.ask)
        permissions = Permissions.of(users, Path(message["cwd"]))
        return await self._subagents.handle_call(call, Caller(**message["caller"]), permissions)

    async def _command(self, line: str) -> str:
        action, name, text = [*line.split(maxsplit=2), "", "", ""][:3]
        if action.lower() in ("", "status") and not text:
            self._user.attend()
            return self._subagents.registry.status(name)
        if action.lower() == "cancel" and not text:
            return await self._subagents.cancel(name, "user")
        if action.lower() == "steer" and text:
            return self._subagents.steer(name, text)
        raise ToolError(_USAGE)
