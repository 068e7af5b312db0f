"""The runner that gives a child a shared host where that will do, and otherwise a process."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, ExitStack
from functools import partial
from typing import Any

import attrs

from .._util.framing import DEFAULT_MAX_LINE_BYTES
from .._util.public import public_in
from .._util.scopes import protected_context
from .._util.services import open_services
from .._util.slots import Slots
from .._util.threads import in_thread
from .._util.trio_run import once_per_run
from .._values.events import Diagnostic
from .._values.harness import is_pi
from .._values.lifecycle import StopReason
from .._values.reports import Routed
from .._values.start_errors import CannotStartError
from .._values.task import Task
from ..pi.host import needs
from ..pi.host.invocation import find_installation
from ..pi.host.opening import in_worktree_of
from ..pi.settings import Settings
from ..process.environment import environment
from ._contract import Agent, ChildRunner, Launch
from ._graces import Graces
from ._options import Words, pi_options
from ._pi.resolve import resolve
from ._pi.sdk import SdkRunner
from ._subprocess import SubprocessRunner


@public_in("nursery_agents.runners")
class AutoRunner(ChildRunner):
    """Chooses `SdkRunner` or `SubprocessRunner` for each child, by what its task needs.

    `Result.runtime` names the chosen runner, and `Result.runtime_reason` says why. A child
    that has lost its host is retried in a process. If a host does not come up with the installed
    Pi, all children get processes.

    Args:
        command, args, harnesses, env, graces, max_line_bytes, allow_stray_lines, max_boots: As for
            `SubprocessRunner`.
        share_extensions, max_children_per_host, hang_timeout: As for `SdkRunner`.
        debug: Give every child a process, with its own pid, stderr and exit code.
    """

    name = "auto"
    honours = SubprocessRunner.honours

    def __init__(
        self,
        command: Words | None = None,
        *,
        args: Words = (),
        harnesses: Mapping[str, Words] | None = None,
        env: Mapping[str, str | None] | None = None,
        graces: Graces | None = None,
        max_line_bytes: int = DEFAULT_MAX_LINE_BYTES,
        allow_stray_lines: bool = False,
        max_boots: int | None = None,
        share_extensions: bool = False,
        max_children_per_host: int = 1000,
        hang_timeout: float = 30.0,
        debug: bool = False,
    ) -> None:
        self._options = pi_options(command, args, env, max_line_bytes, allow_stray_lines)
        self._subprocess = SubprocessRunner(
            self._options.command,
            args=self._options.args,
            harnesses=harnesses,
            env=env,
            graces=graces,
            max_line_bytes=max_line_bytes,
            allow_stray_lines=allow_stray_lines,
            max_boots=max_boots,
        )
        self._shares_extensions = share_extensions
        refusal = needs.of_arguments(self._options.args, shares_extensions=share_extensions)
        self._why_always_a_process = "debugging is on" if debug else refusal
        self._sdk = _SdkRunnerWithFallback(
            self._options.command,
            args=() if refusal else self._options.args,
            env=env,
            graces=graces,
            max_line_bytes=max_line_bytes,
            share_extensions=share_extensions,
            max_children_per_host=max_children_per_host,
            hang_timeout=hang_timeout,
        )

    def open(self, launch: Launch) -> AbstractAsyncContextManager[Agent]:
        return self._open(launch)

    def describe_defaults(self, task: Task[object]) -> Mapping[str, Any]:
        return self._subprocess.describe_defaults(task)

    def explain_refusal(self, task: Task[object]) -> str | None:
        return super().explain_refusal(task) or self._subprocess.explain_refusal(task)

    def base_environment(self) -> Mapping[str, str | None]:
        return self._options.env

    def for_detached_child(self) -> ChildRunner | None:
        runner = self._subprocess.for_detached_child()
        if runner is None or type(self) is not AutoRunner:  # A subclass has the user's code in it.
            return None
        why = self._why_always_a_process or "a detached child has nobody to share a host with"
        return _FixedChoice(runner, why)

    @protected_context
    async def _open(self, launch: Launch) -> AsyncIterator[Agent]:
        # Choosing for one child at a time keeps the children in order, and needs only one thread.
        choosing = _choosing()
        readings_before = choosing.readings
        with choosing.turns.join() as turn:
            await turn.wait()
            why = self._why_always_a_process or await self._why_a_process(launch, readings_before)
        with ExitStack() as held_for_life:
            why = why or await self._wait_for_hosts(launch, held_for_life)
            runner = self._subprocess if why else self._sdk
            launch.report(Routed(runner.name, why or "nothing calls for a process of its own"))
            async with runner.open(launch) as agent:
                yield agent

    async def _wait_for_hosts(self, launch: Launch, held_for_life: ExitStack) -> str | None:
        """Wait until a host is up for the child, or say why a host does not come up.

        The child is still queued, so a failed boot uses up neither an attempt nor a timeout.
        """
        pool = self._sdk._pool(launch.services)
        held_for_life.enter_context(pool.expect_child())
        why = await pool.boot_hosts()
        if why is not None and pool.claim_telling_of_boot_error():
            text = f"each child gets a process, which needs more memory, because {why}"
            launch.report(Diagnostic(child_id=launch.child_id, text=text))
        return why

    async def _why_a_process(self, launch: Launch, readings_before: int) -> str | None:
        """Say why the child cannot share a host, or return None."""
        if not is_pi(launch.task.harness):
            return "only Pi can share a host"
        if StopReason.HOST_LOST in launch.earlier_endings:
            # The child that blocked or crashed the host may do so again, to the same siblings.
            return "an earlier attempt lost its shared host"
        quiet = attrs.evolve(launch, report=lambda _: None)  # The chosen runner will report.
        options = self._options
        task, agent = await resolve(quiet, options.words, options.env, reads_sessions=True)
        if agent is not None:
            task = agent.fill(task)
        key = (self._sdk._pool_key, task.cwd, task.env, task.model, type(task.context))
        read = partial(self._why_by_set_up, task)
        try:
            return needs.of_task(task) or await _choosing().read(key, read, readings_before)
        except (CannotStartError, OSError, ValueError, RuntimeError) as error:
            return str(error)

    def _why_by_set_up(self, task: Task[object]) -> str | None:
        """Say what in Pi's installation or settings rules out a shared host. This may block."""
        assert task.cwd is not None
        env = environment(self._options.env)
        shares_extensions = self._shares_extensions
        pi = find_installation(self._options.command, env, shares_extensions=shares_extensions)
        if "--inspect" in " ".join([*pi.node, env.get("NODE_OPTIONS", "")]):
            return "Node's debugger is on"
        settings = Settings([*pi.args, *self._options.args], in_worktree_of(task, env), task.cwd)
        return (
            (None if shares_extensions else needs.of_extensions(settings))
            or needs.of_model(settings, task)
            or needs.of_project(settings)
            or needs.of_keys(settings)
        )


