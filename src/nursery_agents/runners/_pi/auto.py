"""A shared host for each child that can do with one, and a process for the rest."""

import copy
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import Any

import attrs

from ..._util.public import public_in
from ..._util.scopes import in_thread, once_per_run, protected_context
from ..._util.slots import Slots
from ..._values.reports import Routed
from ..._values.task import Task
from ...pi.framing import DEFAULT_MAX_LINE_BYTES
from ...pi.host import needs
from ...pi.host.invocation import find_installation, in_worktree_of
from ...pi.locate import CannotStartError
from ...pi.settings import Settings, environment
from .._contract import Agent, ChildRunner, Launch
from .._ladder import Graces
from .defaults import describe_pi
from .options import Words
from .resolve import resolve
from .sdk import SdkRunner
from .subprocess import SubprocessRunner


@public_in("nursery_agents.runners")
class AutoRunner(ChildRunner):
    """Chooses `SdkRunner` or `SubprocessRunner` for each child, by what its task needs.

    `Result.runtime` says which, and `Result.runtime_reason` why.

    Args:
        command, args, env, graces, max_line_bytes, allow_stray_lines, max_boots: As for
            `SubprocessRunner`.
        share_extensions, max_children_per_host, hang_timeout: As for `SdkRunner`.
        debug: Give every child a process, with its own pid, stderr and exit code.
    """

    name = "auto"

    def __init__(
        self,
        command: Words | None = None,
        *,
        args: Words = (),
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
        self._subprocess = SubprocessRunner(
            command,
            args=args,
            env=env,
            graces=graces,
            max_line_bytes=max_line_bytes,
            allow_stray_lines=allow_stray_lines,
            max_boots=max_boots,
        )
        self._options = self._subprocess._options
        self._shares_extensions = share_extensions
        refusal = needs.of_arguments(self._options.args, shares_extensions=share_extensions)
        self._always = "debugging is on" if debug else refusal
        self._sdk = SdkRunner(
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
        return describe_pi(task, self._options)

    def base_environment(self) -> Mapping[str, str | None]:
        return self._options.env

    def for_detached_child(self) -> ChildRunner | None:
        twin = copy.copy(self)
        twin._always = self._always or "a detached child has nobody to share a host with"
        twin._subprocess = self._subprocess._without_boots()
        return twin if type(self) is AutoRunner else None

    @protected_context
    async def _open(self, launch: Launch) -> AsyncIterator[Agent]:
        # In turn: children stay in their order, and a thousand of them need no thousand threads.
        with _turns().join() as turn:
            await turn.wait()
            why = self._always or await self._why_a_process(launch)
        runner = self._subprocess if why else self._sdk
        launch.report(Routed(runner.name, why or "nothing calls for a process of its own"))
        async with runner.open(launch) as agent:
            yield agent

    async def _why_a_process(self, launch: Launch) -> str | None:
        quiet = attrs.evolve(launch, report=lambda _: None)  # The chosen runner will report.
        options = self._options
        task, agent = await resolve(quiet, options.words, options.env, reads_sessions=True)
        task = agent.fill(task) if agent else task
        try:
            return needs.of_task(task) or await in_thread(partial(self._look_at_set_up, task))
        except (CannotStartError, OSError, ValueError, RuntimeError) as error:
            return str(error)

    def _look_at_set_up(self, task: Task[object]) -> str | None:
        assert task.cwd is not None
        env, shares = environment(self._options.env), self._shares_extensions
        pi = find_installation(self._options.command, env, shares_extensions=shares)
        if "--inspect" in " ".join([*pi.node, env.get("NODE_OPTIONS", "")]):
            return "Node's debugger is on"
        settings = Settings([*pi.args, *self._options.args], in_worktree_of(task, env), task.cwd)
        return (
            (None if shares else needs.of_extensions(settings))
            or needs.of_model(settings, task)
            or needs.of_project(settings)
            or needs.of_keys(settings)
        )


@once_per_run
def _turns() -> Slots:
    return Slots(1)
