"""How `run` and `attach` report the result of their one child."""

import shlex
from pathlib import Path
from typing import Final

from .. import Changes, Result, State
from .._values.harness import PI, is_pi
from .exits import CANCELLED, FAILED, OK, TIMED_OUT, OutputError
from .terminal import Terminal
from .text import describe_usage, json_line, printable

_EXIT_CODES: Final = {
    State.COMPLETED: OK,
    State.TIMED_OUT: TIMED_OUT,
    State.CANCELLED: CANCELLED,
    State.DETACHED: CANCELLED,
}


def report_result(
    terminal: Terminal, result: Result, *, as_json: bool, quiet: bool, with_answer: bool = True
) -> int:
    """Print the answer on stdout and how the child ended on stderr. Return the exit code."""
    code = _EXIT_CODES.get(result.state, FAILED)
    try:
        if with_answer:
            _print_answer(terminal, json_line(result) if as_json else result.output)
    except OutputError as error:
        if not error.reader_has_left:
            terminal.complain(f"could not write the answer: {error}")
        if code == OK:
            code = FAILED
    _print_ending(terminal, result, quiet=quiet)
    return code


def report_changes(terminal: Terminal, result: Result, *, cwd: Path | None, quiet: bool) -> None:
    """Say where the work of a child with a worktree is, and how to take the work with git.

    `cwd` is the folder that the user has named, if any. `quiet` leaves out all but the places.
    """
    changes = result.changes
    if changes is None:
        return
    for number, attempt in enumerate(result.attempts, 1):
        if attempt.changes is not None and attempt.changes != changes:
            _print_places(terminal, attempt.changes, f"the work of attempt {number}")
    is_completed = result.state is State.COMPLETED
    _print_places(terminal, changes, "the work" if is_completed else "the unfinished work")
    if quiet:
        return
    git = "git" if cwd is None else f"git -C {shlex.quote(str(cwd))}"
    if changes.branch is not None:
        terminal.say(f"To review: {git} diff {changes.base[:12]} {changes.branch}")
        if is_completed:
            terminal.say(f"To merge:  {git} merge {changes.branch}")
        terminal.say(f"To delete: {git} branch -D {changes.branch}")
    elif not changes.refs and changes.folder is None:
        terminal.say("nothing was changed, so there is no branch")


def _print_places(terminal: Terminal, changes: Changes, work: str) -> None:
    if changes.branch is not None:
        terminal.say(f"{work} is on the branch {changes.branch} ({changes.summary})")
    if changes.refs:
        terminal.say(f"{work} has refs of its own: {', '.join(changes.refs)}")
    if changes.folder is not None:
        terminal.say(f"{work} has files in {changes.folder}: {changes.error}")


def _print_answer(terminal: Terminal, text: str) -> None:
    if terminal.stdout_is_tty:
        text = printable(text)
    if text:
        terminal.emit(text.removesuffix("\n") + "\n")


def _print_ending(terminal: Terminal, result: Result, *, quiet: bool) -> None:
    for line in result.stderr.splitlines():
        if line.startswith("Warning: "):  # Pi warns of a model id that it does not know, for one.
            terminal.say(f"{result.task.harness or PI}: {line.removesuffix(' See:')}")
    if result.runtime_reason is not None and not quiet:
        terminal.say(f"ran as {result.runtime}: {result.runtime_reason}")
    if result.survivors:
        pids = " ".join(map(str, result.survivors))
        terminal.complain(f"these processes outlasted SIGKILL: {pids}")
    elif result.leftovers and not quiet:
        terminal.say(f"ended {result.leftovers} process(es) that the agent left running")
    if result.store_error is not None and result.state is not State.ORPHANED:
        terminal.complain(f"the result was not stored: {result.store_error}")
    if result.error is not None:
        terminal.complain(f"{result.state} ({result.stop_reason}): {result.error}")
    if not quiet and (result.usage.turns or result.error is None):
        model = result.model or "no model call"
        if not is_pi(result.task.harness):
            model = f"{result.task.harness}, {model}"
        usage = describe_usage(result.usage)
        terminal.say(f"{result.stop_reason} after {result.seconds:.1f} s: {model}, {usage}")
