"""How a command reports the result of its one child."""

import sys
from typing import Final

from .. import Result, State
from .terminal import (
    CANCELLED,
    FAILED,
    OK,
    TIMED_OUT,
    OutputError,
    complain,
    describe_usage,
    emit,
    is_terminal,
    json_line,
    printable,
    say,
)

_EXIT_CODES: Final = {
    State.COMPLETED: OK,
    State.TIMED_OUT: TIMED_OUT,
    State.CANCELLED: CANCELLED,
    State.DETACHED: CANCELLED,
}


def report(result: Result, *, as_json: bool, quiet: bool, with_answer: bool = True) -> int:
    """The answer on stdout and the rest on stderr. Return the exit code."""
    written = _print_answer(result, as_json=as_json) if with_answer else True
    _print_ending(result, quiet=quiet)
    return _EXIT_CODES.get(result.state, FAILED) or (OK if written else FAILED)


def _print_answer(result: Result, *, as_json: bool) -> bool:
    text = json_line(result) if as_json else result.output
    if not text:
        return True
    try:
        emit((printable(text) if is_terminal(sys.stdout) else text).removesuffix("\n") + "\n")
    except OutputError as error:
        complain(f"could not write the answer: {error}")
        return False
    return True


def _print_ending(result: Result, *, quiet: bool) -> None:
    for line in result.stderr.splitlines():
        if line.startswith("Warning: "):  # Such as a model id that Pi does not know.
            say(f"pi: {line.removesuffix(' See:')}")
    if result.runtime_reason is not None and not quiet:
        say(f"ran as {result.runtime}: {result.runtime_reason}")
    if result.survivors:
        complain(f"these processes outlasted SIGKILL: {' '.join(map(str, result.survivors))}")
    elif result.leftovers and not quiet:
        say(f"ended {result.leftovers} process(es) that the agent left running")
    if result.store_error is not None and result.state is not State.ORPHANED:
        complain(f"the result was not stored: {result.store_error}")
    if result.error is not None:
        complain(f"{result.state} ({result.stop_reason}): {result.error}")
    if not quiet and (result.usage.turns or result.error is None):
        seconds = result.transitions[-1].at - result.transitions[0].at
        model = result.model or "no model call"
        say(f"{result.stop_reason} after {seconds:.1f} s: {model}, {describe_usage(result.usage)}")
