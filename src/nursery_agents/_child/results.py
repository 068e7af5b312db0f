"""Building a child's result from its record."""

import time
from typing import Any

import attrs

from .._secrets.masking import mask_result, mask_task
from .._tools.tools import SUBAGENT_TOOL
from .._values.lifecycle import EXIT_CODES, State, StopReason, Transition, advance
from .._values.provider_errors import ProviderError
from .._values.result import Attempt, Changes, Result
from .._values.task import session_file
from .._values.task_record import TaskRecord, record_task
from .cause import Answer, Cause
from .record import ChildRecord


def build_result(child: ChildRecord, cause: Cause) -> Result[Any]:
    """Return the masked result of a child whose teardown is over. Nobody is told of it yet."""
    state = cause.stop_reason.state
    transcript = child.output.transcript
    placement = child.placement
    attempts = child.retries.ended
    answer = cause.answer or Answer(transcript.partial_output)
    result = Result(
        id=child.id,
        task=build_task_record(child),
        state=state,
        stop_reason=cause.stop_reason,
        error=cause.error,
        provider_error=_provider_error(child, cause),
        output=answer.text,
        answer=answer.value,
        messages=transcript.messages,
        messages_dropped=transcript.dropped,
        usage=child.spending.usage,
        subagent_usage=child.spending.subagent_usage,
        parent=None if child.parent is None else child.parent.id,
        model=transcript.model,
        context=child.task.context.mode,
        session=session_path(child),
        runtime=placement.runtime,
        runtime_reason=placement.runtime_reason,
        exit_code=EXIT_CODES.get(state, placement.exited.exit_code),
        stderr=placement.exited.stderr,
        transitions=advance(child.timeline.transitions, state, time.time()),
        cancelled_by=cause.cancelled_by,
        leftovers=placement.reaped.leftovers,
        survivors=placement.reaped.survivors,
        attempts=attempts,
        changes=_latest_changes(attempts),
    )
    return mask_result(child.masking.masker, result)


def build_bare_result(child: ChildRecord, error: Exception) -> Result[Any]:
    """Return a failure that uses nothing of the agent's output, as that made `error` arise."""
    placement = child.placement
    attempts = child.retries.ended
    result: Result[Any] = Result(
        id=child.id,
        task=build_task_record(child),
        state=State.FAILED,
        stop_reason=StopReason.RUNNER_ERROR,
        error=f"no result could be made of what the runner reported: {error!r}",
        output="",
        messages=(),
        messages_dropped=0,
        usage=child.spending.usage,
        subagent_usage=child.spending.subagent_usage,
        parent=None if child.parent is None else child.parent.id,
        model=None,
        runtime=placement.runtime,
        exit_code=placement.exited.exit_code,
        stderr="",
        transitions=(*child.timeline.transitions, Transition(State.FAILED, time.time())),
        cancelled_by=None,
        attempts=attempts,
        changes=_latest_changes(attempts),
    )
    return mask_result(child.masking.masker, result)


def _provider_error(child: ChildRecord, cause: Cause) -> ProviderError | None:
    was_stopped = cause.stop_reason in (StopReason.CANCELLED, StopReason.BUDGET_EXCEEDED)
    return child.calls.unserved_for if was_stopped else cause.provider_error


def _latest_changes(attempts: tuple[Attempt, ...]) -> Changes | None:
    return next((each.changes for each in reversed(attempts) if each.changes), None)


def build_task_record(child: ChildRecord) -> TaskRecord:
    """Return the child's masked task, with the timeouts and the tools that are in force."""
    limits = child.attempt.deadlines.limits
    placement = child.placement
    runner_env = child.masking.runner_env
    record = record_task(child.task, placement.cwd, limits, placement.agent_file, runner_env)
    record = mask_task(child.masking.masker, record)
    resolved = child.attempt.resolved
    if resolved is None or resolved.tools is None:
        return record
    names = tuple(name for name in resolved.tools if name != SUBAGENT_TOOL)
    return attrs.evolve(record, tools=names, delegate=SUBAGENT_TOOL in resolved.tools)


def session_path(child: ChildRecord) -> str | None:
    file = session_file(child.task)
    return None if file is None else str(file)
