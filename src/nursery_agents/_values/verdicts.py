"""Telling an ending that is the task's own outcome from an ending that an outside cause brought."""

import re
from typing import Any, Final

from .lifecycle import FAILED_STATES, State, StopReason
from .provider_errors import LASTING, PASSING
from .refusals import is_setup_error, provider_error_in
from .result import Result

_LOST: Final = (StopReason.KEEPER_LOST, StopReason.HOST_LOST, StopReason.NODE_LOST)
# These are SIGHUP, SIGINT, SIGKILL and SIGTERM. A program that handles a signal exits with 128 plus
# the signal's number.
_STOP_SIGNALS: Final = (1, 2, 9, 15)
_KILLED: Final = frozenset(code for number in _STOP_SIGNALS for code in (-number, 128 + number))
_EXIT_CODE_IN_ERROR: Final = re.compile(r"\(exit code (-\d+)\)\Z")
_MAY_BE_KILLED: Final = (
    StopReason.NONZERO_EXIT,
    StopReason.VERIFY_FAILED,
    StopReason.WORKTREE_ERROR,
)


def is_verdict(
    stop_reason: StopReason | None, error: str | None, result: Result[Any] | None
) -> bool:
    """Return whether the task completed or failed by itself. Otherwise a resume runs it again."""
    if stop_reason is None:
        return False
    if stop_reason.state not in FAILED_STATES:
        return stop_reason.state is State.COMPLETED
    if stop_reason in (*_LOST, StopReason.BUDGET_EXCEEDED) or is_setup_error(stop_reason, error):
        return False
    if result is None:
        return True
    if _may_have_lacked_a_server(result):
        return False
    refusal = result.provider_error
    if stop_reason is StopReason.SPAWN_ERROR and len(result.attempts) > 1:
        before = result.attempts[-2]  # A fallback model that cannot start has judged nothing.
        refusal = provider_error_in(before.stop_reason, before.error, before.ended_at)
    if refusal is not None and refusal.kind in (*PASSING, *LASTING):
        return False
    return not _was_killed_from_outside(result)


def _may_have_lacked_a_server(result: Result[Any]) -> bool:
    """Return whether a task with MCP servers did not start, and no earlier attempt has judged it.

    A server may be down or refuse its password, and mending that leaves the task the same.
    """
    has_not_started = result.stop_reason in (StopReason.SPAWN_ERROR, StopReason.START_TIMEOUT)
    was_judged = len(result.attempts) > 1 and result.usage.turns > 0
    return bool(result.task.mcp_names) and has_not_started and not was_judged


def _was_killed_from_outside(result: Result[Any]) -> bool:
    if result.stop_reason is StopReason.NONZERO_EXIT:
        return result.exit_code in _KILLED
    ending = _EXIT_CODE_IN_ERROR.search((result.error or "")[-100:])
    return result.stop_reason in _MAY_BE_KILLED and ending is not None and int(ending[1]) in _KILLED