class _SdkRunnerWithFallback(SdkRunner):
    """The `SdkRunner` inside an `AutoRunner`, which boots hosts before it routes a child."""

    def __init__(self, command: Words | None = None, **options: Any) -> None:
        super().__init__(command, **options)
        self._options = attrs.evolve(self._options, has_fallback=True)


async def try_host() -> str | None:
    """Boot a shared host with the default Pi, and end the host. Return why it did not come up."""
    async with open_services() as services:
        host = _SdkRunnerWithFallback()._pool(services).choose()
        await host.boot_ended.wait()
        return None if host.failure is None else host.boot_error or host.failure.error


class _FixedChoice(ChildRunner):
    """What an `AutoRunner` becomes in a detached child's process: one choice for all children."""

    name = AutoRunner.name
    honours = SubprocessRunner.honours

    def __init__(self, chosen: ChildRunner, reason: str) -> None:
        self._chosen = chosen
        self._reason = reason

    def open(self, launch: Launch) -> AbstractAsyncContextManager[Agent]:
        launch.report(Routed(self._chosen.name, self._reason))
        return self._chosen.open(launch)

    def describe_defaults(self, task: Task[object]) -> Mapping[str, Any]:
        return self._chosen.describe_defaults(task)

    def base_environment(self) -> Mapping[str, str | None]:
        return self._chosen.base_environment()

    def for_detached_child(self) -> ChildRunner | None:
        return self


class _Choosing:
    """The line in which children get their runners, and the latest reading of Pi's set-up.

    Attributes:
        readings: How many readings have begun.
    """

    def __init__(self) -> None:
        self.turns = Slots(1)
        self.readings = 0
        self._latest: tuple[object, str | None] | None = None

    async def read(
        self, key: object, read: Callable[[], str | None], readings_before: int
    ) -> str | None:
        """Call `read` in a thread, unless a reading with this key began after the child joined."""
        if self._latest is None or self._latest[0] != key or self.readings == readings_before:
            self._latest = None
            self.readings += 1
            self._latest = (key, await in_thread(read))
        return self._latest[1]


@once_per_run
def _choosing() -> _Choosing:
    return _Choosing()
