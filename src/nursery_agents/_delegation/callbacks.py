"""Answering what an agent asks: approvals, calls of the supervisor's tools, and dialogs."""

import logging
import math
import traceback
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack
from contextvars import copy_context
from functools import partial
from typing import Any, Final, cast

import trio
from trio.lowlevel import enable_ki_protection

from .._child.observers import serving
from .._child.record import ChildRecord
from .._limits.admission import AdmissionTicket
from .._tools.answers import answer_format
from .._tools.questions import Dialog, ToolRequest
from .._tools.subagent_tool import SubagentCall
from .._tools.tools import (
    MAX_OUTPUT_CHARS,
    SUBAGENT_TOOL,
    ToolError,
    as_output,
    python_tools,
    read_arguments,
    unpack_arguments,
)
from .._tools.user_functions import is_async_function
from .._util.logging import TEXT_LOG
from .._util.scopes import open_transparent_nursery, protected_context
from .._util.services import Services
from .._values.context import Persistent
from .._values.permissions import Permissions
from .._values.reports import Asked, Withdrawn
from .._values.sizes import short_diagnostic
from .._values.task import Task
from .subagent_group import CallOrigin, CurrentCall, SubagentGroup
from .subagents import Spawn, Subagents
from .user_code import AsyncCaller, UserCodeError, call_function, call_user_code

_MAX_OPEN_QUESTIONS: Final = 1000


