"""Where Pi's protocol meets a real process."""

import os
from functools import partial

import trio
from trio.lowlevel import enable_ki_protection

from .._context import Persistent
from .._lifecycle import StopReason
from .._reports import Accepted, Exited, Failed, Reaped, Report, Settled, Spawned
from .._scopes import in_thread
from ..events import Diagnostic
from ..pi.agent_file import NamedAgent
from ..pi.invocation import PiOptions, prepare
from ..pi.locate import CannotStartError
from ..pi.rpc import RpcClient
from ..process.lifeline import Lifeline
from ..process.locks import LockedError, WriterLock
from ..process.pipes import Pipes
from ..process.wardens import Wardens
from ._contract import Agent, Launch
from ._ladder import Graces, climb_ladder, exits_by_itself
from ._resolve import resolve


class RpcAgent(Agent):
    def __init__(
        self,
        launch: Launch,
        options: PiOptions,
        graces: Graces,
        wardens: Wardens,
        nursery: trio.Nursery,
    ) -> None:
        self.booted = trio.Event()
        self._launch = launch
        self._task = launch.task
        self._named: NamedAgent | None = None
        self._lock: WriterLock | None = None
        self._options = options
        self._graces = graces
        self._wardens = wardens
        self._nursery = nursery
        self._keeper = Lifeline(
            wardens,
            nursery,
            terminate_grace=graces.terminate,
            kill_grace=graces.kill,
            on_lost=self._report_lost_keeper,
        )
        self._pipes: Pipes | None = None
        self._rpc = RpcClient(
            launch.child_id,
            self._send,
            self._report,
            max_line_bytes=options.max_line_bytes,
            allow_stray_lines=options.allow_stray_lines,
            allow_commands=launch.task.allow_commands,
        )
        self._changes = trio.lowlevel.ParkingLot()
        self._one_message_at_a_time = trio.StrictFIFOLock()
        self._serving = self._settled = self._gone = False

    async def resolve(self) -> None:
        args, env = (*(self._options.command or ()), *self._options.args), self._options.env
        self._task, self._named = await resolve(self._launch, args, env, reads_sessions=True)

    async def start(self) -> None:
        child_id, task = self._launch.child_id, self._task
        try:
            if isinstance(task.context, Persistent):
                self._lock = await in_thread(partial(_lock_session, task.context, child_id))
            self._pipes = Pipes()
            root = await self._wardens.swept_root(self._options.env.get("TMPDIR"))
            lock = self._lock.fd if self._lock else None
            tmp = await self._keeper.open(root, self._pipes.far_ends, lock)
            self._pipes.close_far_ends()
            call = await in_thread(
                partial(prepare, child_id, task, self._named, self._options, tmp, root)
            )
            if call.warning is not None:
                self._remark(call.warning)
            leader = await self._keeper.spawn(call.argv, call.cwd, call.env)
        except (CannotStartError, OSError, ValueError) as error:
            reason = getattr(error, "stop_reason", StopReason.SPAWN_ERROR)
            self._report(Failed(reason, f"could not start Pi: {error}"))
            return
        self._serving = True
        self._nursery.start_soon(self._serve, self._pipes)
        self._report(Spawned(*leader))

    def prompt(self, text: str) -> None:
        self._rpc.prompt(text)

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

    @property
    def _busy(self) -> bool:
        return self._rpc.busy and not self._gone

    async def flush(self) -> None:
        if self._settled and self._lock is not None and self._pipes is not None:
            seconds = self._graces.flush
            if not await exits_by_itself(self._keeper, self._pipes, seconds):
                self._remark(f"Pi did not exit within the flush timeout of {seconds:g} s")

    async def tear_down(self) -> None:
        if self._pipes is not None:
            abort = self.abort if self._rpc.accepted else None
            await climb_ladder(self._keeper, self._pipes, abort, self._graces)
            if not self._serving:
                self._pipes.close()
        self.booted.set()
        if self._lock is not None:
            if self._keeper.unaccounted or (self._keeper.end and self._keeper.end.survivors):
                self._lock.leave_to_others()
            else:
                self._lock.release()
        if (end := self._keeper.end) is not None:
            self._report(Reaped(end.leftovers, end.survivors))
            if end.survivors:
                self._remark(f"these processes outlasted SIGKILL: {list(end.survivors)}")
        elif self._keeper.unaccounted:
            self._remark("processes may be left, as no keeper lived to end them")

    @enable_ki_protection
    async def _serve(self, pipes: Pipes) -> None:
        try:
            await pipes.serve(self._receive, self._keeper.wait_for_exit)
        finally:
            pipes.close()
            self._gone = True
            self._changes.unpark_all()
        code = self._keeper.exit_code
        self._report(Exited(code, pipes.stderr, self._rpc.explain_exit(code, pipes.stderr)))

    def _receive(self, data: bytes) -> None:
        self._rpc.receive(data)
        if self._changes:
            self._changes.unpark_all()

    def _send(self, line: bytes) -> None:
        assert self._pipes is not None
        try:
            self._pipes.send(line)
        except trio.WouldBlock:
            self._report(Failed(StopReason.PROTOCOL_ERROR, "Pi has stopped reading its stdin"))

    def _report_lost_keeper(self, how: str) -> None:
        self._report(Failed(StopReason.KEEPER_LOST, f"the process that kept this child {how}"))

    def _remark(self, text: str) -> None:
        self._report(Diagnostic(child_id=self._launch.child_id, text=text))

    def _report(self, report: Report) -> None:
        if isinstance(report, Accepted | Settled | Failed | Exited):
            self.booted.set()
            self._settled = self._settled or isinstance(report, Settled)
        self._launch.report(report)


def _lock_session(session: Persistent, child_id: str) -> WriterLock:
    try:
        return WriterLock(session.session_file, f"child {child_id} of process {os.getpid()}")
    except LockedError as holder:
        raise CannotStartError(
            f"session {session.session_id!r} is in use by {holder}. It is free once that child's "
            "processes have ended, which takes seconds if its supervisor has died",
            StopReason.SESSION_LOCKED,
        ) from None
    except OSError as error:
        raise CannotStartError(
            f"could not lock the session {session.session_file}: {error}", StopReason.SESSION_ERROR
        ) from None
