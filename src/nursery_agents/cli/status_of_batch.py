"""What `status --batch` prints: the rows of a batch, with their branches and folders."""

from functools import partial
from typing import NamedTuple

import cattrs
import trio

from .. import State
from .._util.text import one_line
from .._values.harness import is_pi
from .._workspace.commands import open_git_commands
from .._workspace.git import WorktreeError
from ..batch._error_line import find_error_line
from ..batch._work import RecordedWork, find_work, read_work
from ..store import ChildStatus, Store
from ..store._batch_rows import find_batch_name, read_batch_rows
from ..store._batch_summaries import BatchSummary, read_summaries
from ..store._reader import Reader
from .exits import FAILED, OK
from .terminal import Terminal
from .text import columns, describe_cost, describe_rows, json_line, without_harness_if_pi


class _Line(NamedTuple):
    """One row as it is shown. `status` is that of its live child, or else of its current child."""

    label: str
    status: ChildStatus
    is_dropped: bool
    work: RecordedWork
    reason: str
    branch: str | None = None
    folder: str | None = None
    merged_into: str | None = None


def status_of_batch(
    terminal: Terminal, store: Store, batch: str, *, all: bool, failed: bool, as_json: bool
) -> int:
    """Print the rows, and return the exit code."""
    try:
        summary, lines = trio.run(_find_lines, store, batch, all, failed)
    except WorktreeError as error:
        terminal.complain(f"cannot tell which branches exist: {error}")
        return FAILED
    if as_json:
        terminal.emit(json_line([_as_data(line) for line in lines]))
        return OK
    if lines:
        terminal.emit(_as_blocks(lines) if failed else _as_table(lines, terminal.width))
    terminal.say(f"{summary.name} is {summary.state}: {describe_rows(summary)}")
    return OK


async def _find_lines(
    store: Store, batch: str, all: bool, failed: bool
) -> tuple[BatchSummary, list[_Line]]:
    summary, lines = await store._read(partial(_read, name=batch, all=all, failed=failed))
    async with open_git_commands() as commands:
        found = await find_work(commands, [line.work for line in lines])
    for index, line in enumerate(lines):
        each = found.get(line.work.status.id)
        if each is not None:
            lines[index] = line._replace(
                branch=each.branch,
                folder=each.folders[-1] if each.folders else None,
                merged_into=each.state.merged.branch if each.state.merged else None,
            )
    return summary, lines


def _read(reader: Reader, name: str, all: bool, failed: bool) -> tuple[BatchSummary, list[_Line]]:
    batch = find_batch_name(reader, name)
    lines = []
    for row in read_batch_rows(reader, batch):
        status = row.live or row.current.status
        has_failed = status.state.is_terminal and status.state is not State.COMPLETED
        is_dropped = row.is_dropped and row.live is None
        if (all or not is_dropped) and (has_failed or not failed):
            status = reader.row(status.id).status  # This adds the task's metadata.
            result = reader.result(status.id) if failed else None
            error = None if result is None else result.error
            reason = find_error_line(error, status.stop_reason) if error else status.summary
            work = read_work(reader, row.current.status)
            lines.append(_Line(row.label, status, is_dropped, work, reason))
    return read_summaries(reader, batch)[0], lines


def _as_data(line: _Line) -> dict[str, object]:
    return {
        **cattrs.unstructure(line.status),
        "branch": line.branch,
        "folder": line.folder,
        "merged_into": line.merged_into,
        "dropped": line.is_dropped,
    }


def _as_table(lines: list[_Line], width: int | None) -> str:
    rows = [("ROW", "ID", "STATE", "HARNESS", "COST", "BRANCH", "SUMMARY")]
    for line in lines:
        status = line.status
        label = one_line(status.prompt, 30) if line.label == line.work.status.id else line.label
        state = f"{status.state}, dropped" if line.is_dropped else status.state
        branch = f"merged into {line.merged_into}" if line.merged_into else line.branch or ""
        cost = describe_cost(status.usage)
        rows.append((label, status.id, state, status.harness, cost, branch, status.summary))
    return columns(without_harness_if_pi(rows), width)


def _as_blocks(lines: list[_Line]) -> str:
    """Give each fact a line of its own, since a cut branch or folder could not be copied."""
    blocks = []
    for line in lines:
        status = line.status
        facts = {
            "row": status.prompt if line.label == status.id else line.label,
            "id": status.id,
            "state": f"{status.state} ({status.stop_reason})",
            "harness": None if is_pi(status.harness) else status.harness,
            "reason": line.reason,
            "branch": line.branch,
            "folder": line.folder,
        }
        blocks.append(columns([(name, text) for name, text in facts.items() if text]))
    return "\n".join(blocks)
