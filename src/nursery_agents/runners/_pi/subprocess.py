"""The runner that gives each child a Pi process of its own."""

from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, ExitStack
from typing import Any, Final

from ..._util.errors import require_count
from ..._util.public import public_in
from ..._util.scopes import open_transparent_nursery, protected_context
from ..._util.slots import Slots, slots_by_depth
from ..._util.trio_run import once_per_run
from ..._values.task import Task
from ...pi.framing import DEFAULT_MAX_LINE_BYTES
from .._capacity import (
    cores,
    descriptors_besides_agent,
    release_when_booted,
    reserve_descriptors,
)
from .._contract import Agent, ChildRunner, Launch
from .._graces import Graces
from .defaults import describe_pi
from .options import Words, graces_or_default, pi_options
from .resolve import HONOURS
from .rpc_agent import RpcAgent

_DESCRIPTORS: Final = 4  # Three pipes and the keeper's socket.
_BOOT_DESCRIPTORS: Final = 5  # The other ends of those four, and a file.


@public_in("nursery_agents.runners")
class SubprocessRunner(ChildRunner):
    """Runs each child as `pi --mode rpc`, under a keeper that ends all that it starts.

    Args:
        command: How to run Pi, as a list. Default: `NURSERY_AGENTS_PI`, which is a path or a
            shell-quoted command, then `pi` on PATH, then the Pi from `nursery-agents install-pi`.
        args: More arguments for Pi, such as `["--no-extensions"]`. Relative paths in them start at
            each task's `cwd`.
        env: An overlay for every child's environment, beneath the task's own.
        graces: How long each step of the ladder waits.
        max_line_bytes: A longer line from Pi is a `protocol_error`.
        allow_stray_lines: Make lines that are not events into diagnostics, not errors.
        max_boots: How many Pi processes may boot at once, at each depth of subagents. The other
            children stay `queued`. A boot that takes over 5 s stops counting. Default: one per
            core, shared by all runners.

    Raises:
        RuntimeError: On Windows, where it needs WSL.
    """

    name = "subprocess-rpc"
    honours = HONOURS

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
    ) -> None:
        self._options = pi_options(command, args, env, max_line_bytes, allow_stray_lines)
        self._graces = graces_or_default(graces)
        self._boots = (
            None if max_boots is None else slots_by_depth(require_count("max_boots", max_boots))
        )

    def open(self, launch: Launch) -> AbstractAsyncContextManager[Agent]:
        return self._open(launch)

    def describe_defaults(self, task: Task[object]) -> Mapping[str, Any]:
        return describe_pi(task, self._options)

    def base_environment(self) -> Mapping[str, str | None]:
        return self._options.env

    def for_detached_child(self) -> ChildRunner | None:
        if type(self) is not SubprocessRunner:  # A subclass has the user's code in it.
            return None
        return SubprocessRunner(  # The slots for `max_boots` belong to this process.
            self._options.command,
            args=self._options.args,
            env=self._options.env,
            graces=self._graces,
            max_line_bytes=self._options.max_line_bytes,
            allow_stray_lines=self._options.allow_stray_lines,
        )

    @protected_context
    async def _open(self, launch: Launch) -> AsyncIterator[Agent]:
        with ExitStack() as held_for_life, ExitStack() as held_for_boot:
            boots = _boots_per_core() if self._boots is None else self._boots
            await held_for_boot.enter_context(boots[launch.ancestry.depth].join()).wait()
            count = _DESCRIPTORS + descriptors_besides_agent(launch.task)
            await reserve_descriptors(
                launch, (count, held_for_life), (_BOOT_DESCRIPTORS, held_for_boot)
            )
            async with open_transparent_nursery() as nursery:
                agent = RpcAgent(launch, self._options, self._graces, nursery)
                nursery.start_soon(release_when_booted, held_for_boot, agent.booted)
                try:
                    await agent.resolve()
                    yield agent
                    await agent.flush()
                finally:
                    await agent.tear_down()


@once_per_run
def _boots_per_core() -> dict[int, Slots]:
    """Return the default limit on boots, which all runners share, as they share the cores."""
    return slots_by_depth(cores())
