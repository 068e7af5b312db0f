"""Answering what an agent asks: approvals, calls of the supervisor's tools, and dialogs."""

import math
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from contextvars import ContextVar
from functools import partial
from typing import Any, Final, cast

import trio
from trio.lowlevel import enable_ki_protection

from ._admission import Place
from ._context import Persistent
from ._family import Family
from ._logging import TEXT_LOG
from ._questions import Dialog, ToolRequest
from ._record import ChildRecord
from ._reports import Asked, Withdrawn
from ._scopes import explain_error, open_transparent_nursery, protected_context, unprotected
from ._services import Services
from ._sizes import short_diagnostic
from ._subagent_tool import read_call
from ._subagents import Spawn, Subagents
from ._task import Task
from ._tools import MAX_OUTPUT_CHARS, SUBAGENT_TOOL, ToolError, as_output, python_tools

_MAX_OPEN_QUESTIONS: Final = 1000

Calling = ContextVar[Family | None]  # In a callback's task, whose callback that is.


class Callbacks:
    """Those of one attempt. Each runs in a task of the child's own nursery."""

    def __init__(
        self, family: Family, task: Task[object], subagents: Subagents, calling: Calling
    ) -> None:
        self._family = family
        self._child = family.parent
        self._attempt = family.parent.attempt
        self._task = task
        self._subagents = subagents
        self._calling = calling
        self._open: dict[str, trio.CancelScope] = {}
        self._scopes: set[trio.CancelScope] = set()
        self._attempt.on_question = self._take
        self._attempt.on_decide.append(self._stop)

    async def wait_for_subagents(self) -> str | None:
        """Once the agent has settled. Return the answers that it has not seen."""
        with trio.CancelScope() as self._attempt.checking:
            await self._family.wait_for_all()
            await self._family.take_slot_back()
            if news := self._subagents.take_news():
                return news.text
        return None

    def _take(self, report: Asked | Withdrawn) -> None:
        if isinstance(report, Withdrawn):
            if report.id in self._open:
                self._open[report.id].cancel()
        elif self._attempt.cause is not None:
            if report.kind == "dialog":  # As from a shutdown hook. A tool waits for the abort.
                self._reply(report, None, None)
        elif len(self._open) >= _MAX_OPEN_QUESTIONS:
            self._reply(report, None, f"{_MAX_OPEN_QUESTIONS:,} other calls are under way.")
        else:
            self._open[report.id] = trio.move_on_after(report.timeout or math.inf)
            self._scopes.add(scope := trio.CancelScope())
            self._family.nursery.start_soon(self._serve, report, scope, name=report.name)

    def _stop(self) -> None:
        for scope in self._scopes:
            scope.cancel()

    @enable_ki_protection
    async def _serve(self, asked: Asked, scope: trio.CancelScope) -> None:
        self._calling.set(self._family)
        value: str | bool | None = None
        error: str | None = "It was cancelled."
        with scope:
            with self._open[asked.id]:
                await trio.lowlevel.checkpoint_if_cancelled()
                try:
                    value, error = await self._answer(asked), None
                except ToolError as failure:
                    error = str(failure)[:MAX_OUTPUT_CHARS]
            del self._open[asked.id]
            await self._family.take_slot_back()
            # A reply to a child that is being stopped would set off its next step.
            await trio.lowlevel.checkpoint_if_cancelled()
            self._reply(asked, value, error)
        self._scopes.remove(scope)

    def _reply(self, asked: Asked, value: str | bool | None, error: str | None) -> None:
        if (agent := self._attempt.respondent) is not None:
            agent.reply(asked.id, value, error)

    async def _answer(self, asked: Asked) -> str | bool | None:
        if asked.kind == "dialog":
            return await self._answer_dialog(asked)
        request = ToolRequest(
            child_id=self._child.id,
            call_id=asked.call_id,
            name=asked.name,
            arguments=asked.arguments,
            cwd=self._child.working_folder(self._task),
        )
        if asked.kind == "approve":
            return await self._approve(request)
        if asked.name == SUBAGENT_TOOL and self._task.delegate and asked._caller is not None:
            call = await read_call(asked.arguments)
            return await self._subagents.obey(call, asked._caller, request.cwd)
        return await self._call(request)

    async def _approve(self, request: ToolRequest) -> bool:
        assert self._task.approve is not None
        try:
            with self._family.waiting_for("approval"):
                verdict = await unprotected(partial(self._task.approve, request))
            if not isinstance(verdict, bool | str):
                raise TypeError(f"it must return True, False or a reason, not {verdict!r:.80}")
        except Exception as error:
            self._remark(f"approve failed, so {request.name} was denied", error)
            raise ToolError("Denied: the approval could not be obtained.") from None
        if verdict is not True:
            raise ToolError(f"Denied: {verdict}" if verdict else "Denied.")
        return True

    async def _call(self, request: ToolRequest) -> str:
        if (tool := python_tools(self._task.tools).get(request.name)) is None:
            raise ToolError(f"Tool {request.name} not found")
        call = await tool.bind(request)
        try:
            with self._family.waiting_for("tool"):
                return as_output(await unprotected(call))
        except ToolError:
            raise
        except (Exception, SystemExit) as error:  # argparse exits on a model's bad arguments.
            TEXT_LOG.debug("child %s: the tool %s raised", self._child.id, tool, exc_info=error)
            raise ToolError(explain_error(error)) from None

    async def _answer_dialog(self, asked: Asked) -> str | bool | None:
        assert self._task.on_dialog is not None
        dialog = Dialog(child_id=self._child.id, kind=cast("Any", asked.name), **asked.arguments)
        try:
            with self._family.waiting_for("dialog"):
                answer = await unprotected(partial(self._task.on_dialog, dialog))
            if not isinstance(answer, (bool if dialog.kind == "confirm" else str) | None) or (
                dialog.kind == "select" and answer not in (None, *dialog.options)
            ):
                raise ValueError(f"{answer!r:.80} is no answer to this {dialog.kind}")
        except Exception as error:
            self._remark(f"on_dialog failed, so {dialog.title!r:.80} was cancelled", error)
            return None
        return answer

    def _remark(self, what: str, error: Exception) -> None:
        TEXT_LOG.debug("child %s: %s", self._child.id, what, exc_info=error)
        self._child.report(short_diagnostic(self._child.id, f"{what}: {explain_error(error)}"))


@protected_context
async def open_callbacks(
    child: ChildRecord,
    task: Task[object],
    place: Place,
    services: Services,
    spawn: Spawn,
    calling: Calling,
) -> AsyncIterator[Callbacks]:
    """Leaving waits for its calls and subagents, which were cancelled when its end was decided."""

    def named_agents() -> dict[str, str]:
        return child.attempt.resolved.agents() if child.attempt.resolved else {}

    session = task.context if isinstance(task.context, Persistent) else None
    async with AsyncExitStack() as at_last, open_transparent_nursery() as nursery:
        family = Family(child, place, nursery)
        subagents = Subagents(
            spawn,
            services,
            parent=task,
            owner=session.session_id if session else child.id,
            session_folder=session.session_file.parent if session else None,
            named_agents=named_agents,
            nursery=nursery,
            waiting=partial(family.waiting_for, "subagents"),
        )
        at_last.push_async_callback(subagents.aclose)
        yield Callbacks(family, task, subagents, calling)
