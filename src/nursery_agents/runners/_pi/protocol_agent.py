"""What is the same for every agent that speaks Pi's RPC, whatever carries it."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Final, TypeVar

import trio

from ..._util.scopes import in_thread
from ..._values import images
from ..._values.context import Persistent
from ..._values.events import Diagnostic
from ..._values.lifecycle import StopReason
from ..._values.reports import Accepted, Exited, Failed, Reaped, Report, Settled
from ..._values.task import Task
from ...pi.agent_file import NamedAgent
from ...pi.expected import Expected
from ...pi.invocation import PiOptions
from ...pi.locate import CannotStartError
from ...pi.rpc import RpcClient
from ...pi.settings import LockedError
from ...pi.translate import Record
from ...process.keeper_client import KeeperClient
from ...process.limits import name_limit
from ...process.locks import WriterLock
from .._contract import Agent, Launch
from .failures import failed_start
from .resolve import resolve
from .session_lock import lock_session

_T = TypeVar("_T")
# The seconds before each new try after a lock. Together they outlast the 10 s after which Pi
# takes a lock away from a holder that has died.
_LOCK_WAITS: Final = (0.1, 0.4, 1.5, 3.0, 6.5)


class ProtocolAgent(Agent):
    def __init__(self, launch: Launch, options: PiOptions) -> None:
        self.booted = trio.Event()
        self._launch = launch
        self._options = options
        self._task: Task[object] = launch.task
        self._named: NamedAgent | None = None
        self._lock: WriterLock | None = None
        self._rpc = self._new_client()
        self._expected: Expected | None = None  # None again once Pi has been found to have it.
        self._lock_waits = iter(_LOCK_WAITS)
        self._images: list[tuple[str, str]] = []
        self._changes = trio.lowlevel.ParkingLot()
        self._one_message_at_a_time = trio.StrictFIFOLock()
        self._settled = self._gone = False

    async def resolve(self) -> None:
        self._task, self._named = await resolve(
            self._launch, self._options.words, self._options.env, reads_sessions=True
        )

    @abstractmethod
    async def flush(self) -> None:
        """Give a persistent child that has settled time for its last entries."""

    @abstractmethod
    async def tear_down(self) -> None: ...

    def prompt(self, text: str) -> None:
        attached, self._images, self._settled = self._images, [], False
        needs_state = self._expected is not None and self._expected.needs_state
        self._rpc.prompt(text, attached, self._has_taken_all if needs_state else None)

    def reply(self, question: str, value: str | bool | None, error: str | None) -> None:
        if not self._gone:
            self._rpc.reply(question, value, error)

    async def steer(self, text: str) -> bool:
        return await self._queue("steer", text)

    async def follow_up(self, text: str) -> bool:
        return await self._queue("follow_up", text)

    async def _queue(self, command: str, text: str) -> bool:
        async with self._one_message_at_a_time:
            if not self._busy:
                return False
            receipt = self._rpc.queue(command, text)
            while not receipt.answered and self._busy:
                await self._changes.park()
        if receipt.error is not None:
            raise ValueError(f"Pi refused the message: {receipt.error}")
        return receipt.in_time

    async def abort(self) -> None:
        await trio.lowlevel.checkpoint()
        if self._busy:
            self._rpc.abort()
        while self._busy:
            await self._changes.park()

    def receive(self, data: bytes) -> None:
        self._rpc.receive(data)
        if self._changes:
            self._changes.unpark_all()

    @property
    def _busy(self) -> bool:
        return self._rpc.busy and not self._gone

    @abstractmethod
    def _send(self, line: bytes) -> None: ...

    @abstractmethod
    def _warnings(self, state: Record) -> str:
        """All that Pi had warned of when it gave `state`."""

    def _new_client(self) -> RpcClient:
        launch = self._launch
        return RpcClient(
            launch.child_id,
            self._send,
            self._report,
            max_line_bytes=self._options.max_line_bytes,
            allow_stray_lines=self._options.allow_stray_lines,
            allow_commands=launch.task.allow_commands,
            needs_price=launch.needs_price,
            answers_dialogs=launch.task.on_dialog is not None,
        )

    def _has_taken_all(self, state: Record) -> bool:
        """Compare Pi's state with what was asked. Only then is the first prompt sent."""
        assert self._expected is not None
        try:
            remark = self._expected.check(state, self._warnings(state))
        except CannotStartError as error:
            self._refuse(error)
            return False
        self._expected = None
        if remark is not None:
            self._remark(remark)
        return True

    def _refuse(self, error: CannotStartError) -> None:
        self._report(Failed(error.stop_reason, str(error)))

    async def _when_unlocked(self, prepare: Callable[[], _T]) -> _T:
        """Call `prepare` in a thread, and try again later if one of Pi's files is locked."""
        try:
            return await in_thread(prepare)
        except LockedError:
            if (seconds := next(self._lock_waits, None)) is None:
                raise
        await trio.sleep(seconds)
        return await self._when_unlocked(prepare)

    def _note_gone(self) -> None:
        self._gone = True
        self._changes.unpark_all()

    @property
    def _held(self) -> int | None:
        """The lock that its keepers hold too. A persistent child has no worktree."""
        return self._lock.fd if self._lock else self._launch.folder_lock

    async def _prepare(self) -> None:
        if self._task.images:
            assert self._task.cwd is not None
            where = (self._task.images, self._task.cwd, self._options.max_line_bytes)
            self._images = await in_thread(partial(images.load, *where))
        if isinstance(session := self._task.context, Persistent):
            self._lock = await in_thread(partial(lock_session, session, self._launch.child_id))

    def _let_go(self, keeper: KeeperClient | None) -> None:
        """Call this last, once the child's keeper has closed."""
        self.booted.set()
        end, unaccounted = (keeper.end, keeper.unaccounted) if keeper else (None, False)
        if self._lock is not None:
            if unaccounted or (end and end.survivors):
                self._lock.leave_to_others()
            else:
                self._lock.release()
        if end is not None:
            self._report(Reaped(end.leftovers, end.survivors))
            if end.survivors:
                self._remark(f"these processes outlasted SIGKILL: {list(end.survivors)}")
        elif unaccounted:
            self._remark("processes may be left, as no keeper lived to end them")

    def _report_failed_start(self, error: Exception) -> None:
        self._report(failed_start("could not start Pi", error))

    def _report_lost_keeper(self, how: str) -> None:
        error = name_limit(f"the process that kept this child {how}")
        self._report(Failed(StopReason.KEEPER_LOST, error))

    def _remark(self, text: str) -> None:
        self._report(Diagnostic(child_id=self._launch.child_id, text=text))

    def _report(self, report: Report) -> None:
        if isinstance(report, _PAST_BOOT):
            self.booted.set()
            self._settled = self._settled or isinstance(report, Settled)
        self._launch.report(report)


_PAST_BOOT = (Accepted, Settled, Failed, Exited)
