"""Telling a failure that may have a cause outside its task, and whether two such are alike."""

import re
from typing import Any, Final, Literal, NamedTuple, TypeAlias

from .._util.text import one_line
from .lifecycle import State, StopReason
from .result import Result

# These are the things that tasks share, and that can fail them all.
Culprit: TypeAlias = Literal["model", "start", "repository", "check"]

_PATTERN_CHARS: Final = 200
# A detail is a path or a word with a digit, such as a count, a time, a pid or a request's id.
_DETAIL: Final = re.compile(r"[\w.~-]*/[\w./-]+|[\w.,-]*\d[\w.,-]*")
# An HTTP status, an exit code or a signal is no detail, since that number is the cause.
_CODE: Final = re.compile(r"(?:^|\b(?:status|HTTP|error):? )[45]\d\d\b|\b(?:code|signal) -?\d+")
_FULL_DISK: Final = re.compile("no space left on device|disk quota exceeded", re.IGNORECASE)
_NOT_RUN: Final = re.compile(
    r"\Acould not run "
    r"|\(exit code 12[67]\)\Z"  # The shell cannot execute or cannot find the program.
    r"|/bin/sh: (?:-c: line )?\d+: (?:[Ss]yntax error|unexpected EOF)"
    r"|python[\d.]*: (?:No module named|can't open file) "
    r"|make(?:\[\d+\])?: \*\*\* No rule to make target '[^']*'\. "
    r"|npm (?:error|ERR!) Missing script"
)
_MAY_COME_BEFORE_A_REPLY: Final = (
    StopReason.START_TIMEOUT,
    StopReason.IDLE_TIMEOUT,
    StopReason.NONZERO_EXIT,
    StopReason.EARLY_EXIT,
    StopReason.PROTOCOL_ERROR,
)


class OutsideFault(NamedTuple):
    """A failure that other tasks may share. Two failures in the same way have equal values."""

    culprit: Culprit
    way: str


def find_outside_fault(result: Result[Any]) -> OutsideFault | None:
    """Return the fault of a child that had no reply, no worktree, or a check that cannot be run."""
    reason = result.stop_reason
    error = result.error or ""
    if reason is StopReason.MODEL_ERROR:
        kind = "other" if result.provider_error is None else result.provider_error.kind
        if kind == "context_overflow":
            return None
        return OutsideFault("model", error_pattern(error) if kind == "other" else kind)
    if reason is StopReason.WORKTREE_ERROR:
        way = "full disk" if _FULL_DISK.search(error) else error_pattern(error)
        return OutsideFault("repository", way)
    if reason is StopReason.VERIFY_FAILED:
        if _FULL_DISK.search(error):
            return OutsideFault("check", "full disk")
        return OutsideFault("check", "not run") if _NOT_RUN.search(error) else None
    if reason is StopReason.SPAWN_ERROR:
        return OutsideFault("start", error)
    return OutsideFault("model", reason.value) if _had_no_reply(result) else None


def _had_no_reply(result: Result[Any]) -> bool:
    turns = result.usage.turns
    if result.stop_reason is StopReason.EMPTY_ANSWER:
        return turns <= len(result.attempts)
    if result.stop_reason is StopReason.RUN_TIMEOUT:  # A slow set-up is not the model's fault.
        return not turns and any(each.state is State.RUNNING for each in result.transitions)
    return not turns and result.stop_reason in _MAY_COME_BEFORE_A_REPLY


def error_pattern(error: str) -> str:
    """Return the start of an error without its details, so that similar errors compare equal."""
    message = one_line(error, _PATTERN_CHARS)
    return " ".join([*_CODE.findall(message), _DETAIL.sub("#", message)])
