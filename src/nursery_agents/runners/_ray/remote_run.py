"""The node's side of a child that runs on a node."""

import itertools
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Final

import attrs
import trio

from ..._secrets.masker import Masker
from ..._secrets.masking import EventMasker, mask_ending
from ..._util.scopes import open_transparent_nursery
from ..._util.services import Services
from ..._util.text import explain_error
from ..._util.threads import in_thread
from ..._values import events
from ..._values.context import Forked, Persistent
from ..._values.lifecycle import StopReason
from ..._values.reports import (
    Failed,
    Paused,
    Remembered,
    Report,
    Resolved,
    Routed,
    Unsaved,
    guarded_files_of,
)
from ..._values.start_errors import CannotStartError
from ..._workspace.commands import Commands, open_commands
from ...process.duplex import Outbox
from .._contract import Agent, ChildRunner, Launch
from . import messages, packed_launch
from .node_sandbox import NodeSandbox
from .session_copy import SessionCopy

# These events may be dropped, since their loss changes no answer, message or usage.
_EXPENDABLE: Final = (events.TextDelta, events.ThinkingDelta, events.ToolUpdated, events.Activity)


class RemoteRun:
    """One child in the local runner's block, which the supervisor drives by messages.

    Args:
        packed: The pickled `PackedLaunch`.
        masker: Has the secrets that only this node knows, and that must not leave the node.
        is_behind: Says whether the link is so slow that expendable events should be dropped.
        sandbox: What the child's sandbox needs to know of this node.
    """

    def __init__(
        self,
        child_id: str,
        packed: bytes,
        masker: Masker,
        supervisor: Outbox,
        services: Services,
        is_behind: Callable[[], bool],
        sandbox: NodeSandbox,
    ) -> None:
        self._id = child_id
        self._masker = masker
        self._masking = EventMasker(masker)
        self._packed = packed
        self._supervisor = supervisor
        self._services = services
        self._is_behind = is_behind
        self._sandbox = sandbox
        self._commands: Commands | None = None
        self._scope = trio.CancelScope()
        self._closing = trio.Event()
        self._agent: Agent | None = None
        self._nursery: trio.Nursery | None = None  # Set only while calls are taken.
        self._calls: dict[int, trio.CancelScope] = {}
        self._pauses: dict[int, Paused] = {}
        self._pause_numbers = itertools.count()
        self._resolved = Resolved()
        self._missed: Counter[str] = Counter()
        self._session: SessionCopy | None = None

    async def run(self, runner: Callable[[], ChildRunner]) -> messages.Closed:
        """Run the child until it is closed. `runner` may raise `CannotStartError`."""
        # This keeper removes the session's copy even if the worker dies. A kill spares the keeper,
        # so that the session's changes can still be sent back.
        async with Commands(self._services, spared=True) as scratch:
            with self._scope:
                try:
                    local = runner()
                    launch = await self._unpack(scratch)
                    async with open_commands(
                        self._services, launch.task, None, self._report
                    ) as commands:
                        self._commands = commands.for_task
                        await self._open_agent(local, launch)
                except CannotStartError as error:
                    self._report(Failed(error.stop_reason, str(error)))
                except Exception as error:
                    self._blame_runner(error)
            self._agent = None
            return await self._close()

    def receive(self, message: messages.ToChild) -> None:
        match message:
            case messages.Proceed():
                self._pauses.pop(message.number).proceed()
            case messages.Close():
                self._closing.set()
                if message.is_cancelled:
                    self._scope.cancel()
            case messages.Tell() if self._agent is not None:  # A shutdown hook may want a reply.
                try:
                    getattr(self._agent, message.method)(*message.arguments)
                except Exception as error:
                    self._blame_runner(error)
            case messages.Call() if self._nursery is not None:
                self._calls[message.number] = trio.CancelScope()
                self._nursery.start_soon(self._answer, message)
            case messages.CancelCall() if message.number in self._calls:
                self._calls[message.number].cancel()

    async def _unpack(self, scratch: Commands) -> Launch:
        packed: messages.PackedLaunch = packed_launch.unpickle(self._packed, "a part of the task")
        self._packed = b""  # The pickle may hold a whole session.
        task = self._sandbox.applied_to(packed.task)
        context = task.context
        assert task.cwd is not None
        try:
            if task.worktree is not None and not await in_thread(task.cwd.is_dir):
                raise CannotStartError(
                    f"it cannot see the worktree {task.cwd}. A task with a worktree needs that "
                    "and its repository on a file system that the nodes share"
                )
            if isinstance(context, Forked | Persistent):
                copy = partial(SessionCopy, context, packed.session, await scratch.folder())
                self._session = await in_thread(copy)
                task = attrs.evolve(task, context=self._session.context)
        except OSError as error:
            raise CannotStartError(f"could not take the task: {error}") from None
        return Launch(
            self._id,
            task,
            self._report,
            services=self._services,
            cwd_is_default=packed.cwd_is_default,
            needs_price=packed.needs_price,
            ancestry=packed.ancestry,
            earlier_endings=packed.earlier_endings,
            saves_before_tools=packed.saves_before_tools,
        )

    async def _open_agent(self, runner: ChildRunner, launch: Launch) -> None:
        """Stay in the runner's block, and take calls, until the supervisor sends `Close`."""
        self._report(Routed(runner.name, ""))
        async with runner.open(launch) as self._agent, open_transparent_nursery() as nursery:
            agents: dict[str, str] = {}
            with suppress(OSError, ValueError):
                agents = await in_thread(self._resolved.agents) if launch.task.delegate else {}
            self._nursery = nursery
            try:
                self._send(messages.Entered(self._id, agents))
                await self._closing.wait()
            finally:
                self._nursery = None
                nursery.cancel_scope.cancel()

    async def _answer(self, call: messages.Call) -> None:
        method = getattr(self._commands if call.method == "run" else self._agent, call.method)
        with self._calls[call.number]:
            try:
                value = await method(*call.arguments)
            except (OSError, ValueError) as failure:
                if call.method == "start":  # The contract has `start` report its failures.
                    raise
                # The plain classes, because the supervisor may be unable to import a subclass.
                error = OSError(str(failure)) if call.method == "run" else ValueError(str(failure))
                self._send(messages.Returned(self._id, call.number, None, error))
            else:
                if call.method == "run":
                    value = value._replace(output=self._masker.excerpt(value.output))
                self._send(messages.Returned(self._id, call.number, value, None))
        del self._calls[call.number]

    async def _close(self) -> messages.Closed:
        """Build the last message, which has what a persistent session has gained."""
        if self._session is not None and isinstance(self._session.context, Persistent):
            try:
                return messages.Closed(self._id, *await in_thread(self._session.changes))
            except OSError as error:
                why = f"the session lacks this turn, as the node lost its copy: {error}"
                self._report(Unsaved(StopReason.SESSION_ERROR, why))
        return messages.Closed(self._id)

    def _blame_runner(self, error: Exception) -> None:
        self._report(Failed(StopReason.RUNNER_ERROR, f"the runner raised {explain_error(error)}"))

    def _report(self, report: Report) -> None:
        if isinstance(report, events.Event):
            for event in self._masking.take(report):
                self._pass_on(event)
        elif isinstance(report, Paused):
            number = next(self._pause_numbers)
            self._pauses[number] = report
            self._send(messages.PausedOnNode(self._id, number, report.model, report.is_optional))
        elif isinstance(report, Remembered):
            self._pass_on(attrs.evolve(report, lines=self._masker.json_lines(report.lines)))
        else:
            self._pass_on(mask_ending(self._masker, report))

    def _pass_on(self, report: Report) -> None:
        if isinstance(report, _EXPENDABLE) and self._is_behind():
            self._missed[report.type] += 1
            return
        if self._missed:
            counts = dict(self._missed)
            self._missed.clear()
            self._report(events.Missed(child_id=self._id, counts=counts))
        if isinstance(report, Resolved):
            self._resolved = report
            if self._commands is not None:
                self._commands.guard(guarded_files_of(report))
            report = attrs.evolve(report, agents=dict)  # `Entered` carries the descriptions.
        elif isinstance(report, Failed) and self._session is not None:
            report = attrs.evolve(report, error=self._session.name_original(report.error))
        try:
            self._send(messages.Reported(self._id, report))
        except RecursionError:
            self._report(
                Failed(StopReason.PROTOCOL_ERROR, "an event is nested too deep to be sent")
            )

    def _send(self, message: object) -> None:
        self._supervisor.send(messages.encode(message))
