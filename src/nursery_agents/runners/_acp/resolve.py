"""Deciding, while a child is still queued, whether its harness can keep what its task asks."""

from functools import partial

from ..._tools.tools import SUBAGENT_TOOL, USUAL_TOOLS
from ..._util.threads import in_thread
from ..._values.ancestry import Caller
from ..._values.lifecycle import StopReason
from ..._values.reports import Failed, Resolved
from ..._values.sandbox import GuardedFiles
from ..._values.start_errors import CannotStartError
from ..._values.task import Task
from ...acp.invocation import guarded_files
from ...acp.options import AcpOptions
from ...acp.profile import Profile
from ...process.environment import environment
from ...process.sandbox import Bubblewrap
from ...process.sandbox.bubblewrap import explain_refusal
from .._contract import Launch
from .._failures import failed_start
from .harnesses import explain_harness_refusal


async def resolve(launch: Launch, profile: Profile, options: AcpOptions) -> Resolved | Failed:
    task = launch.task
    # The supervisor has asked before, unless the task has changed or another runner wraps ours.
    refusal = explain_harness_refusal(task, options)
    if refusal is not None:
        return Failed(StopReason.SPAWN_ERROR, refusal)
    if launch.needs_price and not profile.reports_cost:
        return Failed(
            StopReason.NO_PRICE,
            f"the harness {task.harness!r} reports no cost, so a budget of cost cannot be kept. "
            "Use a budget of tokens",
        )
    guarded = GuardedFiles()
    env = environment(options.env, task.env)
    try:
        in_settings = await in_thread(partial(profile.variables_in_settings, env))
        if task.sandbox:
            problem = await launch.services.get(Bubblewrap).problem(is_whole=True)
            if problem is not None:
                return Failed(StopReason.SPAWN_ERROR, explain_refusal(problem))
            guarded = await in_thread(partial(guarded_files, profile, options))
    except (CannotStartError, OSError) as error:
        return failed_start(f"could not start {task.harness}", error)
    return Resolved(
        task.cwd,
        honours=(*profile.honours, "tools"),
        env=options.env,
        guarded=guarded,
        in_settings=in_settings,
    )


def caller_of(task: Task[object]) -> Caller:
    """Describe a task's agent for its subagents."""
    usual = [USUAL_TOOLS] if task.tools is None else []
    return Caller(
        tools=[*usual, *map(str, task.tools or ()), SUBAGENT_TOOL],
        model=task.model if isinstance(task.model, str) else None,  # A session may have chosen it.
        thinking=task.thinking,
    )
