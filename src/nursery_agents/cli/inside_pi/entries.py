"""Recording subagents in Pi's session, where the model does not see them, and reading them back."""

from collections import Counter
from typing import Any

from ... import Result, State, StopReason
from ..._child.record import ChildRecord
from ..._delegation.subagent_registry import Subagent, SubagentRegistry, label_of
from ..._persistence.mirror import RemoteRecord
from ..._supervisor.spawner import Spawner
from ...store import Store, StoreError
from .connection import Connection


class SessionEntries:
    """The entries in Pi's session: one as each subagent starts, and another once it has ended.

    Attributes:
        ended: How many subagents have ended in each state under this supervisor.
    """

    def __init__(self, connection: Connection, store: Store, registry: SubagentRegistry) -> None:
        self.ended: Counter[State] = Counter()
        self._connection = connection
        self._store = store
        self._registry = registry
        self._unread: set[str] = set()

    def begin(self, record: ChildRecord) -> None:
        """Write a new subagent's first entry, and have its second written when it ends."""
        self._write(
            record.id,
            label_of(record.task),
            record.state,
            detached=isinstance(record, RemoteRecord),
        )
        record.on_finish(self._end)

    async def restore(self, entries: list[dict[str, Any]], spawner: Spawner) -> None:
        """Register the session's earlier subagents. The model is told of any that have ended."""
        for entry in entries:
            child_id = entry["id"]
            label = entry["label"]
            if entry["ended"]:
                state = State(entry["state"])
                self._registry.note(Subagent(child_id, label, state=state, is_told=True))
                self._unread.add(child_id)
                continue
            try:
                status = await self._store.status(child_id)
                has_ended = status.state.is_terminal
                if not (has_ended or entry["detached"]):  # Another Pi runs it, as after a fork.
                    continue
                record = await spawner.attach(child_id)
            except StoreError as error:
                is_lost = entry["store"] == str(self._store.path)
                text = str(error) if is_lost else f"It is in another store: {entry['store']}"
                self._registry.note(Subagent(child_id, label, text=text, is_told=not is_lost))
                if is_lost:
                    self._write(child_id, label, State.ORPHANED)
                self.ended[State.ORPHANED] += 1
                continue
            self._registry.add(record)
            record.on_finish(self._end)
            if has_ended:
                await record.timeline.finished.wait()

    async def fetch_answer(self, name: str) -> None:
        """Fetch the answer of a subagent that ended under an earlier supervisor."""
        [subagent] = self._registry.find(name)
        if subagent.id in self._unread:
            try:
                result = await self._store.result(subagent.id)
                if result is not None:
                    subagent.end_with(result)
            except StoreError as error:
                subagent.note_lost_result(str(error))
            self._unread.discard(subagent.id)

    def _end(self, record: ChildRecord) -> None:
        result = record.result
        assert result is not None
        if result.stop_reason is not StopReason.DETACHED:
            self.ended[result.state] += 1
            details = {"stop_reason": result.stop_reason, "cost": result.usage.cost}
            self._write(record.id, label_of(record.task), result.state, **details)
            if result.usage.turns:
                self._connection.post("usage", **_usage_of(result))

    def _write(self, child_id: str, label: str, state: State, **details: object) -> None:
        fields = {"id": child_id, "label": label, "state": state, "ended": state.is_terminal}
        self._connection.post("record", **fields, store=str(self._store.path), **details)


def _usage_of(result: Result[Any]) -> dict[str, Any]:
    """Return usage as Pi adds it to a session's total. Pi has no use for the parts of the cost."""
    usage = result.usage
    provider, _, model = (result.model or "").partition("/")
    tokens = {
        "input": usage.input_tokens,
        "output": usage.output_tokens,
        "cacheRead": usage.cache_read_tokens,
        "cacheWrite": usage.cache_write_tokens,
    }
    cost = {**dict.fromkeys(tokens, 0.0), "total": usage.cost}
    totals = {"totalTokens": usage.total_tokens, "cost": cost}
    return {"provider": provider, "model": model, "usage": {**tokens, **totals}}
