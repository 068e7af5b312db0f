"""What an agent is told of its subagents, and has been. Nothing here waits."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any, Final

import attrs
import trio

from .._child.record import ChildRecord
from .._tools.tools import SUBAGENT_TOOL, ToolError
from .._util.text import one_line
from .._values.lifecycle import State, StopReason
from .._values.result import Result
from .._values.task import Task

# For one subagent, and for all of one reply. No answer is cut shorter than the last.
_ANSWER_CHARS: Final = 12_000
_REPLY_CHARS: Final = 40_000
_FEWEST_CHARS: Final = 200
_KEPT: Final = 2000
_LISTED: Final = 100
_LABEL_CHARS: Final = 60


@attrs.define(eq=False)
class Subagent:
    """Once it has ended, it lets go of its `record`, with all the messages in that.

    Attributes:
        outcome, text: How it ended, and its error and answer.
        waiters: How many calls are about to give the agent that.
        mail: The messages that it has not taken yet.
    """

    id: str
    label: str
    record: ChildRecord | None = None
    state: State = State.ORPHANED
    outcome: str = State.ORPHANED.value
    text: str = ""
    is_told: bool = False
    waiters: int = 0
    mail: list[str] = attrs.field(factory=list)

    @property
    def line(self) -> str:
        if (record := self.record) is None:
            missed = ", before it got your message" if self.mail else ""
            return f"{self.id} {self.label}: {self.outcome}{missed}"
        doing = f", {record.status}" if record.status != record.state else ""
        return f"{self.id} {self.label}: {record.state}{doing}"

    def end_with(self, result: Result[Any]) -> None:
        # An agent that was given a mask might write that into a file of the user's.
        output = result.output if self.record is None else self.record.unmasked(result.output)
        self.record, self.state, self.outcome = None, result.state, result.state.value
        self.text = output
        if result.error is not None:
            self.outcome += f" ({result.stop_reason})" * (result.stop_reason != self.outcome)
            last_words = f"\nIts last words:\n{output}" if output else ""
            self.text = result.error + last_words


class SubagentRegistry:
    """One agent's latest subagents.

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
        record.on_finish.append(self._on_finish)
        return self.note(Subagent(record.id, label_of(record.task), record))

    def note(self, subagent: Subagent) -> Subagent:
        self._all[subagent.id] = subagent
        ended = (each for each in self._all.values() if each.record is None)
        for oldest in [*islice(ended, max(len(self._all) - _KEPT, 0))]:
            del self._all[oldest.id]
        return subagent

    def find(self, name: str) -> list[Subagent]:
        """The one whose id begins so, or with no name all. Raises `ToolError`."""
        start = name.strip().lower()
        found = [each for each in self._all.values() if each.id.startswith(start)]
        if name and len(found) != 1:
            raise ToolError(f"{name!r:.80} is the id of {'several' if found else 'none'} of yours")
        return found

    def status(self, name: str) -> str:
        found = sorted(self.find(name), key=lambda each: each.record is not None)
        more = [f"({len(found) - _LISTED:,} others)"] * (len(found) > _LISTED)
        return "\n".join([*more, *(each.line for each in found[-_LISTED:])]) or "There are none."

    @contextmanager
    def expecting(self, chosen: Sequence[Subagent]) -> Iterator[None]:
        for each in chosen:
            each.waiters += 1
        try:
            yield
        finally:
            for each in chosen:
                each.waiters -= 1
            self.changes.unpark_all()

    def _on_finish(self, record: ChildRecord) -> None:
        assert record.result is not None
        subagent = self._all[record.id]
        subagent.end_with(record.result)
        subagent.is_told |= record.result.stop_reason is StopReason.DETACHED
        self.changes.unpark_all()


def label_of(task: Task[object]) -> str:
    return one_line(": ".join(filter(None, [task.agent, task.prompt])), _LABEL_CHARS)


def answers(ended: Sequence[Subagent], offset: int = 0) -> str:
    """Each within its share of the reply. They count as told from now on."""
    share = max(min(_ANSWER_CHARS, _REPLY_CHARS // len(ended)), _FEWEST_CHARS)
    parts = []
    for each in ended:
        each.is_told, end = True, offset + share
        parts.append(f"[{each.line}]\n{each.text[offset:end]}")
        if len(each.text) > end:
            rest = json.dumps({"action": "wait", "id": each.id, "offset": end})
            parts.append(
                f"[{len(each.text) - end:,} more characters: call {SUBAGENT_TOOL} with {rest}]"
            )
    return "\n\n".join(parts)
