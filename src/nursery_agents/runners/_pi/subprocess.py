"""A Pi process per child."""

import copy
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, ExitStack
from typing import Any, Final, Self

from ..._util.errors import require_count
from ..._util.public import public_in
from ..._util.scopes import once_per_run, open_transparent_nursery, protected_context
from ..._util.slots import Slots, slots_by_depth
from ..._values.task import Task
from ...pi.framing import DEFAULT_MAX_LINE_BYTES
from ...process.keeper_servers import KeeperServers
from .._capacity import (
    cores,
    descriptors_beside,
    release_when_booted,
    reserve_descriptors,
)
from .._contract import Agent, ChildRunner, Launch
from .._ladder import Graces
from .defaults import describe_pi
from .options import Words, graces_or_default, pi_options
from .rpc_agent import RpcAgent

_DESCRIPTORS: Final = 4  # Three pipes and the keeper's line.
_BOOT_DESCRIPTORS: Final = 5  # Their other ends, and a file.


@public_in("nursery_agents.runners")
class SubprocessRunner(ChildRunner):
    """Runs each child as `pi --mode rpc`, under a keeper that ends all that it starts.

    Args:
        command: How to run Pi. Default: `NURSERY_AGENTS_PI`, then `pi` on PATH, then the Pi
            from `nursery-agents install-pi`.
        args: More arguments for Pi, such as `["--no-extensions"]`.
        env: An overlay for every child's environment, beneath the task's own.
        graces: How long each rung of the ladder waits.
        max_line_bytes: A longer line from Pi is a `protocol_error`.
        allow_stray_lines: Make lines that are not events into diagnostics, not errors.
        max_boots: How many may boot at once. Default: one per core.

    Raises:
        RuntimeError: On Windows, where it needs WSL.
    """

    name = "subprocess-rpc"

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
        return self._without_boots() if type(self) is SubprocessRunner else None

    def _without_boots(self) -> Self:
        twin = copy.copy(self)
        twin._boots = None
        return twin

    @protected_context
    async def _open(self, launch: Launch) -> AsyncIterator[Agent]:
        with ExitStack() as life, ExitStack() as boot:
            boots = _boots_per_core() if self._boots is None else self._boots
            await boot.enter_context(boots[launch.ancestry.depth].join()).wait()
            count = _DESCRIPTORS + descriptors_beside(launch.task)
            await reserve_descriptors(launch, (count, life), (_BOOT_DESCRIPTORS, boot))
            async with open_transparent_nursery() as nursery:
                agent = RpcAgent(
                    launch, self._options, self._graces, launch.services.get(KeeperServers), nursery
                )
                nursery.start_soon(release_when_booted, boot, agent.booted)
                try:
                    await agent.resolve()
                    yield agent
                    await agent.flush()
                finally:
                    await agent.tear_down()


@once_per_run
def _boots_per_core() -> dict[int, Slots]:
    """Cores belong to the machine, so runners share one limit unless they ask for their own."""
    return slots_by_depth(cores())
