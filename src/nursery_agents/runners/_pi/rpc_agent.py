"""The agent of a child that has a Pi process of its own."""

from functools import partial

import attrs
import trio
from trio.lowlevel import enable_ki_protection

from ..._util.json_fields import Record
from ..._values.lifecycle import StopReason
from ..._values.model import key_of
from ..._values.reports import Asked, Exited, Failed, Report
from ..._values.sandbox import GuardedFiles
from ..._values.start_errors import CannotStartError
from ..._values.task import Task, calls_back, confinement_of, has_verify
from ...pi import explain
from ...pi.expected import ChosenModel
from ...pi.invocation import Invocation, PiOptions, prepare
from ...pi.locate import find_pi
from ...pi.sandbox.guarded import guarded_files
from ...pi.sandbox.loaded_files import installation
from ...pi.settings import LockedError, Settings
from ...process.environment import environment
from ...process.keeper_servers import KeeperServers
from ...process.limits import name_limit
from ...process.pipes import Pipes
from ...process.sandbox import Bubblewrap
from ...process.sandbox.inputs import refuse_links_to_session
from .._contained_process import ContainedProcess, TempFolders
from .._contract import Launch
from .._failures import sandbox_refusal
from .._graces import Graces
from .protocol_agent import ProtocolAgent
from .sandbox_login import SandboxLogin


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
        self._login: SandboxLogin | None = None  # Only a Pi in a whole sandbox has this.
        self._model: ChosenModel | None = None  # The model with which such a Pi has begun.
        self._renewals: set[trio.CancelScope] = set()

    async def resolve(self) -> None:
        if self._task.sandbox:  # The refusal comes now, before a worktree's set-up would fail.
            refusal = await sandbox_refusal("could not start Pi", self._launch.services)
            if refusal is not None:
                self._report(refusal)
                return
        await super().resolve()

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

    async def ask_for_model(self) -> ChosenModel | None:
        """Return the model that Pi has taken, or None. Call this in place of `prompt`."""
        states: list[Record] = []

        def keep_state_and_send_no_prompt(state: Record) -> bool:
            states.append(state)
            return False

        self._expected = None
        if self._process is not None and self._process.has_spawned:
            self._rpc.prompt("", allows=keep_state_and_send_no_prompt)
        while self._is_busy:
            await self._changes.wait()
        return ChosenModel.of(states[0]) if states else None

    async def flush(self) -> None:
        if self._has_settled and self._session_lock is not None and self._process is not None:
            seconds = self._graces.flush
            if not await self._process.let_exit(seconds):
                self._remark(f"Pi did not exit within the flush timeout of {seconds:g} s")

    async def tear_down(self) -> None:
        self._is_closing = True
        for renewal in self._renewals:
            renewal.cancel()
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
        has_secrets = bool(key_of(self._task.model) or self._task.mcp or self._task.sandbox)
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
            if call.fitted is not None:
                call = await self._with_login(call)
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

    async def _with_login(self, call: Invocation) -> Invocation:
        """Add the login of the model's provider to a whole sandbox."""
        assert call.fitted is not None
        assert call.layout is not None
        assert call.expected is not None
        login = self._login = SandboxLogin(call.fitted, self._options, self._launch.services)
        env = await login.add_own(call.layout, partial(self._ask_for_provider, call.fitted.task))
        if call.fitted.servers_left_out:
            self._remark(explain.servers_left_out(call.fitted.servers_left_out))
        expected = attrs.evolve(call.expected, login=login.provider)
        return attrs.evolve(call, env=env, expected=expected)

    async def _ask_for_provider(self, task: Task[object]) -> str | None:
        """Ask another Pi in a like sandbox for its provider. Raises `CannotStartError`."""
        question = Task(
            "unsent",
            cwd=task.cwd,
            model=task.model,
            env=task.env,
            sandbox=task.sandbox,
            confinement=confinement_of(task),
        )
        errors: list[str] = []

        def keep_error(report: Report) -> None:
            if isinstance(report, Failed | Exited):
                errors.append(report.error if isinstance(report, Failed) else report.explanation)

        launch = attrs.evolve(self._launch, task=question, report=keep_error)
        other = _AgentWithNoLogin(launch, self._options, self._graces, self._nursery)
        try:
            await other.start()
            taken = await other.ask_for_model()
            if taken is None and errors:
                raise CannotStartError(errors[0].removeprefix("could not start Pi: "))
        finally:
            await other.tear_down()
        return None if taken is None else taken.provider

    def _guard_files(self, task: Task[object]) -> GuardedFiles:
        assert task.cwd is not None
        confinement = confinement_of(task)
        assert confinement is not None
        refuse_links_to_session(confinement, task.context)
        if not has_verify(task) and (task.worktree is None or task.worktree.setup is None):
            return GuardedFiles()
        command = find_pi(self._options.command).command
        env = environment(self._options.env, task.env)
        settings = Settings([*command, *self._options.args], env, task.cwd)
        return guarded_files(task, settings, installation(command, settings))

    def _answer_login_question(self, question: str) -> None:
        if self._login is None or self._is_closing:
            super()._answer_login_question(question)
            return
        scope = trio.CancelScope()
        self._renewals.add(scope)
        self._nursery.start_soon(self._renew_login, self._login, question, scope)

    @enable_ki_protection
    async def _renew_login(
        self, login: SandboxLogin, question: str, scope: trio.CancelScope
    ) -> None:
        answer = None
        error: str | None = "the agent is being stopped"
        try:
            with scope:
                answer = await login.renew()
                error = None
        except (CannotStartError, OSError) as failure:
            error = str(failure)
        finally:
            self._renewals.discard(scope)
            self.reply(question, answer, error)

    def _report(self, report: Report) -> None:
        if self._login is not None and isinstance(report, Failed) and "No API key" in report.error:
            report = attrs.evolve(report, error=f"{report.error} {explain.KEY_IN_SANDBOX}")
        if self._model is not None and isinstance(report, Asked) and report.caller is not None:
            # A subagent gets the login of the model that is named here, from inside the sandbox.
            caller = attrs.evolve(report.caller, model=report.caller.model or self._model.name)
            if not (caller.model or "").startswith(f"{self._model.provider}/"):
                self.reply(report.id, None, explain.other_provider(self._model.provider))
                return
            report = attrs.evolve(report, caller=caller)
        super()._report(report)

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
            self._model = None if self._login is None else ChosenModel.of(state)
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


class _AgentWithNoLogin(RpcAgent):
    """A sandboxed Pi with a stand-in for each login, which is only asked for its model."""

    async def _with_login(self, call: Invocation) -> Invocation:
        assert call.fitted is not None
        assert call.layout is not None
        login = SandboxLogin(call.fitted, self._options, self._launch.services)
        return attrs.evolve(call, env=await login.add_stand_ins(call.layout))
