"""The agent of a child whose session is in a shared host."""

from contextlib import ExitStack
from functools import partial
from typing import Final

import trio

from ..._util.json_fields import Record, field
from ..._util.threads import in_thread
from ..._values.lifecycle import StopReason
from ..._values.reports import Exited, Failed
from ..._values.start_errors import CannotStartError
from ..._values.task import CHILD_VARIABLE, confinement_of
from ...pi.host import frames, needs
from ...pi.host.opening import Opening, in_worktree_of, opening_key, prepare_child
from ...pi.settings import Settings
from ...process.commands import CommandKeeper
from ...process.limits import name_limit
from ...process.sandbox import Bubblewrap, layout_for
from .._capacity import descriptors_besides_agent, reserve_descriptors
from .._contract import Launch
from .._failures import failed_start
from .host_pool import HostPool
from .protocol_agent import ProtocolAgent
from .sdk_shell import Shell
from .shared_host import HostOptions, SharedHost

_SHELL_DESCRIPTORS: Final = 3  # The keeper's socket, and both ends of a command's pipe.
_LONGEST_GRACE: Final = 1e9  # JSON has no infinity.


class SdkAgent(ProtocolAgent):
    """An agent that is one session in a shared host, with a keeper of its own for shell commands.

    Args:
        held_for_life: Takes the descriptors that are reserved until the child's teardown is over.
    """

    def __init__(
        self,
        launch: Launch,
        options: HostOptions,
        pool: HostPool,
        held_for_life: ExitStack,
    ) -> None:
        super().__init__(launch, options.pi)
        self._shares_extensions = options.shares_extensions
        self._graces = options.graces
        self._pool = pool
        self._held_for_life = held_for_life
        self._host: SharedHost | None = None
        self._number = 0  # The child's number in its host.
        self._opening: Opening | None = None  # None until the host has been sent this.
        self._shell: Shell | None = None  # None until the agent's first command.
        self._shell_keeper: CommandKeeper | None = None
        self._closed = trio.Event()
        self._host_is_lost = False
        self._has_stopped_shell = False

    async def reserve_descriptors(self) -> None:
        """Reserve the descriptors for a task with a lock or commands, and for its shell with them.

        Other children reserve their shell's descriptors on first use. If these children did so
        too, they could hold all descriptors for their locks, and wait for each other.
        """
        count = descriptors_besides_agent(self._task)
        if count > 0:
            claim = (count + _SHELL_DESCRIPTORS, self._held_for_life)
            await reserve_descriptors(self._launch, claim)

    async def resolve(self) -> None:
        await super().resolve()
        task = self._named_agent.fill(self._task) if self._named_agent else self._task
        why = needs.of_task(task)
        if why is not None:
            self._report(Failed(StopReason.SPAWN_ERROR, needs.refusal(why)))

    async def start(self) -> None:
        host = self._host = self._pool.choose()
        self._number = host.add_child(self)
        await host.up.wait()
        started = host.started
        if started is None:
            return
        assert self._task.cwd is not None
        args = [*started.pi.args, *self._options.args]
        env = in_worktree_of(self._task, host.env)
        cwd = self._task.cwd

        def prepare() -> Opening:
            return prepare_child(
                self._launch.child_id,
                self._task,
                self._named_agent,
                self._launch.ancestry,
                Settings(args, env, cwd),
                started.folders.own,
                shares_extensions=self._shares_extensions,
                max_line_bytes=self._options.max_line_bytes,
                saves_before_tools=self._launch.saves_before_tools,
            )

        key = (
            host,
            self._launch.saves_before_tools,
            opening_key(self._task, self._launch.ancestry),
        )
        read_files = partial(self._pool.openings.call, key, partial(in_thread, prepare))
        try:
            await self._load_images_and_lock_session()
            if self._lock_for_keepers is not None:
                # If the supervisor's process dies, the host may still write for a moment.
                await started.keeper.hold(self._lock_for_keepers)
            opening = await self._retry_if_locked(read_files)
        except (CannotStartError, OSError, ValueError) as error:
            self._report_failed_start(error)
            return
        self._expected = opening.expected
        for warning in opening.warnings:
            self._remark(warning)
        self._opening = opening
        host.send(frames.control(self._number, opening.message))
        self._report(started.spawned)

    def receive_control(self, message: frames.Control) -> None:
        assert self._host is not None
        match message["type"]:
            case "run" | "stop":
                if self._shell is None and not self._has_stopped_shell:
                    self._shell = self._new_shell(self._host)
                if self._shell is not None:
                    self._shell.handle_order(message)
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
        if self._has_settled and self._session_lock is not None:
            self._ask_to_close(self._graces.flush)
            await self._closed.wait()

    async def tear_down(self) -> None:
        if self._host is not None:
            with trio.CancelScope(shield=True):
                if self._opening is not None:
                    await self._close_session(self._host)
                await self._leave(self._host)
        self._finish_teardown(self._shell_keeper)
        self._note_gone()
        # These refer back to this agent, and would keep the whole child until a garbage collection.
        del self._rpc, self._shell, self._shell_keeper

    async def _close_session(self, host: SharedHost) -> None:
        """Close the session, and end the shell's processes. The host's deadline bounds this."""
        host.note_closing(self._number)
        self._ask_to_close(self._graces.exit)
        if self._shell_keeper is None:
            await self._closed.wait()
        else:  # The end of the shell's processes must not wait for a host that hangs.
            with trio.move_on_after(self._graces.abort + self._graces.exit):
                await self._closed.wait()
        self._has_stopped_shell = True
        if self._shell is not None:
            await self._shell.stop()
        if self._shell_keeper is not None:
            await self._shell_keeper.stop()
        if not self._closed.is_set():
            await self._closed.wait()

    async def _leave(self, host: SharedHost) -> None:
        """Leave the host. If the host is now ending, wait until its processes have ended."""
        if self._lock_for_keepers is not None and host.started is not None:
            await host.started.keeper.release(self._lock_for_keepers)
        host.remove_child(self._number)
        was_the_last_child = not host.takes_children and host.child_count == 0
        if self._host_is_lost or was_the_last_child:
            await host.gone.wait()

    def _ask_to_close(self, shutdown_grace: float) -> None:
        """Tell the host to close the session.

        The host counts the graces, so that a backlog in the host is not taken for a stuck tool.
        """
        if self._host is not None and not self._closed.is_set():
            graces = {"abort": self._graces.abort, "exit": shutdown_grace}
            order = {name: min(seconds, _LONGEST_GRACE) for name, seconds in graces.items()}
            self._host.send(frames.control(self._number, {"type": "close", **order}))

    def _new_shell(self, host: SharedHost) -> Shell:
        assert host.started is not None
        assert self._opening is not None
        variables = {**self._opening.variables, CHILD_VARIABLE: self._launch.child_id}
        open_keeper = partial(self._open_shell_keeper, host.started.folders.root)
        return Shell(host, self._number, variables, open_keeper, self._launch.services.nursery)

    async def _open_shell_keeper(self, temp_root: str) -> tuple[CommandKeeper, str] | None:
        """Start the keeper, and return it with its temporary folder. None if that has failed."""
        keeper = self._shell_keeper = CommandKeeper(
            self._pool.keeper_servers,
            self._launch.services.nursery,
            terminate_grace=self._graces.terminate,
            kill_grace=self._graces.kill,
            on_lost=self._report_lost_keeper,
        )
        if descriptors_besides_agent(self._task) == 0:  # Otherwise these are reserved already.
            await reserve_descriptors(self._launch, (_SHELL_DESCRIPTORS, self._held_for_life))
        confinement = confinement_of(self._task)
        try:
            folder = await keeper.open(temp_root, (), self._lock_for_keepers)
            if confinement is not None:
                layout = await in_thread(partial(layout_for, confinement, folder, temp_root))
                await self._launch.services.get(Bubblewrap).confine(keeper, layout)
        except OSError as error:
            self._report(failed_start("could not start a keeper for the child's commands", error))
            return None
        return keeper, folder

    def _warnings(self, state: Record) -> str:
        return field(state, "warnings", "")

    def _send(self, line: bytes) -> None:
        assert self._host is not None
        self._host.send(frames.rpc(self._number, line))
