"""Asking Pi which model a name stands for, with no call to that model."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Final

import trio

from ..._util.services import open_services
from ..._values.task import Task
from .._contract import Launch
from .._subprocess import SubprocessRunner
from .rpc_agent import RpcAgent

_LONGEST_WAIT: Final = 30.0


async def look_up_model(
    name: str, cwd: Path, args: Sequence[str], env: Mapping[str, str | None]
) -> str | None:
    """Return the `provider/id` that Pi takes for `name`. None if there is none or Pi fails."""
    runner = SubprocessRunner(args=args, env=env, allow_stray_lines=True)
    task = Task("unsent", cwd=cwd, model=name)
    async with open_services() as services:
        launch = Launch("model-lookup", task, lambda _: None, services=services)
        async with runner.open(launch) as agent:
            assert isinstance(agent, RpcAgent)
            with trio.move_on_after(_LONGEST_WAIT):
                await agent.start()
                taken = await agent.ask_for_model()
                return None if taken is None else taken.name
    return None
