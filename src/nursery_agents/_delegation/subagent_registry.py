"""The list of one agent's subagents, and the texts in which that agent is told of them."""

import json
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from typing import Any, Final

import trio
from trio.lowlevel import enable_ki_protection

from .._child.handle import Child
from .._child.record import ChildRecord
from .._tools.tools import SUBAGENT_TOOL, ToolError
from .._util.errors import ChildFinishedError, require_text
from .._util.text import one_line
from .._values.lifecycle import State, StopReason
from .._values.result import Result
from .._values.task import Task
from ..store import StoreError

_ANSWER_CHARS: Final = 12_000  # This is the most for one subagent.
_REPLY_CHARS: Final = 40_000  # This is the most for all subagents in one reply.
_FEWEST_CHARS: Final = 200  # No answer is cut shorter than this.
_MAX_KEPT: Final = 2000
_MAX_UNSENT: Final = 100
_MAX_LISTED: Final = 100
_LABEL_CHARS: Final = 60


class Subagent:
    """One subagent, as its parent's agent knows it.

    Attributes:
        label: The start of the subagent's prompt, after the name of its agent file.
        record: None once the subagent has ended, so that its messages can be freed.
        outcome: How the subagent ended.
        text: The subagent's error and answer.
        is_told: The parent has been given the outcome, or does not want it.
    """

    def __init__(
        self,
        child_id: str,
        label: str,
        record: ChildRecord | None = None,
        *,
        state: State = State.ORPHANED,
        text: str = "",
        is_told: bool = False,
    ) -> None:
        self.id = child_id
        self.label = label
        self.record = record
        self.state = state
        self.outcome = state.value
        self.text = text
        self.is_told = is_told
        self._waiting_calls = 0
        self._unsent: deque[str] = deque()

    @property
    def is_news(self) -> bool:
        """Whether the subagent has ended, and the parent neither knows nor is about to be told."""
        return self.record is None and not self.is_told and not self._waiting_calls

    @property
    def line(self) -> str:
        """One line with the subagent's id, label and state."""
        record = self.record
        if record is None:
            missed = ", before it got your message" if self._unsent else ""
            return f"{self.id} {self.label}: {self.outcome}{missed}"
        doing = f", {record.status}" if record.status != record.state else ""
        return f"{self.id} {self.label}: {record.state}{doing}"

    def set_told(self, is_told: bool) -> None:
        self.is_told = is_told

    @contextmanager
    def awaited(self) -> Iterator[None]:
        """Mark a call that is about to give the parent this subagent's outcome."""
        self._waiting_calls += 1
        try:
            yield
        finally:
            self._waiting_calls -= 1

    def steer(self, message: str, nursery: trio.Nursery) -> None:
        """Queue a message, which a task in `nursery` delivers. Raises `ToolError`."""
        if self.record is None:
            raise ToolError(f"{self.id} has ended: {self.outcome}")
        if len(self._unsent) >= _MAX_UNSENT:
            raise ToolError(f"{self.id} has not yet taken {_MAX_UNSENT} earlier messages")
        self._unsent.append(require_text("the message", message))
        if len(self._unsent) == 1:
            nursery.start_soon(self._deliver, Child(self.record))

    @enable_ki_protection
    async def _deliver(self, child: Child[Any]) -> None:
        with suppress(ChildFinishedError, StoreError):
            while self._unsent:
                await child.steer(self._unsent[0])
                self._unsent.popleft()

    def end_with(self, result: Result[Any]) -> None:
        """Keep what the parent will be told of the result, and let go of the record."""
        output = result.output
        if self.record is not None:
            # An agent that was given a mask might write that mask into a file of the user's.
            output = self.record.masking.unmasked(output)
        self.record = None
        self.state = result.state
        self.outcome = result.state.value
        self.text = output
        if result.error is not None:
            if result.stop_reason != self.outcome:
                self.outcome += f" ({result.stop_reason})"
            last_words = f"\nIts last words:\n{output}" if output else ""
            self.text = result.error + last_words
        if result.stop_reason is StopReason.DETACHED:
            self.is_told = True

    def note_lost_result(self, why: str) -> None:
        """Have the parent told `why`, in place of an answer that could not be read."""
        self.text = why


class SubagentRegistry:
    """One agent's subagents by their ids. Past a limit, the oldest that have ended are forgotten.

    Attributes:
        changes: Woken when there may be news for the agent.
    """

    def __init__(self) -> None:
        self.changes = trio.lowlevel.ParkingLot()
        self._all: dict[str, Subagent] = {}

    @property
    def live(self) -> list[Subagent]:
        return [each for each in self._all.values() if each.record is not None]

    @property
    def untold(self) -> list[Subagent]:
        return [each for each in self._all.values() if not each.is_told]

    def add(self, record: ChildRecord) -> Subagent:
        """Enter a live subagent, and follow it to its end."""
        record.on_finish(self._on_finish)
        return self.note(Subagent(record.id, label_of(record.task), record))

    def note(self, subagent: Subagent) -> Subagent:
        """Enter a subagent as it is, which may be one that ended under an earlier supervisor."""
        self._all[subagent.id] = subagent
        ended = (each for each in self._all.values() if each.record is None)
        for oldest in [*islice(ended, max(len(self._all) - _MAX_KEPT, 0))]:
            del self._all[oldest.id]
        return subagent

    def find(self, name: str) -> list[Subagent]:
        """Return the subagent whose id begins with `name`, or all for "". Raises `ToolError`."""
        start = name.strip().lower()
        found = [each for each in self._all.values() if each.id.startswith(start)]
        if name and len(found) != 1:
            raise ToolError(f"{name!r:.80} is the id of {'several' if found else 'none'} of yours")
        return found

    def status(self, name: str) -> str:
        """Return a line for each subagent that `find` gives, with the live subagents last."""
        found = sorted(self.find(name), key=lambda each: each.record is not None)
        lines = [each.line for each in found[-_MAX_LISTED:]]
        if len(found) > _MAX_LISTED:
            lines.insert(0, f"({len(found) - _MAX_LISTED:,} others)")
        return "\n".join(lines) or "There are none."

    @contextmanager
    def expecting(self, chosen: Sequence[Subagent]) -> Iterator[None]:
        """Keep the chosen subagents out of the news while a call waits for them."""
        with ExitStack() as stack:
            stack.callback(self.changes.unpark_all)
            for each in chosen:
                stack.enter_context(each.awaited())
            yield

    def _on_finish(self, record: ChildRecord) -> None:
        assert record.result is not None
        self._all[record.id].end_with(record.result)
        self.changes.unpark_all()


def label_of(task: Task[object]) -> str:
    return one_line(": ".join(filter(None, [task.agent, task.prompt])), _LABEL_CHARS)


def answers(ended: Sequence[Subagent], offset: int = 0) -> str:
    """Return the outcomes, each within its share of the reply, and mark them as told."""
    share = max(min(_ANSWER_CHARS, _REPLY_CHARS // len(ended)), _FEWEST_CHARS)
    parts = []
    for each in ended:
        each.set_told(True)
        end = offset + share
        parts.append(f"[{each.line}]\n{each.text[offset:end]}")
        if len(each.text) > end:
            rest = json.dumps({"action": "wait", "id": each.id, "offset": end})
            parts.append(
                f"[{len(each.text) - end:,} more characters: call {SUBAGENT_TOOL} with {rest}]"
            )
    return "\n\n".join(parts)
