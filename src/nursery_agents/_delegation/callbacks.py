"""Answering what an agent asks: approvals, calls of the supervisor's tools, and dialogs."""

import logging
import math
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack
from contextvars import ContextVar
from functools import partial
from typing import Any, Final, TypeVar, cast

import trio
from trio.lowlevel import enable_ki_protection

from .._child.record import ChildRecord
from .._limits.admission import AdmissionTicket
from .._tools.questions import Dialog, ToolRequest
from .._tools.subagent_tool import read_call
from .._tools.tools import MAX_OUTPUT_CHARS, SUBAGENT_TOOL, ToolError, as_output, python_tools
from .._util.logging import TEXT_LOG
from .._util.scopes import explain_error, open_transparent_nursery, protected_context, unprotected
from .._util.services import Services
from .._values.context import Persistent
from .._values.permissions import Permissions
from .._values.reports import Asked, Withdrawn
from .._values.sizes import short_diagnostic
from .._values.task import Task
from .subagent_group import CallOrigin, SubagentGroup
from .subagents import Spawn, Subagents

_T = TypeVar("_T")
_MAX_OPEN_QUESTIONS: Final = 1000

Calling = ContextVar[CallOrigin | None]  # It is set while a function of a child's runs.


class Callbacks:
    """Those of one attempt. Each runs in a task of the child's own nursery."""

    def __init__(
        self, family: SubagentGroup, task: Task[object], subagents: Subagents, calling: Calling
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

    async def run_check(self, check: Callable[[], Awaitable[_T]]) -> _T:
        """Call a `verify` function, and wait for the subagents that it starts."""
        token = self._calling.set(CallOrigin(self._family, self._permissions, is_check=True))
        try:
            with self._family.waiting_for("check"):
                outcome = await check()
        finally:
            self._calling.reset(token)
        await self._family.wait_for_all()
        await self._family.take_slot_back()
        return outcome

    @property
    def _permissions(self) -> Permissions:
        assert self._attempt.permissions is not None
        return self._attempt.permissions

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
        permissions = self._permissions
        if asked.kind == "approve":
            permissions = permissions.for_approver()
        self._calling.set(CallOrigin(self._family, permissions))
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
            cwd=self._permissions.cwd,
        )
        if asked.kind == "approve":
            return await self._approve(request)
        if asked.name == SUBAGENT_TOOL and self._task.delegate and asked._caller is not None:
            call = await read_call(asked.arguments)
            return await self._subagents.obey(call, asked._caller, self._permissions)
        return await self._call(request)

    async def _approve(self, request: ToolRequest) -> bool:
        assert self._permissions.approve is not None
        try:
            with self._family.waiting_for("approval"):
                verdict = await unprotected(partial(self._permissions.approve, request))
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
            self._log(f"the tool {tool} raised", error)
            raise ToolError(explain_error(error)) from None

    async def _answer_dialog(self, asked: Asked) -> str | bool | None:
        assert self._permissions.on_dialog is not None
        dialog = Dialog(child_id=self._child.id, kind=cast("Any", asked.name), **asked.arguments)
        try:
            with self._family.waiting_for("dialog"):
                answer = await unprotected(partial(self._permissions.on_dialog, dialog))
            if not isinstance(answer, (bool if dialog.kind == "confirm" else str) | None) or (
                dialog.kind == "select" and answer not in (None, *dialog.options)
            ):
                raise ValueError(f"{answer!r:.80} is no answer to this {dialog.kind}")
        except Exception as error:
            self._remark(f"on_dialog failed, so {dialog.title!r:.80} was cancelled", error)
            return None
        return answer

    def _remark(self, what: str, error: Exception) -> None:
        self._log(what, error)
        self._child.report(short_diagnostic(self._child.id, f"{what}: {explain_error(error)}"))

    def _log(self, what: str, error: BaseException) -> None:
        """The traceback goes as text, since the exception itself cannot be masked."""
        if TEXT_LOG.isEnabledFor(logging.DEBUG):
            text = f"{what}\n{''.join(traceback.format_exception(error)).rstrip()}"
            TEXT_LOG.debug("child %s: %s", self._child.id, self._child.masker.excerpt(text))


@protected_context
async def open_callbacks(
    child: ChildRecord,
    task: Task[object],
    place: AdmissionTicket,
    services: Services,
    spawn: Spawn,
    calling: Calling,
) -> AsyncIterator[Callbacks]:
    """Leaving waits for its calls and subagents, which were cancelled when its end was decided."""

    def named_agents() -> dict[str, str]:
        return child.attempt.resolved.agents() if child.attempt.resolved else {}

    session = task.context if isinstance(task.context, Persistent) else None
    async with AsyncExitStack() as at_last, open_transparent_nursery() as nursery:
        family = SubagentGroup(child, place, nursery)
        subagents = Subagents(
            spawn,
            services,
            functions=python_tools(task.tools),
            owner=session.session_id if session else child.id,
            session_folder=session.session_file.parent if session else None,
            named_agents=named_agents,
            nursery=nursery,
            waiting=partial(family.waiting_for, "subagents"),
        )
        at_last.push_async_callback(subagents.aclose)
        yield Callbacks(family, task, subagents, calling)