class Callbacks:
    """Answers the questions of one attempt's agent, each in a task of the child's own nursery."""

    def __init__(
        self,
        group: SubagentGroup,
        task: Task[object],
        subagents: Subagents,
        current_call: CurrentCall,
        call_async: AsyncCaller,
    ) -> None:
        self._group = group
        self._child = group.parent
        self._attempt = group.parent.attempt
        self._task = task
        self._subagents = subagents
        self._current_call = current_call
        self._call_async = call_async
        self._calls_in_threads = 0
        # A question may come from a task that serves many children, such as a shared host's reader.
        self._context_of_spawn = copy_context()
        # A withdrawn question still gets a reply, so the search for its answer has its own scope.
        self._open: dict[str, trio.CancelScope] = {}
        self._scopes: set[trio.CancelScope] = set()  # Each covers one question and its reply.
        self._attempt.send_questions_to(self._take)
        self._attempt.on_decide(self._stop)

    async def wait_for_subagents(self) -> str | None:
        """Wait for the subagents of a settled agent. Return the answers that it has not seen."""
        with self._attempt.until_decided():
            await self._group.wait_for_all()
            await self._group.take_slot_back()
            news = self._subagents.take_news()
            if news is not None:
                return news.text
        return None

    async def run_check(self, check: Callable[[], object]) -> str | None:
        """Call a `verify` function, wait for its subagents, and return its failure, if any."""

        async def judge() -> str | None:
            outcome = await self._call_function(check)
            if outcome is None or outcome is True:
                return None
            if outcome is False or isinstance(outcome, str):
                return str(outcome or "It gave no reason.")
            kind = f"{type(outcome).__module__}.{type(outcome).__name__}".removeprefix("builtins.")
            # The value's own `__str__` may raise.
            return f"It returned {outcome} ({kind}), and only None or Python's own True passes."

        token = self._current_call.set(CallOrigin(self._group, self._permissions, is_check=True))
        try:
            with self._group.waiting_for("check"), serving(self._child, None):
                complaint = await call_user_code(judge)
        except UserCodeError as failure:
            complaint = str(failure)
        finally:
            self._current_call.reset(token)
        await self._group.wait_for_all()
        await self._group.take_slot_back()
        return complaint

    @property
    def _permissions(self) -> Permissions:
        assert self._attempt.permissions is not None
        return self._attempt.permissions

    def _take(self, report: Asked | Withdrawn) -> None:
        if isinstance(report, Withdrawn):
            if report.id in self._open:
                self._open[report.id].cancel()
        elif self._attempt.cause is not None:
            # An extension's shutdown hook may open a dialog, which needs a reply. A tool call gets
            # no reply, and ends when the agent is aborted.
            if report.kind == "dialog":
                self._reply(report, None, None)
        elif len(self._open) >= _MAX_OPEN_QUESTIONS:
            self._reply(report, None, f"{_MAX_OPEN_QUESTIONS:,} other calls are under way.")
        else:
            self._open[report.id] = trio.move_on_after(report.timeout or math.inf)
            scope = trio.CancelScope()
            self._scopes.add(scope)
            self._context_of_spawn.run(
                lambda: self._group.nursery.start_soon(self._serve, report, scope, name=report.name)
            )

    def _stop(self) -> None:
        for scope in self._scopes:
            scope.cancel()
        if self._calls_in_threads:
            # A thread cannot be cancelled, and may be waiting for a child that needs this slot.
            self._group.ticket.step_aside()

    async def _call_function(self, function: Callable[[], object]) -> Any:
        threads = 0 if is_async_function(function) else 1
        self._calls_in_threads += threads
        try:
            return await call_function(self._call_async, function)
        finally:
            self._calls_in_threads -= threads

    @enable_ki_protection
    async def _serve(self, asked: Asked, scope: trio.CancelScope) -> None:
        """Answer one question, and reply to the agent."""
        permissions = self._permissions
        if asked.kind == "approve":
            permissions = permissions.for_approver()
        self._current_call.set(CallOrigin(self._group, permissions))
        value: str | bool | None = None
        error: str | None = "It was cancelled."
        with scope:
            with self._open[asked.id], serving(self._child, asked.call_id):
                await trio.lowlevel.checkpoint_if_cancelled()
                try:
                    value = await self._answer(asked)
                    error = None
                except ToolError as failure:
                    error = str(failure)[:MAX_OUTPUT_CHARS]
            del self._open[asked.id]
            await self._group.take_slot_back()
            # A reply to a child that is being stopped would set off its next step.
            await trio.lowlevel.checkpoint_if_cancelled()
            self._reply(asked, value, error)
        self._scopes.remove(scope)

    def _reply(self, asked: Asked, value: str | bool | None, error: str | None) -> None:
        if self._attempt.agent is not None:
            self._attempt.agent.reply(asked.id, value, error)

    async def _answer(self, asked: Asked) -> str | bool | None:
        if asked.kind == "dialog":
            return await self._answer_dialog(asked)
        request = ToolRequest(
            child_id=self._child.id,
            call_id=asked.call_id,
            name=asked.name,
            arguments=self._arguments_of(asked),
            cwd=self._permissions.cwd,
        )
        if asked.kind == "approve":
            return await self._approve(request)
        if asked.name == SUBAGENT_TOOL and self._task.delegate and asked.caller is not None:
            call = await read_arguments(answer_format(SubagentCall), request.arguments)
            return await self._subagents.handle_call(call, asked.caller, self._permissions)
        return await self._call(request)

    def _arguments_of(self, asked: Asked) -> dict[str, Any]:
        """Return the arguments in the form that the tool gets, which is the form to approve."""
        if asked.name == SUBAGENT_TOOL and self._task.delegate:
            return unpack_arguments(answer_format(SubagentCall), asked.arguments)
        tool = python_tools(self._task.tools).get(asked.name)
        if tool is None:
            return asked.arguments
        return unpack_arguments(tool.parameters, asked.arguments)

    async def _approve(self, request: ToolRequest) -> bool:
        approve = self._permissions.task.approve
        assert approve is not None

        async def ask() -> bool | str:
            verdict = await self._call_function(partial(approve, request))
            if not isinstance(verdict, bool | str):
                raise TypeError(f"it must return True, False or a reason, not {verdict!r:.80}")
            return verdict

        try:
            with self._group.waiting_for("approval"):
                verdict = await call_user_code(ask)
        except UserCodeError as failure:
            self._report_failure(f"approve failed, so {request.name} was denied", failure)
            raise ToolError("Denied: the approval could not be obtained.") from None
        if verdict is not True:
            raise ToolError(f"Denied: {verdict}" if verdict else "Denied.")
        return True

    async def _call(self, request: ToolRequest) -> str:
        tool = python_tools(self._task.tools).get(request.name)
        if tool is None:
            raise ToolError(f"Tool {request.name} not found")
        call = await tool.bind(request)

        async def run() -> str:
            return as_output(await self._call_function(call))

        try:
            with self._group.waiting_for("tool"):
                return await call_user_code(run)
        except UserCodeError as failure:
            if isinstance(failure.error, ToolError):
                # Raising the user's own error here would make a reference cycle with `failure`.
                raise ToolError(str(failure.error)) from None
            self._log(f"the tool {tool} raised", failure.error)
            raise ToolError(str(failure)) from None

    async def _answer_dialog(self, asked: Asked) -> str | bool | None:
        on_dialog = self._permissions.task.on_dialog
        assert on_dialog is not None
        dialog = Dialog(child_id=self._child.id, kind=cast("Any", asked.name), **asked.arguments)

        async def ask() -> str | bool | None:
            answer: str | bool | None = await self._call_function(partial(on_dialog, dialog))
            if not _fits(answer, dialog):
                raise ValueError(f"{answer!r:.80} is no answer to this {dialog.kind}")
            return answer

        try:
            with self._group.waiting_for("dialog"):
                return await call_user_code(ask)
        except UserCodeError as failure:
            what = f"on_dialog failed, so {dialog.title!r:.80} was cancelled"
            self._report_failure(what, failure)
            return None

    def _report_failure(self, what: str, failure: UserCodeError) -> None:
        self._log(what, failure.error)
        self._child.observe(short_diagnostic(self._child.id, f"{what}: {failure}"))

    def _log(self, what: str, error: BaseException) -> None:
        """Log a traceback as text, since the exception itself cannot be masked."""
        if TEXT_LOG.isEnabledFor(logging.DEBUG):
            text = f"{what}\n{''.join(traceback.format_exception(error)).rstrip()}"
            TEXT_LOG.debug("child %s: %s", self._child.id, self._attempt.masker.excerpt(text))


