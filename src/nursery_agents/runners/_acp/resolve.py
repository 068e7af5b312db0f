"""Deciding, while a child is still queued, whether its harness can keep what its task asks."""

from functools import partial

from ..._util.threads import in_thread
from ..._values.lifecycle import StopReason
from ..._values.reports import Failed, Resolved
from ..._values.sandbox import GuardedFiles
from ..._values.start_errors import CannotStartError
from ...acp.invocation import guarded_files
from ...acp.options import AcpOptions
from ...acp.profile import Profile
from ...process.environment import environment
from .._contract import Launch
from .._failures import failed_start, sandbox_refusal
from .harnesses import explain_harness_refusal


async def resolve(launch: Launch, profile: Profile, options: AcpOptions) -> Resolved | Failed:
    task = launch.task
    # The supervisor has asked before, unless the task has changed or another runner wraps ours.
    refusal = explain_harness_refusal(task, options)
    if refusal is not None:
        return Failed(StopReason.SPAWN_ERROR, refusal)
    no_price = profile.explain_missing_price() if launch.needs_price else None
    if no_price is not None:
        return Failed(StopReason.NO_PRICE, no_price)
    what_failed = f"could not start {task.harness}"
    no_sandbox = await sandbox_refusal(what_failed, launch.services) if task.sandbox else None
    if no_sandbox is not None:
        return no_sandbox
    guarded = GuardedFiles()
    env = environment(options.env, task.env)
    try:
        in_settings = await in_thread(partial(profile.variables_in_settings, env))
        if task.sandbox:  # These are for the set-up. The agent's start looks again after that.
            guarded = await in_thread(partial(guarded_files, profile, options))
    except (CannotStartError, OSError) as error:
        return failed_start(what_failed, error)
    return Resolved(
        task.cwd,
        honours=(*profile.honours, "tools"),
        env=options.env,
        guarded=guarded,
        in_settings=in_settings,
    )
