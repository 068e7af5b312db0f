"""The runner that puts many children into each of a few Node processes, the shared hosts."""

from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, ExitStack
from functools import partial
from typing import Any

import attrs

from ..._util.errors import require_count, require_seconds, require_switch
from ..._util.framing import DEFAULT_MAX_LINE_BYTES
from ..._util.public import public_in
from ..._util.scopes import protected_context
from ..._util.services import Services
from ..._values.task import Task
from ...pi.host import needs
from .._contract import Agent, ChildRunner, Launch
from .._graces import Graces
from .._options import Words, graces_or_default, pi_options
from .defaults import describe_pi
from .host_pool import HostPool
from .resolve import HONOURS
from .sdk_agent import SdkAgent
from .shared_host import HostOptions


@public_in("nursery_agents.runners")
class SdkRunner(ChildRunner):
    """Runs each child as a session of Pi's SDK, in a Node host that it shares with others.

    A task that needs a process of its own, or with which an extension would load, fails with
    `spawn_error`. `AutoRunner` gives such a task a process.

    Args:
        command, env, graces, max_line_bytes: As for `SubprocessRunner`. The command must be Pi's
            own script, or Node and that script.
        args: Those of Pi's arguments that a host can honour: `--approve`, `--no-approve`,
            `--no-extensions`, `--no-mcp`, `--no-skills`, `--no-prompt-templates`,
            `--no-context-files`, `--no-themes`, `--skill`, `--model`, `--provider`, `--thinking`
            and, with `share_extensions`, `--extension`.
        share_extensions: Load the user's extensions into the host, where they share a process.
        max_children_per_host: More children get more hosts. A host takes fewer children if its
            file descriptors would not suffice.
        hang_timeout: The seconds of silence after which a host is ended.

    Raises:
        ValueError: For an argument of Pi's that a host cannot honour.
        RuntimeError: On Windows, where it needs WSL.
    """

    name = "in-process-sdk"
    honours = tuple(name for name in HONOURS if name not in ("isolated", "mcp", "sandbox"))

    def __init__(
        self,
        command: Words | None = None,
        *,
        args: Words = (),
        env: Mapping[str, str | None] | None = None,
        graces: Graces | None = None,
        max_line_bytes: int = DEFAULT_MAX_LINE_BYTES,
        share_extensions: bool = False,
        max_children_per_host: int = 1000,
        hang_timeout: float = 30.0,
    ) -> None:
        require_switch("share_extensions", share_extensions)
        if require_seconds("hang_timeout", hang_timeout) == 0:
            raise ValueError("hang_timeout must be above 0; infinity is no limit")
        self._options = HostOptions(
            pi=pi_options(command, args, env, max_line_bytes, allow_stray_lines=False),
            graces=graces_or_default(graces),
            shares_extensions=share_extensions,
            max_children=require_count("max_children_per_host", max_children_per_host),
            hang_timeout=hang_timeout,
        )
        self._pool_key = object()  # The runner cannot be the key: a subclass may be unhashable.
        why = needs.of_arguments(self._options.pi.args, shares_extensions=share_extensions)
        if why is not None:
            raise ValueError(f"{why}. Use AutoRunner or SubprocessRunner")

    def open(self, launch: Launch) -> AbstractAsyncContextManager[Agent]:
        return self._open(launch)

    def describe_defaults(self, task: Task[object]) -> Mapping[str, Any]:
        return describe_pi(task, self._options.pi)

    def explain_refusal(self, task: Task[object]) -> str | None:
        if task.isolated or task.env or task.mcp or task.sandbox:
            # The tools are checked on entry, since an agent file may still change them.
            why = needs.of_task(attrs.evolve(task, tools=None))
            if why is not None:
                return needs.refusal(why)
        return super().explain_refusal(task)

    def base_environment(self) -> Mapping[str, str | None]:
        return self._options.pi.env

    def for_detached_child(self) -> ChildRunner | None:
        return self if type(self) is SdkRunner else None  # A subclass has the user's code in it.

    def _pool(self, services: Services) -> HostPool:
        return services.get(partial(HostPool, self._options, services), key=self._pool_key)

    @protected_context
    async def _open(self, launch: Launch) -> AsyncIterator[Agent]:
        pool = self._pool(launch.services)
        with ExitStack() as held_for_life:
            agent = SdkAgent(launch, self._options, pool, held_for_life)
            await agent.reserve_descriptors()
            with pool.starts.join() as turn:
                await turn.wait()
                agent.boot.begin(turn.release, launch.services)
                try:
                    await agent.resolve()
                    yield agent
                    await agent.flush()
                finally:
                    await agent.tear_down()
