"""Where Pi's protocol meets a process of the child's own."""

from functools import partial

import trio
from trio.lowlevel import enable_ki_protection

from .._lifecycle import StopReason
from .._reports import Exited, Failed, Spawned
from .._scopes import in_thread
from .._task import calls_back
from ..pi.invocation import PiOptions, prepare
from ..pi.locate import CannotStartError
from ..process.lifeline import Lifeline
from ..process.limits import name_limit
from ..process.pipes import Pipes
from ..process.wardens import Wardens
from ._contract import Launch
from ._ladder import Graces, climb_ladder, exits_by_itself
from ._protocol_agent import ProtocolAgent


class RpcAgent(ProtocolAgent):
    def __init__(
        self,
        launch: Launch,
        options: PiOptions,
        graces: Graces,
        wardens: Wardens,
        nursery: trio.Nursery,
    ) -> None:
        super().__init__(launch, options)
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
        self._serving = False

    async def start(self) -> None:
        child = (self._launch.child_id, self._task, self._named, self._launch._descent)
        try:
            await self._prepare()
            self._pipes = Pipes(are_private=calls_back(self._task))
            root = await self._wardens.swept_root(self._options.env.get("TMPDIR"))
            tmp = await self._keeper.open(root, self._pipes.far_ends, self._held)
            self._pipes.close_far_ends()
            call = await in_thread(partial(prepare, *child, self._options, tmp, root))
            if call.warning is not None:
                self._remark(call.warning)
            leader = await self._keeper.spawn(call.argv, call.cwd, call.env)
        except (CannotStartError, OSError, ValueError) as error:
            self._report_failed_start(error)
            return
        self._serving = True
        self._nursery.start_soon(self._serve, self._pipes)
        self._report(Spawned(*leader))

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
        self._let_go(self._keeper)

    @enable_ki_protection
    async def _serve(self, pipes: Pipes) -> None:
        try:
            await pipes.serve(self.receive, self._keeper.wait_for_exit)
        finally:
            pipes.close()
            self._note_gone()
        code, stderr = self._keeper.exit_code, pipes.stderr
        self._report(Exited(code, stderr, name_limit(self._rpc.explain_exit(code, stderr), stderr)))

    def _send(self, line: bytes) -> None:
        assert self._pipes is not None
        try:
            self._pipes.send(line)
        except trio.WouldBlock:
            self._report(Failed(StopReason.PROTOCOL_ERROR, "Pi has stopped reading its stdin"))
