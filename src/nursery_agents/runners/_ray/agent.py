"""The supervisor's side of a child that runs on a node."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import attrs
import trio

from ..._util.threads import in_thread
from ..._values.context import Persistent
from ..._values.events import Diagnostic
from ..._values.lifecycle import StopReason
from ..._values.refusals import is_bad_key
from ..._values.reports import Failed, Paused, Report, Resolved, Routed, Settled, Unsaved
from ..._values.start_errors import CannotStartError
from ...process.locks import WriterLock
from .._contract import Agent, Launch
from .._failures import failed_start
from .._session_lock import lock_session
from . import messages, packed_launch
from .connection import Reservation
from .link import FromWorker, Link
from .session_copy import save_session


class RemoteAgent(Agent):
    """An agent that passes each call on to the real agent on a node, and passes its reports back.

    Call `open_on_node` first, and `tear_down` in every case.
    """

    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._id = launch.child_id
        self._link: Link | None = None
        self._session_lock: WriterLock | None = None
        self._agent_descriptions: dict[str, str] = {}
        self._numbers = itertools.count()
        self._calls: dict[int, messages.Returned | None] = {}
        self._one_message_at_a_time = trio.StrictFIFOLock()
        self._news = trio.lowlevel.ParkingLot()
        self._held_for_life = ExitStack()
        self._was_sent = False
        self._has_arrived = False  # The node has sent its first message about this child.
        self._has_entered = False  # The local runner's `open` has been entered.
        self._closed: messages.Closed | None = None
        self._loss: Failed | None = None

    async def open_on_node(
        self,
        reservation: AbstractContextManager[Reservation],
        env: dict[str, str],
        shared_names: frozenset[str],
    ) -> None:
        """Wait for a node, send the launch there, and wait for the local runner's entry.

        Args:
            env: The variables to set on the node.
            shared_names: The node's variables whose values the supervisor has too.
        """
        task = self._launch.task
        try:
            link = await self._held_for_life.enter_context(reservation).wait(self._remark)
            if isinstance(link, Failed):
                self._launch.report(link)
                return
            self._link = link
            link.add_child(self._id, self)
            self._route(link.node.name)
            await link.wait_for_lease()
            if isinstance(task.context, Persistent):
                self._session_lock = await in_thread(partial(lock_session, task.context, self._id))
            async with link.one_large_launch if packed_launch.has_files(task) else nullcontext():
                packed = await in_thread(partial(packed_launch.pack, self._launch))
                link.send(messages.Open(self._id, packed, env, shared_names))
                del packed  # This may hold a whole session.
                self._was_sent = self._loss is None
                await self._until(lambda: self._has_arrived)
        except (CannotStartError, OSError, ValueError) as error:
            self._launch.report(failed_start("could not send the task", error))
        await self._until(lambda: self._has_entered)

    async def flush(self) -> None:
        """Have the node leave the local runner's block in the ordinary way, and wait for that."""
        self._send(messages.Close(self._id, is_cancelled=False))
        await self._until()

    async def tear_down(self) -> None:
        """Cancel the child on its node, wait until no process is left, and save the session."""
        self._send(messages.Close(self._id, is_cancelled=True))
        with trio.CancelScope(shield=True), self._held_for_life:
            await self._until()
            if self._link is not None:
                if self._was_sent and self._closed is None:  # The node was lost.
                    await self._link.gone.wait()
                self._link.remove_child(self._id)
            if self._session_lock is not None:
                await self._save_session()
                self._session_lock.release()

    async def start(self) -> None:
        await self._call("start")

    def prompt(self, text: str) -> None:
        self._send(messages.Tell(self._id, "prompt", (text,)))

    def reply(self, question: str, value: str | bool | None, error: str | None) -> None:
        self._send(messages.Tell(self._id, "reply", (question, value, error)))

    async def steer(self, text: str) -> bool:
        async with self._one_message_at_a_time:
            return bool(await self._call("steer", text))

    async def follow_up(self, text: str) -> bool:
        async with self._one_message_at_a_time:
            return bool(await self._call("follow_up", text))

    async def abort(self) -> None:
        await self._call("abort")

    def receive(self, message: FromWorker) -> None:
        match message:
            case messages.Reported():
                self._report(message.report)
                if self._has_arrived:  # No task waits for a later report.
                    return
            case messages.PausedOnNode():
                proceed = partial(self._send, messages.Proceed(self._id, message.number))
                self._launch.report(Paused(message.model, proceed, is_optional=message.is_optional))
            case messages.Entered():
                self._has_entered = True
                self._agent_descriptions = message.agents
            case messages.Returned() if message.number in self._calls:
                self._calls[message.number] = message
            case messages.Closed():
                self._closed = message
        self._has_arrived = True
        self._news.unpark_all()

    def lose_node(self, failure: Failed) -> None:
        if self._closed is None:
            self._loss = failure
            self._launch.report(failure)
            self._news.unpark_all()

    @property
    def _is_on_node(self) -> bool:
        return self._was_sent and self._closed is None and self._loss is None

    async def _until(self, is_done: Callable[[], bool] = lambda: False) -> None:
        """Wait until `is_done()` is true, or the child is no longer on its node."""
        while self._is_on_node and not is_done():
            await self._news.park()

    def _send(self, message: object) -> None:
        if self._is_on_node and self._link is not None:
            self._link.send(message)

    async def _call(self, method: str, *arguments: Any) -> Any:
        """Call a method on the node. Return None if the child is no longer on its node."""
        await trio.lowlevel.checkpoint()
        number = next(self._numbers)
        self._calls[number] = None
        self._send(messages.Call(self._id, number, method, arguments))
        try:
            await self._until(lambda: self._calls[number] is not None)
        finally:
            returned = self._calls.pop(number)
            if returned is None:
                self._send(messages.CancelCall(self._id, number))
        if returned is None:
            return None
        if returned.error is not None:
            raise returned.error
        return returned.value

    async def _run_command(
        self, argv: Sequence[str], cwd: Path, env: Mapping[str, str | None], answer: str | None
    ) -> tuple[int, str]:
        outcome: tuple[int, str] | None = await self._call("run", argv, cwd, env, answer)
        if outcome is None:
            raise OSError(f"could not run {argv[0]}: the child has left its node")
        return outcome

    async def _save_session(self) -> None:
        """Write what the node's copy of the session has gained, or report `Unsaved`."""
        session = self._launch.task.context
        assert isinstance(session, Persistent)
        if self._closed is None and self._loss is not None and self._was_sent:
            error = f"the session lacks this turn, as {self._loss.error}"
            self._launch.report(Unsaved(self._loss.stop_reason, error))
        elif self._closed is not None and self._closed.written:
            try:
                await in_thread(partial(save_session, session.session_file, self._closed))
            except OSError as failure:
                error = f"could not save this turn in {session.session_file}: {failure}"
                self._launch.report(Unsaved(StopReason.SESSION_ERROR, error))

    def _report(self, report: Report) -> None:
        """Pass on a report from the node, with the node's name where that helps the user."""
        assert self._link is not None
        node = self._link.node.name
        match report:
            case Routed():
                why = f": {report.reason}" if report.reason else ""
                self._route(f"{node}, {report.runtime}{why}")
                return
            case Resolved():
                report = attrs.evolve(report, agents=lambda: self._agent_descriptions)
            case Failed(StopReason.SPAWN_ERROR):
                report = attrs.evolve(report, error=f"on the node {node}: {report.error}")
            case Failed() | Settled() if is_bad_key(report.stop_reason, report.error):
                hint = f"The node {node} gets only the keys named in forward_env (--forward-env)."
                report = attrs.evolve(report, error=f"{report.error}\n{hint}")
        self._launch.report(report)

    def _route(self, where: str) -> None:
        self._launch.report(Routed("ray", f"on {where}", run_command=self._run_command))

    def _remark(self, text: str) -> None:
        self._launch.report(Diagnostic(child_id=self._id, text=text))
