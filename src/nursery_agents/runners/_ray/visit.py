"""The outpost's side of one child: the local runner's block, driven from afar."""

from contextlib import suppress
from functools import partial
from pathlib import Path

import attrs
import trio

from ..._commands import Commands
from ..._context import Independent, Persistent
from ..._lifecycle import StopReason
from ..._reports import Failed, Report, Resolved, Routed, Unsaved
from ..._scopes import explain_error, in_thread, open_transparent_nursery
from ..._services import Services
from ...pi.locate import CannotStartError
from ...process.duplex import Outbox
from .._contract import Agent, ChildRunner, Launch
from . import messages, parcel


class Visit:
    def __init__(
        self, child_id: str, packed: messages.Parcel, supervisor: Outbox, services: Services
    ) -> None:
        self._id = child_id
        self._parcel = packed
        self._task = packed.task
        self._supervisor = supervisor
        self._services = services
        self._commands = Commands(services)
        self._scope = trio.CancelScope()
        self._closing = trio.Event()
        self._open: tuple[Agent, trio.Nursery] | None = None
        self._calls: dict[int, trio.CancelScope] = {}
        self._resolved = Resolved()
        self._copy: Path | None = None  # Of its session.

    async def live(self, runner: ChildRunner | str) -> messages.Closed:
        """A `runner` that is text is the reason why there is none."""
        async with self._commands:
            try:
                with self._scope:
                    if isinstance(runner, str):
                        raise CannotStartError(runner)
                    await self._unpack()
                    await self._run(runner)
            except CannotStartError as error:
                self._report(Failed(error.stop_reason, str(error)))
            except Exception as error:
                self._blame_runner(error)
            closed = await self._pack_session()
        self._report(self._commands.reaped)
        return closed

    def receive(
        self, message: messages.Tell | messages.Call | messages.CancelCall | messages.Close
    ) -> None:
        if isinstance(message, messages.Close):
            self._closing.set()
            if message.is_cancelled:
                self._scope.cancel()
        elif self._open is not None:
            agent, nursery = self._open
            match message:
                case messages.Tell():
                    try:
                        getattr(agent, message.method)(*message.arguments)
                    except Exception as error:
                        self._blame_runner(error)
                case messages.Call():
                    self._calls[message.number] = trio.CancelScope()
                    nursery.start_soon(self._answer, agent, message)
                case messages.CancelCall() if message.number in self._calls:
                    self._calls[message.number].cancel()

    async def _unpack(self) -> None:
        task, context = self._task, self._task.context
        assert task.cwd is not None
        try:
            if task.worktree is not None and not await in_thread(task.cwd.is_dir):
                raise CannotStartError(
                    f"it cannot see the worktree {task.cwd}. A task with a worktree needs that "
                    "and its repository on a file system that the nodes share"
                )
            if not isinstance(context, Independent):
                folder = await self._commands.folder()  # Its keeper removes it, come what may.
                unpack = partial(parcel.unpack_session, context, self._parcel.session, folder)
                context = await in_thread(unpack)
                self._task, self._copy = attrs.evolve(task, context=context), context.session_file
        except OSError as error:
            raise CannotStartError(f"could not take the task: {error}") from None

    async def _run(self, runner: ChildRunner) -> None:
        launch = Launch(
            self._id,
            self._task,
            self._report,
            self._services,
            cwd_is_default=self._parcel.cwd_is_default,
            needs_price=self._parcel.needs_price,
            descent=self._parcel.descent,
        )
        self._report(Routed(runner.name, ""))
        async with runner.open(launch) as agent, open_transparent_nursery() as calls:
            agents: dict[str, str] = {}
            with suppress(OSError, ValueError):
                agents = await in_thread(self._resolved.agents) if self._task.delegate else {}
            self._open = (agent, calls)
            try:
                self._send(messages.Entered(self._id, agents))
                await self._closing.wait()
            finally:
                self._open = None
                calls.cancel_scope.cancel()

    async def _answer(self, agent: Agent, call: messages.Call) -> None:
        method = getattr(self._commands if call.method == "run" else agent, call.method)
        with self._calls[call.number]:
            try:
                value, error = await method(*call.arguments), None
            except (OSError, ValueError) as failure:
                if call.method == "start":  # It is to report its failures.
                    raise
                value, error = None, (OSError if call.method == "run" else ValueError)(str(failure))
            self._send(messages.Returned(self._id, call.number, value, error))
        del self._calls[call.number]

    async def _pack_session(self) -> messages.Closed:
        if self._copy is not None and isinstance(self._task.context, Persistent):
            try:
                pack = partial(parcel.pack_session, self._id, self._copy, self._parcel.session)
                return await in_thread(pack)
            except OSError as error:
                why = f"the session lacks this turn, as the node lost its copy: {error}"
                self._report(Unsaved(StopReason.SESSION_ERROR, why))
        return messages.Closed(self._id)

    def _blame_runner(self, error: Exception) -> None:
        self._report(Failed(StopReason.RUNNER_ERROR, f"the runner raised {explain_error(error)}"))

    def _report(self, report: Report) -> None:
        context = self._parcel.task.context
        if isinstance(report, Resolved):
            self._resolved, report = report, attrs.evolve(report, agents=dict)
        elif isinstance(report, Failed) and not isinstance(context, Independent) and self._copy:
            error = report.error.replace(str(self._copy), str(context.session_file))
            report = attrs.evolve(report, error=error)
        try:
            self._send(messages.Reported(self._id, report))
        except RecursionError:
            self._report(Failed(StopReason.PROTOCOL_ERROR, "an event is nested too deep to travel"))

    def _send(self, message: object) -> None:
        self._supervisor.send(messages.encode(message))
