"""The agent of a child that has a Pi process of its own."""

from functools import partial

import trio
from trio.lowlevel import enable_ki_protection

from ..._values.lifecycle import StopReason
from ..._values.model import key_of
from ..._values.reports import Exited, Failed
from ..._values.task import calls_back
from ...pi.expected import ChosenModel
from ...pi.invocation import Invocation, PiOptions, prepare
from ...pi.locate import CannotStartError
from ...pi.settings import LockedError
from ...pi.translate import Record
from ...process.keeper_servers import KeeperServers
from ...process.limits import name_limit
from ...process.pipes import Pipes
from ...process.sandbox import Bubblewrap
from ...process.sandbox.bubblewrap import explain_refusal
from .._contained_process import ContainedProcess, TempFolders
from .._contract import Launch
from .._graces import Graces
from .protocol_agent import ProtocolAgent


class RpcAgent(ProtocolAgent):
    """An agent that runs `pi --mode rpc` as a contained process.

    If Pi finds one of its files locked as it boots, the agent ends that process and starts another.
    """

    def __init__(
        self, launch: Launch, options: PiOptions, graces: Graces, nursery: trio.Nursery
    ) -> None:
        super().__init__(launch, options)
        self._graces = graces
        self._keeper_servers = launch.services.get(KeeperServers)
        self._nursery = nursery
        self._process: ContainedProcess[Pipes] | None = None  # The latest, after a restart.
        # The text and the images, kept for a restart until Pi's state has been checked.
        self._first_prompt: tuple[str, list[tuple[str, str]]] | None = None
        self._is_being_replaced = False  # The process is being ended, to make way for another.
        self._restart_scope = trio.CancelScope()
        self._restarted: trio.Event | None = None
        self._is_closing = False

    async def resolve(self) -> None:
        await super().resolve()
        if self._task.sandbox:  # The refusal comes now, before a worktree's set-up would fail.
            try:
                problem = await self._launch.services.get(Bubblewrap).problem(is_whole=True)
            except OSError as error:
                self._report_failed_start(error)
                return
            if problem is not None:
                self._report(Failed(StopReason.SPAWN_ERROR, explain_refusal(problem)))

    async def start(self) -> None:
        try:
            await self._load_images_and_lock_session()
        except (CannotStartError, OSError, ValueError) as error:
            self._report_failed_start(error)
        else:
            await self._spawn()

    def prompt(self, text: str) -> None:
        if self._expected is not None:
            self._first_prompt = (text, self._unsent_images)
        super().prompt(text)

    async def ask_for_model(self) -> str | None:
        """Return the `provider/id` that Pi has taken, or None. Call this in place of `prompt`."""
        states: list[Record] = []

        def keep_state_and_send_no_prompt(state: Record) -> bool:
            states.append(state)
            return False

        self._expected = None
        if self._process is not None and self._process.has_spawned:
            self._rpc.prompt("", allows=keep_state_and_send_no_prompt)
        while self._is_busy:
            await self._changes.park()
        taken = ChosenModel.of(states[0]) if states else None
        return None if taken is None else taken.name

    async def flush(self) -> None:
        if self._has_settled and self._session_lock is not None and self._process is not None:
            seconds = self._graces.flush
            if not await self._process.let_exit(seconds):
                self._remark(f"Pi did not exit within the flush timeout of {seconds:g} s")

    async def tear_down(self) -> None:
        self._is_closing = True
        if self._restarted is not None:
            self._restart_scope.cancel()
            with trio.CancelScope(shield=True):
                await self._restarted.wait()
        if self._process is None:
            self._finish_teardown(None)
            return
        # A Pi that has not accepted its prompt gets the signals at once. Given time, that Pi would
        # finish booting, find the prompt in its pipe and call the model.
        await self._process.end(self.abort if self._rpc.accepted else None)
        self._finish_teardown(self._process.keeper)

    async def _spawn(self) -> bool:
        """Start a Pi process and return True, or report why that failed."""
        has_secrets = bool(key_of(self._task.model) or self._task.mcp)
        try:
            process = self._process = ContainedProcess(
                Pipes(are_private=calls_back(self._task) or has_secrets),
                self._keeper_servers,
                self._nursery,
                self._graces,
                on_keeper_lost=self._report_lost_keeper,
            )
            folders = await process.open(self._options.env.get("TMPDIR"), self._lock_for_keepers)
            call = await self._when_unlocked(partial(self._prepare_invocation, folders))
            if call.layout is not None:
                await self._launch.services.get(Bubblewrap).confine(process.keeper, call.layout)
            spawned = await process.spawn(call.argv, call.cwd, call.env)
        except (CannotStartError, OSError, ValueError) as error:
            self._report_failed_start(error)
            return False
        self._expected = call.expected
        self._nursery.start_soon(self._serve, process)
        self._report(spawned)
        return True

    def _prepare_invocation(self, folders: TempFolders) -> Invocation:
        return prepare(
            self._launch.child_id,
            self._task,
            self._named_agent,
            self._launch.ancestry,
            self._options,
            folders.own,
            folders.root,
            saves_before_tools=self._launch.saves_before_tools,
        )

    def _check_state(self, state: Record) -> bool:
        has_passed = super()._check_state(state)
        if has_passed:
            self._first_prompt = None  # The prompt's images may be large.
        return has_passed

    def _warnings(self, state: Record) -> str:
        assert self._process is not None
        return self._process.streams.stderr_so_far()

    def _refuse(self, error: CannotStartError) -> None:
        """Start Pi again if the cause is a lock and there are tries left. Otherwise, fail."""
        seconds = next(self._lock_waits, None) if isinstance(error, LockedError) else None
        if seconds is None or self._first_prompt is None or self._is_closing:
            super()._refuse(error)
            return
        self._is_being_replaced = True
        self._restart_scope = trio.CancelScope()
        self._restarted = trio.Event()
        self._nursery.start_soon(
            self._restart, error, seconds, self._restart_scope, self._restarted
        )

    @enable_ki_protection
    async def _restart(
        self, cause: CannotStartError, seconds: float, scope: trio.CancelScope, done: trio.Event
    ) -> None:
        """End the process, wait for `seconds`, and give the first prompt to a new process."""
        old = self._process
        assert old is not None
        assert self._first_prompt is not None
        try:
            with scope:
                await old.end()
                await old.served.wait()
                if old.keeper.end is None or old.keeper.end.survivors:
                    super()._refuse(cause)  # Teardown then accounts for the processes.
                    return
                await trio.sleep(seconds)
                self._rpc = self._new_client()
                self._is_being_replaced = False
                self._is_gone = False
                if await self._spawn():
                    text, self._unsent_images = self._first_prompt
                    self.prompt(text)
        finally:
            done.set()

    @enable_ki_protection
    async def _serve(self, process: ContainedProcess[Pipes]) -> None:
        """Carry Pi's lines until the process has exited, and then report the exit or restart Pi."""
        try:
            await process.serve(self.receive)
        finally:
            self._note_gone()
        code = process.keeper.exit_code
        stderr = process.streams.stderr
        if self._expected is not None and not (self._is_being_replaced or self._rpc.accepted):
            lock_error = self._expected.lock_that_caused_exit(stderr)
            if lock_error is not None:
                self._refuse(lock_error)
        if not self._is_being_replaced:
            explanation = name_limit(self._rpc.explain_exit(code, stderr), stderr)
            self._report(Exited(code, stderr, explanation))

    def _send(self, line: bytes) -> None:
        if self._process is None:  # The start has failed, and has reported why.
            return
        try:
            self._process.streams.send(line)
        except trio.WouldBlock:
            self._report(Failed(StopReason.PROTOCOL_ERROR, "Pi has stopped reading its stdin"))
