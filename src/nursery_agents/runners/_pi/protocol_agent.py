"""The part of an agent that speaks Pi's RPC protocol, to a process or to a shared host."""

from abc import abstractmethod
from collections.abc import Awaitable, Callable
from functools import cached_property, partial
from typing import Final, TypeVar

import trio

from ..._util.json_fields import Record
from ..._util.threads import in_thread
from ..._util.waiters import Waiters
from ..._values import images
from ..._values.context import Persistent
from ..._values.events import Diagnostic
from ..._values.model import key_of
from ..._values.reports import Accepted, Exited, Failed, Report, Settled
from ..._values.sandbox import GuardedFiles
from ..._values.start_errors import CannotStartError
from ..._values.task import Task
from ...pi.agent_file import NamedAgent
from ...pi.expected import Expected
from ...pi.invocation import PiOptions
from ...pi.mcp_config import servers_for_pi
from ...pi.rpc import RpcClient
from ...pi.settings import LockedError
from ...process.keeper_client import KeeperClient
from ...process.locks import WriterLock
from .._capacity import Boot
from .._contract import Agent, Launch
from .._failures import failed_start, lost_keeper, report_end_of_keeper
from .._session_lock import lock_session, unlock_session
from .resolve import resolve

_T = TypeVar("_T")
# The seconds to wait before each new try, when one of Pi's files is locked. Together the waits
# outlast the 10 s after which Pi takes a lock away from a holder that has died.
_LOCK_WAITS: Final = (0.1, 0.4, 1.5, 3.0, 6.5)
_REPORTS_AFTER_BOOT: Final = (Accepted, Settled, Failed, Exited)


