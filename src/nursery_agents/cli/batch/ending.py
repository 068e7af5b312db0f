"""A batch's last lines: its totals, and what the user can do next."""

import shlex
from pathlib import Path
from typing import Final

from ... import State, Stop
from ..exits import CANCELLED, FAILED, OK
from ..terminal import Terminal
from .plan import Plan
from .progress import BatchProgress

GO_ON: Final = "run the same command with --resume"
_NEXT_STEPS: Final = {
    "shutdown": f"To go on, {GO_ON}.",
    "budget_exceeded": f"To go on, raise the budget and {GO_ON}.",
    "setup_error": f"Mend that, and {GO_ON}.",
    "max_failures": f"To go on, {GO_ON}, or with --retry-failed.",
    "provider_error": f"Then {GO_ON}.",
    "provider_wait": f"Later, {GO_ON}. To wait longer, add a time such as --provider-wait 8h.",
    "failure_streak": f"Mend that, and {GO_ON}. If the rows are at fault, add --keep-going.",
}


def report_ending(
    terminal: Terminal,
    progress: BatchProgress,
    plan: Plan,
    stopped: Stop | None,
    *,
    batch: str,
    store: Path | None,
    quiet: bool,
) -> int:
    """Print the totals and what to do next. Return the exit code."""
    is_complete = progress.completed_of_due == plan.due
    if quiet and is_complete and progress.store_error is None:
        return OK
    terminal.say(progress.summary())
    if progress.store_error is not None:
        terminal.complain(
            f"stopped: results could not be stored: {progress.store_error}\n"
            f"They are in the output. {_NEXT_STEPS['setup_error']}"
        )
        return FAILED
    if progress.has_work_to_merge and not quiet:
        which = _flag("--batch", batch) + (f" {_flag('--store', str(store))}" if store else "")
        terminal.say(f"To review: nursery-agents diff {which} --stat")
        terminal.say(f"To merge:  nursery-agents merge {which} --into BRANCH --verify CMD")
    if stopped is not None and not is_complete:
        terminal.complain(f"stopped: {stopped.message}\n{_NEXT_STEPS[stopped.reason]}")
        return CANCELLED if stopped.reason == "shutdown" else FAILED
    if not is_complete:
        terminal.say("To try the rest again, run the same command with --retry-failed.")
    if plan.pilot is not None and progress.states[State.COMPLETED] < len(plan.rows):
        terminal.say(
            f"This was a pilot of the first {plan.pilot:,} of {len(plan.rows):,} rows. "
            f"To go on, {GO_ON}, and without --first or with a larger number."
        )
    return OK if is_complete else FAILED


def _flag(name: str, value: str) -> str:
    """Return a flag with its value, to be pasted into a shell."""
    return f"{name}{'=' if value.startswith('-') else ' '}{shlex.quote(value)}"
