"""Where Pi's protocol meets a session in a shared host."""

from contextlib import ExitStack
from functools import partial
from typing import Final

import trio

from ..._values.lifecycle import StopReason
from ..._values.reports import Exited, Failed, Spawned
from ...pi.host import frames, needs
from ...pi.host.invocation import Opening, in_worktree_of, prepare_child
from ...pi.locate import CannotStartError
from ...pi.settings import Settings
from ...pi.translate import Record, field
from ...process.commands import CommandKeeper
from ...process.limits import name_limit
from .._capacity import descriptors_beside, reserve_descriptors
from .._contract import Launch
from .failures import failed_start
from .host_pool import HostPool
from .protocol_agent import ProtocolAgent
from .sdk_shell import Shell
from .shared_host import Host, HostOptions

_SHELL_DESCRIPTORS: Final = 3  # The keeper's line, and both ends of a command's pipe.
_LONGEST_GRACE: Final = 1e9  # JSON has no infinity.


class SdkAgent(ProtocolAgent):
    def __init__(
        self,
        launch: Launch,
        options: HostOptions,
        pool: HostPool,
        nursery: trio.Nursery,
        reservations: ExitStack,
    ) -> None:
        super().__init__(launch, options.pi)
        self._shares_extensions = options.shares_extensions
        self._graces = options.graces
        self._pool = pool
        self._nursery = nursery
        self._reservations = reservations
        self._host: Host | None = None
        self._number = 0
        self._shell: Shell | None = None  # None until the host has been told to open the session.
        self._keeper: CommandKeeper | None = None
        self._closed = trio.Event()
        self._host_is_lost = False

    async def reserve(self) -> None:
        """With its shell's, or children that hold locks could all wait for each other."""
        if count := descriptors_beside(self._task):
            await reserve_descriptors(
                self._launch, (count + _SHELL_DESCRIPTORS, self._reservations)
            )

    async def resolve(self) -> None:
        await super().resolve()
        if why := needs.of_task(self._named.fill(self._task) if self._named else self._task):
            self._report(Failed(StopReason.SPAWN_ERROR, needs.refusal(why)))

    async def start(self) -> None:
        host = self._host = self._pool.choose()
        self._number = host.seat(self)
        await host.up.wait()
        if (started := host.started) is None:
            return
        assert self._task.cwd is not None
        args, env = [*started.pi.args, *self._options.args], in_worktree_of(self._task, host.env)
        cwd = self._task.cwd

        def prepare() -> Opening:
            return prepare_child(
                self._launch.child_id,
                self._task,
                self._named,
                self._launch.ancestry,
                Settings(args, env, cwd),
                started.scratch,
                shares_extensions=self._shares_extensions,
                max_line_bytes=self._options.max_line_bytes,
            )

        try:
            await self._prepare()
            if self._held is not None:  # If this process dies, the host may yet write for a moment.
                await started.keeper.hold(self._held)
            opening = await self._when_unlocked(prepare)
        except (CannotStartError, OSError, ValueError) as error:
            self._report_failed_start(error)
            return
        self._expected = opening.expected
        for warning in opening.warnings:
            self._remark(warning)
        open_keeper = partial(self._open_keeper, started.temp_root)
        self._shell = Shell(host, self._number, opening.variables, open_keeper, self._nursery)
        host.send(frames.control(self._number, opening.message))
        self._report(Spawned(*started.leader))

    def receive_control(self, message: frames.Control) -> None:
        assert self._host is not None
        assert self._shell is not None
        match message["type"]:
            case "run" | "stop":
                self._shell.obey(message)
            case "failed":
                self._note_gone()
                self._report(Failed(StopReason(message["reason"]), name_limit(message["error"])))
            case "retire":
                self._host.retire()
            case "closed":
                if not (message["hasStopped"] and message["hasShutDown"]):
                    self._host.retire()
                    what = "did not shut down" if message["hasStopped"] else "ignored the abort"
                    self._remark(
                        f"a tool or extension {what}, so its host takes no more children, and is "
                        "ended when the others have finished"
                    )
                self._note_gone()
                self._closed.set()
                self._report(Exited(0 if self._rpc.accepted else None))

    def lose_host(self, failure: Failed, printed: str) -> None:
        assert self._host is not None
        self._host_is_lost = True
        self._note_gone()
        self._report(failure)
        if not self._closed.is_set():
            self._closed.set()
            self._report(Exited(self._host.exit_code, printed))

    async def flush(self) -> None:
        if self._settled and self._lock is not None:
            self._ask_to_close(self._graces.flush)
            await self._closed.wait()

    async def tear_down(self) -> None:
        host, graces = self._host, self._graces
        with trio.CancelScope(shield=True):
            if host is not None and self._shell is not None:
                host.expect_to_leave(self._number)
                self._ask_to_close(graces.exit)
                if self._keeper is not None:  # Its processes do not wait for a host that hangs.
                    with trio.move_on_after(graces.abort + graces.exit):
                        await self._closed.wait()
                else:
                    await self._closed.wait()  # The host's own deadline bounds this.
                await self._end_shell(self._shell)
                await self._closed.wait()
            if host is not None:
                if self._held is not None and host.started is not None:
                    await host.started.keeper.release(self._held)
                host.unseat(self._number)
                if self._host_is_lost or not (host.takes_guests or host.guests):
                    await host.gone.wait()
        self._let_go(self._keeper)

    def _ask_to_close(self, shutdown_grace: float) -> None:
        """The host counts the graces, so that its backlog is not taken for a stuck tool."""
        if self._host is not None and not self._closed.is_set():
            graces = {"abort": self._graces.abort, "exit": shutdown_grace}
            order = {name: min(seconds, _LONGEST_GRACE) for name, seconds in graces.items()}
            self._host.send(frames.control(self._number, {"type": "close", **order}))

    async def _open_keeper(self, temp_root: str) -> tuple[CommandKeeper, str] | None:
        keeper = self._keeper = CommandKeeper(
            self._pool.wardens,
            self._nursery,
            terminate_grace=self._graces.terminate,
            kill_grace=self._graces.kill,
            on_lost=self._report_lost_keeper,
        )
        if not descriptors_beside(self._task):
            await reserve_descriptors(self._launch, (_SHELL_DESCRIPTORS, self._reservations))
        try:
            return keeper, await keeper.open(temp_root, (), self._held)
        except OSError as error:
            self._report(failed_start("could not start a keeper for the child's commands", error))
            return None

    async def _end_shell(self, shell: Shell) -> None:
        await shell.stop()
        if self._keeper is not None:
            await self._keeper.stop()

    def _warnings(self, state: Record) -> str:
        return field(state, "warnings", "")

    def _send(self, line: bytes) -> None:
        assert self._host is not None
        self._host.send(frames.rpc(self._number, line))