def _fits(answer: object, dialog: Dialog) -> bool:
    """Return whether a value is a possible answer to a dialog."""
    if answer is None:
        return True
    if dialog.kind == "confirm":
        return isinstance(answer, bool)
    return isinstance(answer, str) and (dialog.kind != "select" or answer in dialog.options)


@protected_context
async def open_callbacks(
    child: ChildRecord,
    task: Task[object],
    ticket: AdmissionTicket,
    services: Services,
    spawn: Spawn,
    current_call: CurrentCall,
    call_async: AsyncCaller,
) -> AsyncIterator[Callbacks]:
    """Open the nursery of an attempt's calls and subagents.

    Once the attempt's stop reason is fixed, its calls and subagents are cancelled, so all shut
    down in parallel. Leaving the block waits for them.
    """

    def named_agents() -> dict[str, str]:
        return child.attempt.resolved.agents() if child.attempt.resolved else {}

    session = task.context if isinstance(task.context, Persistent) else None
    async with AsyncExitStack() as after_nursery, open_transparent_nursery() as nursery:
        group = SubagentGroup(child, ticket, nursery)
        subagents = Subagents(
            spawn,
            services,
            functions=python_tools(task.tools),
            owner=session.session_id if session else child.id,
            session_folder=session.session_file.parent if session else None,
            named_agents=named_agents,
            nursery=nursery,
            waiting=partial(group.waiting_for, "subagents"),
        )
        after_nursery.push_async_callback(subagents.aclose)
        yield Callbacks(group, task, subagents, current_call, call_async)
