"""Where Pi's protocol meets a real process."""

from tempfile import TemporaryDirectory

import trio
from trio.lowlevel import enable_ki_protection

from .._lifecycle import StopReason
from .._reports import Accepted, Exited, Failed, Report, Settled, Spawned
from .._scopes import in_thread
from ..events import Diagnostic
from ..pi.invocation import Invocation, PiOptions, make_scratch, prepare
from ..pi.locate import CannotStartError
from ..pi.rpc import RpcClient
from ..process.piped import PipedProcess
from ._contract import Agent, Launch
from ._ladder import Graces, climb_ladder


class RpcAgent(Agent):
    def __init__(self, launch: Launch, options: PiOptions, nursery: trio.Nursery) -> None:
        self.booted = trio.Event()
        self._launch = launch
        self._options = options
        self._nursery = nursery
        self._scratch: TemporaryDirectory[str] | None = None
        self._process: PipedProcess | None = None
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
        self._gone = False

    async def start(self) -> None:
        try:
            call = await in_thread(self._prepare)
            self._process = await PipedProcess.spawn(call.argv, cwd=call.cwd, env=call.env)
        except (CannotStartError, OSError, ValueError) as error:
            self._report(Failed(StopReason.SPAWN_ERROR, f"could not start Pi: {error}"))
            return
        self._nursery.start_soon(self._serve, self._process)
        self._report(Spawned(self._process.pid))

    def _prepare(self) -> Invocation:
        self._scratch = make_scratch(self._options)
        return prepare(self._launch.task, self._options, self._scratch.name)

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

    async def tear_down(self, graces: Graces) -> None:
        with trio.CancelScope(shield=True):
            if self._process is not None:
                abort = self.abort if self._rpc.accepted else None
                await climb_ladder(self._process, abort, graces)
                if text := self._process.tree.shortfall:
                    self._report(Diagnostic(child_id=self._launch.child_id, text=text))
            self.booted.set()
            if self._scratch is not None:
                await in_thread(self._scratch.cleanup)

    @enable_ki_protection
    async def _serve(self, process: PipedProcess) -> None:
        try:
            code = await process.serve(self._receive)
        finally:
            self._gone = True
            self._changes.unpark_all()
        explanation = self._rpc.explain_exit(code, process.stderr)
        self._report(Exited(code, process.stderr, explanation))

    def _receive(self, data: bytes) -> None:
        self._rpc.receive(data)
        if self._changes:
            self._changes.unpark_all()

    def _send(self, line: bytes) -> None:
        assert self._process is not None
        try:
            self._process.send(line)
        except trio.WouldBlock:
            self._report(Failed(StopReason.PROTOCOL_ERROR, "Pi has stopped reading its stdin"))

    def _report(self, report: Report) -> None:
        if isinstance(report, Accepted | Settled | Failed | Exited):
            self.booted.set()
        self._launch.report(report)
