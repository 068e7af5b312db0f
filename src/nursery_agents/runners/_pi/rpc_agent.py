"""Where Pi's protocol meets a process of the child's own."""

from functools import partial

import trio
from trio.lowlevel import enable_ki_protection

from ..._values.lifecycle import StopReason
from ..._values.reports import Exited, Failed, Spawned
from ..._values.task import calls_back
from ...pi.expected import Taken
from ...pi.invocation import PiOptions, prepare
from ...pi.locate import CannotStartError
from ...pi.settings import LockedError
from ...pi.translate import Record
from ...process.keeper_client import KeeperClient
from ...process.keeper_servers import KeeperServers
from ...process.limits import name_limit
from ...process.readable_pipes import ReadablePipes
from .._contract import Launch
from .._ladder import Graces, climb_ladder, exits_by_itself
from .protocol_agent import ProtocolAgent


class RpcAgent(ProtocolAgent):
    def __init__(
        self,
        launch: Launch,
        options: PiOptions,
        graces: Graces,
        wardens: KeeperServers,
        nursery: trio.Nursery,
    ) -> None:
        super().__init__(launch, options)
        self._graces = graces
        self._wardens = wardens
        self._nursery = nursery
        self._keeper = self._new_keeper()
        self._pipes: ReadablePipes | None = None
        self._served: trio.Event | None = None  # None until the pipes are being served.
        self._first_prompt: tuple[str, list[tuple[str, str]]] | None = None
        self._is_replaced = False  # The present process is being ended, to make way for another.
        self._restarts = trio.CancelScope()
        self._restarted: trio.Event | None = None
        self._is_closing = False

    async def start(self) -> None:
        try:
            await self._prepare()
        except (CannotStartError, OSError, ValueError) as error:
            self._report_failed_start(error)
        else:
            await self._spawn()

    def prompt(self, text: str) -> None:
        if self._expected is not None:
            self._first_prompt = (text, self._images)
        super().prompt(text)

    async def ask_for_model(self) -> str | None:
        """In place of a prompt: the `provider/id` that Pi has taken, or None if it has none."""
        states: list[Record] = []

        def note(state: Record) -> bool:
            states.append(state)
            return False

        self._expected = None
        if self._served is not None:
            self._rpc.prompt("", allows=note)
        while self._busy:
            await self._changes.park()
        taken = Taken.of(states[0]) if states else None
        return None if taken is None else taken.name

    async def flush(self) -> None:
        if self._settled and self._lock is not None and self._pipes is not None:
            seconds = self._graces.flush
            if not await exits_by_itself(self._keeper, self._pipes, seconds):
                self._remark(f"Pi did not exit within the flush timeout of {seconds:g} s")

    async def tear_down(self) -> None:
        self._is_closing = True
        if self._restarted is not None:
            self._restarts.cancel()
            with trio.CancelScope(shield=True):
                await self._restarted.wait()
        await self._end_process()
        self._let_go(self._keeper)

    def _new_keeper(self) -> KeeperClient:
        return KeeperClient(
            self._wardens,
            self._nursery,
            terminate_grace=self._graces.terminate,
            kill_grace=self._graces.kill,
            on_lost=self._report_lost_keeper,
        )

    async def _spawn(self) -> bool:
        child = (self._launch.child_id, self._task, self._named, self._launch.ancestry)
        try:
            self._pipes = ReadablePipes(are_private=calls_back(self._task))
            root = await self._wardens.swept_root(self._options.env.get("TMPDIR"))
            tmp = await self._keeper.open(root, self._pipes.far_ends, self._held)
            self._pipes.close_far_ends()
            call = await self._when_unlocked(partial(prepare, *child, self._options, tmp, root))
            leader = await self._keeper.spawn(call.argv, call.cwd, call.env)
        except (CannotStartError, OSError, ValueError) as error:
            self._report_failed_start(error)
            return False
        self._expected, self._served = call.expected, trio.Event()
        self._nursery.start_soon(self._serve, self._pipes, self._served)
        self._report(Spawned(*leader))
        return True

    async def _end_process(self) -> None:
        if self._pipes is not None:
            abort = self.abort if self._rpc.accepted else None
            await climb_ladder(self._keeper, self._pipes, abort, self._graces)
            if self._served is None:
                self._pipes.close()

    def _has_taken_all(self, state: Record) -> bool:
        if has_taken_all := super()._has_taken_all(state):
            self._first_prompt = None  # Its images may be large.
        return has_taken_all

    def _warnings(self, state: Record) -> str:
        assert self._pipes is not None
        return self._pipes.stderr_so_far()

    def _refuse(self, error: CannotStartError) -> None:
        """Start Pi again if the cause is a lock, and there are tries left."""
        seconds = next(self._lock_waits, None) if isinstance(error, LockedError) else None
        if seconds is None or self._first_prompt is None or self._is_closing:
            super()._refuse(error)
            return
        self._is_replaced = True
        self._restarts, self._restarted = trio.CancelScope(), trio.Event()
        self._nursery.start_soon(self._restart, error, seconds, self._restarts, self._restarted)

    @enable_ki_protection
    async def _restart(
        self, cause: CannotStartError, seconds: float, scope: trio.CancelScope, done: trio.Event
    ) -> None:
        assert self._served is not None
        assert self._first_prompt is not None
        try:
            with scope:
                await self._end_process()
                await self._served.wait()
                if self._keeper.end is None or self._keeper.end.survivors:
                    super()._refuse(cause)  # Teardown then accounts for the processes.
                    return
                self._pipes = self._served = None
                await trio.sleep(seconds)
                self._keeper, self._rpc = self._new_keeper(), self._new_client()
                self._is_replaced = self._gone = False
                if await self._spawn():
                    text, self._images = self._first_prompt
                    self.prompt(text)
        finally:
            done.set()

    @enable_ki_protection
    async def _serve(self, pipes: ReadablePipes, served: trio.Event) -> None:
        try:
            await pipes.serve(self.receive, self._keeper.wait_for_exit)
        finally:
            pipes.close()
            self._note_gone()
            served.set()
        code, stderr = self._keeper.exit_code, pipes.stderr
        expected = None if self._is_replaced or self._rpc.accepted else self._expected
        if expected is not None and (lock := expected.lock_behind_exit(stderr)):
            self._refuse(lock)
        if not self._is_replaced:
            explanation = name_limit(self._rpc.explain_exit(code, stderr), stderr)
            self._report(Exited(code, stderr, explanation))

    def _send(self, line: bytes) -> None:
        if self._pipes is None:  # A late reply was for a process that has been replaced.
            return
        try:
            self._pipes.send(line)
        except trio.WouldBlock:
            self._report(Failed(StopReason.PROTOCOL_ERROR, "Pi has stopped reading its stdin"))