class ProtocolAgent(Agent):
    """The base of the agents that talk to Pi. A subclass starts Pi, carries the lines, and ends Pi.

    A runner calls `resolve` on entry, `flush` after a block that raised nothing, and `tear_down`
    in every case.

    Attributes:
        boot: Ends once Pi has accepted its prompt, or never will.
    """

    def __init__(self, launch: Launch, options: PiOptions) -> None:
        self.boot = Boot()
        self._launch = launch
        self._options = options
        self._task: Task[object] = launch.task
        self._named_agent: NamedAgent | None = None
        self._session_lock: WriterLock | None = None
        self._rpc = self._new_client()
        # What Pi's state must show before the first prompt. None again once Pi has passed.
        self._expected: Expected | None = None
        self._lock_waits = iter(_LOCK_WAITS)
        self._unsent_images: list[tuple[str, str]] = []
        self._changes = Waiters()
        self._has_settled = False
        self._is_gone = False

    async def resolve(self) -> None:
        """Find the task's named agent and session, and report `Resolved` or `Failed`."""
        self._task, self._named_agent = await resolve(
            self._launch,
            self._options.words,
            self._options.env,
            reads_sessions=True,
            guard=partial(self._when_unlocked, partial(self._guard_files, self._task)),
        )
        is_changed = self._task is not self._launch.task
        if is_changed and _secrets_for_pi(self._task) != _secrets_for_pi(self._launch.task):
            self._rpc = self._new_client()  # What a subagent inherits is known only now.

    @abstractmethod
    async def flush(self) -> None:
        """Give a persistent child that has settled the time to write its last entries."""

    @abstractmethod
    async def tear_down(self) -> None:
        """End all that the child has running. This is shielded and bounded."""

    def prompt(self, text: str) -> None:
        attached = self._unsent_images
        self._unsent_images = []
        self._has_settled = False
        needs_state = self._expected is not None and self._expected.needs_state
        self._rpc.prompt(text, attached, self._check_state if needs_state else None)

    def reply(self, question: str, value: str | bool | None, error: str | None) -> None:
        if not self._is_gone:
            self._rpc.reply(question, value, error)

    async def steer(self, text: str) -> bool:
        return await self._queue("steer", text)

    async def follow_up(self, text: str) -> bool:
        return await self._queue("follow_up", text)

    @cached_property
    def _one_message_at_a_time(self) -> trio.StrictFIFOLock:
        return trio.StrictFIFOLock()

    async def _queue(self, command: str, text: str) -> bool:
        async with self._one_message_at_a_time:
            if not self._is_busy:
                return False
            receipt = self._rpc.queue(command, text)
            while not receipt.answered and self._is_busy:
                await self._changes.wait()
        if receipt.error is not None:
            raise ValueError(f"Pi refused the message: {receipt.error}")
        return receipt.in_time

    async def abort(self) -> None:
        await trio.lowlevel.checkpoint()
        if self._is_busy:
            self._rpc.abort()
        while self._is_busy:
            await self._changes.wait()

    def receive(self, data: bytes) -> None:
        """Take the next piece of Pi's output."""
        self._rpc.receive(data)
        self._changes.wake_all()

    @property
    def _is_busy(self) -> bool:
        return not self._is_gone and self._rpc.busy

    @abstractmethod
    def _send(self, line: bytes) -> None:
        """Queue a line for Pi."""

    @abstractmethod
    def _warnings(self, state: Record) -> str:
        """Return all of the warnings that Pi had given by the time that it sent `state`."""

    def _guard_files(self, task: Task[object]) -> GuardedFiles:
        """Check a task with a sandbox, and return what its commands must not reach. May block."""
        return GuardedFiles()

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
            secrets=_secrets_for_pi(self._task),
            on_login_question=self._answer_login_question,
        )

    def _answer_login_question(self, question: str) -> None:
        """Tell Pi that its login never changes. Only a Pi in a sandbox has reason to ask."""
        self.reply(question, "null", None)

    def _check_state(self, state: Record) -> bool:
        """Return whether Pi has taken all that the task asks for, and so may get its prompt."""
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
        return await self._retry_if_locked(partial(in_thread, prepare))

    async def _retry_if_locked(self, prepare: Callable[[], Awaitable[_T]]) -> _T:
        while True:
            try:
                return await prepare()
            except LockedError:
                seconds = next(self._lock_waits, None)
                if seconds is None:
                    raise
            await trio.sleep(seconds)

    def _note_gone(self) -> None:
        """Note that Pi will send nothing more, and wake every task that waits for Pi."""
        self._is_gone = True
        self._changes.wake_all()

    @property
    def _lock_for_keepers(self) -> int | None:
        """The session's or the worktree's lock, which the child's keepers must hold too.

        One descriptor is enough, because a persistent child has no worktree.
        """
        return self._session_lock.fd if self._session_lock else self._launch.folder_lock

    async def _load_images_and_lock_session(self) -> None:
        task = self._task
        if task.images:
            assert task.cwd is not None
            load = partial(images.load, task.images, task.cwd, self._options.max_line_bytes)
            self._unsent_images = await in_thread(load)
        if isinstance(task.context, Persistent):
            lock = partial(lock_session, task.context, self._launch.child_id)
            self._session_lock = await in_thread(lock)

    def _finish_teardown(self, keeper: KeeperClient | None) -> None:
        """Unlock the session, and report what the keeper ended. Call this once it has closed."""
        self.boot.end()
        if self._session_lock is not None:
            unlock_session(self._session_lock, keeper)
        if keeper is not None:
            report_end_of_keeper(keeper, self._launch.child_id, self._report)

    def _report_failed_start(self, error: Exception) -> None:
        self._report(failed_start("could not start Pi", error))

    def _report_lost_keeper(self, how: str) -> None:
        self._report(lost_keeper(how))

    def _remark(self, text: str) -> None:
        self._report(Diagnostic(child_id=self._launch.child_id, text=text))

    def _report(self, report: Report) -> None:
        if isinstance(report, _REPORTS_AFTER_BOOT):
            self.boot.end()
            if isinstance(report, Settled):
                self._has_settled = True
        self._launch.report(report)


def _secrets_for_pi(task: Task[object]) -> dict[str, str | None]:
    """Return what our extension may ask for, by the kind of its question."""
    return {"key": key_of(task.model), "mcp": servers_for_pi(task.mcp) if task.mcp else None}
