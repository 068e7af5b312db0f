"""Ending an attempt whose start, idle or run timeout has passed."""

import trio
from trio.lowlevel import enable_ki_protection

from .._child.attempt import AttemptRecord
from .._child.cause import Cause
from .._child.record import ChildRecord
from .._values.lifecycle import StopReason
from ..runners import Agent


@enable_ki_protection
async def keep_start_timeout(attempt: AttemptRecord, agent: Agent, scope: trio.CancelScope) -> None:
    if await attempt.deadlines.start_passes_before(attempt.past_start, agent.catch_up):
        error = f"the prompt was not accepted within {attempt.deadlines.limits.start:g} s"
        attempt.decide(Cause(StopReason.START_TIMEOUT, error))
    if attempt.cause is not None:
        scope.cancel()


@enable_ki_protection
async def keep_run_timeout(attempt: AttemptRecord, agent: Agent, scope: trio.CancelScope) -> None:
    await attempt.deadlines.run_passes(agent.catch_up)
    error = f"not done after {attempt.deadlines.limits.run:g} s"
    attempt.decide(Cause(StopReason.RUN_TIMEOUT, error))
    scope.cancel()


def idle_timeout(child: ChildRecord) -> Cause:
    """Return the cause of an idle timeout, which says what the agent was waiting for."""
    progress = child.output.progress
    tool = progress.running_tool
    seconds = child.attempt.deadlines.idle_limit(in_tool=tool is not None)
    if tool is not None:
        during = f"in {tool.summary}"
    elif progress.status in ("writing", "thinking"):
        during = "while waiting for the rest of the model's reply"
    else:
        during = "while waiting for the model to reply"
    return Cause(StopReason.IDLE_TIMEOUT, f"no progress for {seconds:g} s {during}")
