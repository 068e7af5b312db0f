"""A batch's progress: a live view, and a line for each result."""

import time
from collections import Counter
from typing import Any, Final, NamedTuple

from rich.console import Console, Group, RenderableType
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from ... import Budget, Result, State, Task, TaskRecord, Usage
from ..._child.record import ChildRecord
from ..._secrets.masker import Masker
from ..._util.text import one_line
from ...batch._forecast import ResumeForecast
from ...batch._history import BatchHistory
from ...batch._row import as_text
from ..text import describe_cost, describe_usage, printable
from .plan import Plan

_LABEL_CHARS: Final = 36
_OTHER_LINES: Final = 5  # The lines of the screen that are not for running rows.
_MOST_WAIT_LINES: Final = 3


class _LiveRow(NamedTuple):
    """A copy of what the live view shows of one child that has not ended."""

    label: str
    status: str
    since: float | None  # When the attempt began. None while the child is queued.
    cost: float

    @property
    def says_what_it_waits_for(self) -> bool:
        return self.status.startswith("waiting for ")


class BatchProgress:
    """The counts and costs of a running batch, as lines to print and as a live view.

    The display calls `view` from its own thread, so this class holds copies and no child.

    Attributes:
        states: How many results so far have each state.
        store_error: The latest reason why a result could not be stored.
        completed_of_due: How many have completed of the rows that this launch is to finish.
        has_work_to_merge: Whether a completed row has a branch.
    """

    def __init__(
        self,
        plan: Plan,
        masker: Masker,
        history: BatchHistory,
        forecast: ResumeForecast,
        budget: Budget,
        console: Console,
    ) -> None:
        self.states: Counter[State] = Counter()
        self.store_error: str | None = None
        self.completed_of_due = 0
        self.has_work_to_merge = False
        self._rows = plan.rows
        self._due = plan.due
        self._expected = len(plan.rows_in_output(forecast))
        self._masker = masker
        self._history = history
        self._finished_earlier = len(forecast.finished)
        self._budget = budget
        self._console = console
        self._began = time.monotonic()
        self._live: dict[str, _LiveRow] = {}
        self._resumed = self._ran = self._unchanged = 0
        self._spent = Usage()  # By the children that have ended.

    def label(self, task: Task[Any] | TaskRecord) -> str:
        """Name a task's row by its number, and by its key or else its first cell with text."""
        row = self._rows[task.metadata["index"]]
        name = task.key or next(filter(None, map(as_text, row.fields.values())), "")
        return f"row {row.number} {printable(one_line(self._masker.text(name), _LABEL_CHARS))}"

    def update(self, child: ChildRecord) -> None:
        """Copy a top-level child's status for the live view."""
        if child.result is not None:
            self._live.pop(child.id, None)
            return
        known = self._live.get(child.id)
        transitions = child.timeline.transitions
        starts = [each.at for each in transitions if each.state is State.STARTING]
        self._live[child.id] = _LiveRow(
            known.label if known else self.label(child.task),
            child.status,
            starts[-1] if starts and child.state is not State.QUEUED else None,
            child.spending.usage.cost,
        )

    def count(self, result: Result[Any]) -> str | None:
        """Count a result and return a line about it. An earlier run's result seldom has a line."""
        self.states[result.state] += 1
        changes = result.changes
        if result.state is State.COMPLETED and result.task.metadata["index"] < self._due:
            self.completed_of_due += 1
        if result.state is State.COMPLETED and changes is not None:
            self.has_work_to_merge |= changes.branch is not None
            has_changes = changes.commit or changes.refs or changes.error
            if not has_changes:
                self._unchanged += 1
        if result.resumed:
            self._resumed += 1
            if changes is None or changes.branch or changes.folder or not changes.error:
                return None
            return f"{self.label(result.task)}: {changes.error}"  # The row's work is gone.
        self._live.pop(result.id, None)
        self._ran += 1
        self._spent += result.usage
        parts = [f"{result.stop_reason} after {result.seconds:.1f} s", describe_cost(result.usage)]
        if changes is not None:
            if changes.commit:
                parts.append(f"{changes.branch} ({changes.summary})")
            if changes.refs:
                parts.append(f"also {one_line(' '.join(changes.refs), 300)}")
            if changes.folder is not None:
                parts.append(f"see {changes.folder} ({one_line(changes.error or '', 300)})")
        if result.store_error is not None:
            self.store_error = result.store_error
            parts.append(f"not stored: {result.store_error}")
        if result.survivors:
            parts.append(f"these processes outlasted SIGKILL: {list(result.survivors)}")
        why = f": {one_line(result.error, 300)}" if result.error else ""
        position = f"[{self.states.total():,}/{self._expected:,}]"
        return f"{position} {self.label(result.task)}: {', '.join(parts)}{why}"

    def summary(self) -> str:
        """Return the batch's last line, with its totals."""
        counts = [f"{count:,} {state.replace('_', ' ')}" for state, count in self.states.items()]
        left = len(self._rows) - self.states.total()
        if left:
            counts.append(f"{left:,} not run")
        unchanged = f". {self._unchanged:,} of the completed changed nothing"
        took = _clock_text(time.monotonic() - self._began)
        spent = describe_usage(self._history.spent + self._spent)
        spent += " over all runs" if self._history.exists else ""
        return f"{', '.join(counts)} in {took}: {spent}{unchanged if self._unchanged else ''}"

    def view(self) -> RenderableType:
        """Return the live view: a bar, the counts, and a line for each running row."""
        live = list(self._live.values())
        states = self.states.copy()
        running = [row for row in live if row.since is not None]
        done = states.total()
        total = self._expected
        cost = self._history.spent.cost + self._spent.cost + sum(row.cost for row in live)
        is_unpriced = self._spent.total_tokens and not cost and not self._budget.cost
        spent = describe_cost(self._spent) if is_unpriced else f"${cost:.2f}"
        limit = f" of ${self._budget.cost:g}" if self._budget.cost else ""
        top = Table.grid(padding=(0, 2), expand=True)
        top.add_column(ratio=1)
        top.add_column(no_wrap=True)
        top.add_row(
            ProgressBar(total, done, complete_style="green"),
            Text(f"{done:,}/{total:,}  ETA {self._eta()}  {spent}{limit}", "bold"),
        )
        bad = done - states[State.COMPLETED]
        counts = Text.assemble(
            (f"{states[State.COMPLETED]:,} completed", "green"),
            ", ",
            (f"{bad:,} failed or stopped", "red" if bad else ""),
            f", {len(running):,} running, {max(total - done - len(running), 0):,} waiting",
        )
        waits = Counter(
            row.status for row in live if row.since is None and row.says_what_it_waits_for
        )
        wait_lines = [
            Text(printable(f"{count:,} {status}"), "yellow", no_wrap=True)
            for status, count in waits.most_common(_MOST_WAIT_LINES)
        ]
        return Group(top, counts, *wait_lines, self._children(running, len(wait_lines)))

    def _children(self, running: list[_LiveRow], more_lines: int) -> Table:
        room = max(self._console.height - _OTHER_LINES - more_lines, 1)
        now = time.time()
        table = Table.grid(padding=(0, 2), expand=True)
        table.add_column(no_wrap=True, max_width=self._console.width // 2)
        table.add_column(justify="right", style="dim", no_wrap=True)
        table.add_column(no_wrap=True, ratio=1, style="cyan")
        for label, status, since, _ in running[:room]:
            table.add_row(Text(label), _clock_text(now - (since or now)), Text(printable(status)))
        if len(running) > room:
            table.add_row(f"and {len(running) - room:,} more")
        return table

    def _eta(self) -> str:
        if not self._ran:
            return "?"
        resumed = max(self._finished_earlier, self._resumed)
        left = max(self._expected - resumed - self._ran, 0)
        return _clock_text((time.monotonic() - self._began) / self._ran * left)


def _clock_text(seconds: float) -> str:
    """Write a length of time as a stopwatch does, such as 1:05 or 2:01:05."""
    minutes, seconds = divmod(max(round(seconds), 0), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{seconds:02}" if hours else f"{minutes}:{seconds:02}"
