"""The `merge` command, which merges a batch's branches into one branch that passes a check."""

import textwrap
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Final, NamedTuple

import trio
from cyclopts import Parameter

from .. import LeftOut, Merged, MergeError, Result, State, Supervisor, Timeouts
from .._merge.merge import run_merge
from .._merge.outcome import RefusedError
from .._util.errors import SupervisorClosedError
from .._values.task_record import label_of
from ..store import Store
from ..store._batch_rows import find_batch_name, read_batch_rows
from ..store._batches import read_launches
from ..store._reader import Reader, open_reader
from .exits import CANCELLED, FAILED, OK, UsageError, checking_arguments
from .flag_values import DURATION, flag_for
from .interrupts import Interrupts
from .sending_back import (
    SendingFlags,
    open_sender,
    read_launch,
    read_result_without_messages,
    require_key,
    require_sandbox_for_agents,
    require_values,
)
from .terminal import Terminal
from .text import describe_usage, printable

_SHOWN_LINES: Final = 30


class _Rows(NamedTuple):
    """A batch's rows, as a merge finds them.

    Attributes:
        without_result: Why each row that has no result to merge is left out, with the row's label.
        not_started: How many rows of the input have had no child.
        dropped: How many rows the input of the batch's last launch no longer had.
    """

    results: list[Result[Any]]
    without_result: list[tuple[str, str]]
    not_started: int
    dropped: int


def merge(
    *,
    batch: str,
    into: str,
    verify: str,
    resolve: bool = False,
    verify_timeout: Annotated[float | None, DURATION] = None,
    store: Path | None = None,
    quiet: Annotated[bool, Parameter(alias="-q")] = False,
    flags: SendingFlags | None = None,
    terminal: Terminal,
) -> int:
    """Merge a batch's completed rows into one branch that passes a check, with a commit for each.

    No checkout is touched, and nothing is pushed. To go on after any interruption, run it again.

    Exits with 0 if all rows are in, 2 on wrong usage, 130 if it was interrupted, and otherwise 1.

    Args:
        batch: Its name or the start of that.
        into: The branch, which is made from the batch's base if need be.
        verify: A line for sh that must pass on the merged files, such as 'pytest -q'.
        resolve: Send a row that conflicts or fails back to its agent.
        verify_timeout: The time after which a check counts as failed (2h).
        store: Default: NURSERY_AGENTS_STORE, or your state folder.
        quiet: Print no progress.
    """
    for flag, text in (("--into", into), ("--verify", verify)):
        if not text.strip():
            raise UsageError(f"{flag} is empty")
    flags = flags or SendingFlags()
    if flags.given_budget and not resolve:
        flag = flag_for(next(iter(flags.given_budget)))
        raise UsageError(f"{flag} goes with --resolve, since without that no agent runs")
    with checking_arguments():
        records = Store(store)
        timeouts = Timeouts(run=verify_timeout)
    with open_reader(records.path) as reader:
        name = find_batch_name(reader, batch)
        rows = _read_rows(reader, name)
        launch = read_launch(reader, name, flags)
    terminal.hide_secrets(launch.masker)
    if rows.results and all(result.task.worktree_base is None for result in rows.results):
        raise UsageError(f"the batch {name!r} ran without --worktree, so it has no branches")
    with_work = [each for each in rows.results if each.state is State.COMPLETED and each.changes]
    if resolve:
        require_key(launch, with_work)
    interrupts = Interrupts(second_ctrl_c_kills=True)

    async def say(line: str) -> None:
        if not quiet:  # A paused terminal must not stop the agents' timeouts.
            await trio.to_thread.run_sync(terminal.say, line)

    async def run() -> Merged:
        async with open_sender(records, launch, starts_agents=resolve, timeouts=timeouts) as sender:
            require_values(sender, with_work)
            if resolve:
                await require_sandbox_for_agents(sender, launch, with_work)
            supervisor = Supervisor(sender.core)
            interrupts.forward_to(supervisor)
            merged = await run_merge(
                sender, rows.results, into, verify, resolve=resolve, say=say, batch=name
            )
            if supervisor.usage.turns:
                await say(f"the agents took {describe_usage(supervisor.usage)}")
            return merged

    try:
        merged = interrupts.run(run)
    except RefusedError as error:
        raise UsageError(str(error)) from None
    except MergeError as error:
        terminal.complain(str(error))
        return FAILED
    except SupervisorClosedError:
        terminal.complain("stopped. What has passed is merged; run the same command to go on.")
        return CANCELLED
    lines = _describe(merged, rows, into)
    terminal.emit(printable(launch.masker.excerpt("".join(f"{line}\n" for line in lines))))
    can_go_back = any(each.reason in ("conflict", "check_failed") for each in merged.left_out)
    if can_go_back and not resolve:
        terminal.say("To send those that conflict or fail back to their agents, add --resolve.")
    return FAILED if merged.left_out or rows.without_result else OK


def _read_rows(reader: Reader, batch: str) -> _Rows:
    results = []
    without_result = []
    all_rows = read_batch_rows(reader, batch)
    rows = [row for row in all_rows if not row.is_dropped]
    for row in rows:
        result = read_result_without_messages(reader, row.current.status.id)
        if row.live is not None:
            without_result.append((row.label, f"it is still at work, as child {row.live.id}"))
        elif result is None:
            without_result.append((row.label, f"it has no result: {row.current.status.summary}"))
        else:
            results.append(result)
    in_input = read_launches(reader).get(batch, {}).get("rows", 0)
    return _Rows(results, without_result, max(in_input - len(rows), 0), len(all_rows) - len(rows))


def _describe(merged: Merged, rows: _Rows, into: str) -> Iterator[str]:
    labels_by_detail = defaultdict(list)
    for label, detail in [*map(_label_and_detail, merged.left_out), *rows.without_result]:
        labels_by_detail[detail].append(label)
    for detail, labels in labels_by_detail.items():
        yield from (f"left out {' '.join(label.split())}" for label in labels)
        yield textwrap.indent(_shorten(detail), "    ")
    for top, commit in merged.commits.items():
        yield f"{into} is at {commit[:12]} in {top}"
    left_out = len(merged.left_out) + len(rows.without_result)
    unchanged = sum(1 for each in merged.included if each.changes and not each.changes.commit)
    counts = [f"{len(merged.included):,} row(s) in"]
    if unchanged:
        counts[0] += f" ({unchanged:,} with no change)"
    counts.append(f"{left_out:,} left out")
    if rows.not_started:
        counts.append(f"{rows.not_started:,} not run yet")
    if rows.dropped:
        counts.append(f"{rows.dropped:,} no longer in the batch's input")
    yield f"{', '.join(counts)}; {merged.checks:,} check(s)"


def _label_and_detail(left_out: LeftOut) -> tuple[str, str]:
    task = left_out.result.task
    return label_of(task.key, task.row_name, left_out.result.id), left_out.detail


def _shorten(detail: str) -> str:
    """Keep the first line, which has the reason, and the end, where a check sums up."""
    first, *rest = detail.splitlines()
    if len(rest) > _SHOWN_LINES:
        rest = ["[…]", *rest[-_SHOWN_LINES:]]
    return "\n".join([first, *rest])
