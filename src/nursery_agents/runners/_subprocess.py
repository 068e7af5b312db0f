"""The runner that gives each child a process of its own."""

from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, ExitStack
from typing import TYPE_CHECKING, Any, Final

import trio

from .._util.errors import require_count
from .._util.framing import DEFAULT_MAX_LINE_BYTES
from .._util.public import public_in
from .._util.scopes import open_transparent_nursery, protected_context
from .._util.slots import Slots, slots_by_depth
from .._util.trio_run import once_per_run
from .._values.harness import is_pi
from .._values.task import Task
from ._capacity import (
    cores,
    descriptors_besides_agent,
    reserve_descriptors,
)
from ._contract import Agent, ChildRunner, Launch
from ._graces import Graces
from ._options import Words, acp_options, graces_or_default, pi_options
from ._pi.defaults import describe_pi
from ._pi.resolve import HONOURS
from ._pi.rpc_agent import RpcAgent

if TYPE_CHECKING:
    from ._acp.agent import AcpAgent

_DESCRIPTORS: Final = 4  # Three pipes and the keeper's socket.
_TOOL_DESCRIPTORS: Final = 2  # The socket of a child's MCP server, and its usual one connection.
_BOOT_DESCRIPTORS: Final = 5  # The other ends of those four, and a file.


@public_in("nursery_agents.runners")
class SubprocessRunner(ChildRunner):
    """Runs each child's agent as a process, under a keeper that ends all that the agent starts.

    Args:
        command: How to run Pi, as a list. Default: `NURSERY_AGENTS_PI`, which is a path or a
            shell-quoted command, then `pi` on PATH, then the Pi from `nursery-agents install-pi`.
        args: More arguments for Pi, such as `["--no-extensions"]`. Relative paths in them start at
            each task's `cwd`.
        harnesses: By name, the command of each agent that speaks the Agent Client Protocol, such as
            `{"gemini": ["gemini", "--acp"]}`. "claude" and "codex" need no entry.
        env: An overlay for every child's environment, beneath the task's own.
        graces: How long each step of the ladder waits.
        max_line_bytes: A longer line from an agent is a `protocol_error`.
        allow_stray_lines: Make lines that are not events into diagnostics, not errors.
        max_boots: How many agents may boot at once, at each depth of subagents. The other
            children stay `queued`. A boot that takes over 5 s stops counting. Default: one per
            core, shared by all runners.

    Raises:
        RuntimeError: On Windows, where it needs WSL.
    """

    name = "subprocess-rpc"
    honours = (*HONOURS, "harness")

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
    ) -> None:
        self._options = pi_options(command, args, env, max_line_bytes, allow_stray_lines)
        self._acp = acp_options(harnesses, self._options)
        self._graces = graces_or_default(graces)
        self._boots = (
            None if max_boots is None else slots_by_depth(require_count("max_boots", max_boots))
        )

    def open(self, launch: Launch) -> AbstractAsyncContextManager[Agent]:
        return self._open(launch)

    def describe_defaults(self, task: Task[object]) -> Mapping[str, Any]:
        if is_pi(task.harness):
            return describe_pi(task, self._options)
        from ._acp.harnesses import describe_harness  # Pi alone starts sooner without this.

        return describe_harness(task, self._acp)

    def explain_refusal(self, task: Task[object]) -> str | None:
        refusal = super().explain_refusal(task)
        if refusal is not None or is_pi(task.harness):
            return refusal
        from ._acp.harnesses import explain_harness_refusal

        return explain_harness_refusal(task, self._acp)

    def base_environment(self) -> Mapping[str, str | None]:
        return self._options.env

    def for_detached_child(self) -> ChildRunner | None:
        if type(self) is not SubprocessRunner:  # A subclass has the user's code in it.
            return None
        return SubprocessRunner(  # The slots for `max_boots` belong to this process.
            self._options.command,
            args=self._options.args,
            harnesses=self._acp.commands,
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
            if not is_pi(launch.task.harness):
                count += _TOOL_DESCRIPTORS
            await reserve_descriptors(
                launch, (count, held_for_life), (_BOOT_DESCRIPTORS, held_for_boot)
            )
            async with open_transparent_nursery() as nursery:
                agent = await self._new_agent(launch, nursery)
                agent.boot.begin(held_for_boot.close, launch.services)
                try:
                    await agent.resolve()
                    yield agent
                    await agent.flush()
                finally:
                    await agent.tear_down()

    async def _new_agent(self, launch: Launch, nursery: trio.Nursery) -> "RpcAgent | AcpAgent":
        if is_pi(launch.task.harness):
            return RpcAgent(launch, self._options, self._graces, nursery)
        from ._acp.agent import AcpAgent
        from ._acp.earlier_choices import with_earlier_choices

        return AcpAgent(await with_earlier_choices(launch), self._acp, self._graces, nursery)


@once_per_run
def _boots_per_core() -> dict[int, Slots]:
    """Return the default limit on boots, which all runners share, as they share the cores."""
    return slots_by_depth(cores())
