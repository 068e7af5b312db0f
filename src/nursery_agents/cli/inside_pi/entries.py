"""What Pi's session keeps of each subagent, out of the model's sight, and reading that back."""

from collections import Counter
from typing import Any

from ... import Result, State, StopReason, Supervisor
from ..._child.record import ChildRecord
from ..._delegation.subagent_registry import Subagent, SubagentRegistry, label_of
from ...store import Store, StoreError
from .link import Link


class Entries:
    """Each subagent gets one as it starts, and one once it has ended for good.

    Attributes:
        ended: How those ended that did so under this supervisor.
    """

    def __init__(self, link: Link, store: Store, roster: SubagentRegistry) -> None:
        self.ended: Counter[State] = Counter()
        self._link = link
        self._store = store
        self._roster = roster
        self._unread: set[str] = set()

    def begin(self, record: ChildRecord) -> None:
        self._write(record.id, label_of(record.task), record.state, detached=record.detaches)
        record.on_finish.append(self._end)

    async def restore(self, entries: list[dict[str, Any]], supervisor: Supervisor) -> None:
        """By its return, those that ended meanwhile are news in the roster."""
        for entry in entries:
            child_id, label = entry["id"], entry["label"]
            if entry["ended"]:
                state = State(entry["state"])
                self._roster.note(Subagent(child_id, label, None, state, state, is_told=True))
                self._unread.add(child_id)
                continue
            try:
                status = await self._store.status(child_id)
                has_ended = status.state.is_terminal
                if not (has_ended or entry["detached"]):  # It is another Pi's, as after a fork.
                    continue
                record = (await supervisor.attach(child_id))._record
            except StoreError as error:
                is_lost = entry["store"] == str(self._store.path)
                text = str(error) if is_lost else f"It is in another store: {entry['store']}"
                self._roster.note(Subagent(child_id, label, text=text, is_told=not is_lost))
                if is_lost:
                    self._write(child_id, label, State.ORPHANED)
                self.ended[State.ORPHANED] += 1
                continue
            self._roster.add(record)
            record.on_finish.append(self._end)
            if has_ended:
                await record.finished.wait()

    async def recall(self, name: str) -> None:
        """Fetch the answer of one that ended under an earlier supervisor."""
        [subagent] = self._roster.find(name)
        if subagent.id in self._unread:
            try:
                if (result := await self._store.result(subagent.id)) is not None:
                    subagent.end_with(result)
            except StoreError as error:
                subagent.text = str(error)
            self._unread.discard(subagent.id)

    def _end(self, record: ChildRecord) -> None:
        result = record.result
        assert result is not None
        if result.stop_reason is not StopReason.DETACHED:
            self.ended[result.state] += 1
            details = {"stop_reason": result.stop_reason, "cost": result.usage.cost}
            self._write(record.id, label_of(record.task), result.state, **details)
            if result.usage.turns:
                self._link.post("usage", **_usage_of(result))

    def _write(self, child_id: str, label: str, state: State, **details: object) -> None:
        fields = {"id": child_id, "label": label, "state": state, "ended": state.is_terminal}
        self._link.post("record", **fields, store=str(self._store.path), **details)


def _usage_of(result: Result[Any]) -> dict[str, Any]:
    """As Pi adds it to its session's total. It has no use for the parts of the cost."""
    usage, (provider, _, model) = result.usage, (result.model or "").partition("/")
    tokens = {
        "input": usage.input_tokens,
        "output": usage.output_tokens,
        "cacheRead": usage.cache_read_tokens,
        "cacheWrite": usage.cache_write_tokens,
    }
    cost = {**dict.fromkeys(tokens, 0.0), "total": usage.cost}
    totals = {"totalTokens": usage.total_tokens, "cost": cost}
    return {"provider": provider, "model": model, "usage": {**tokens, **totals}}
