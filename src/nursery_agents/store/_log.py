"""One child's stored event log, whose size follows the content and not the number of updates.

Each entry has a slot, and a new entry replaces the entry in its slot. So a run of deltas becomes
one entry, and a tool call keeps only its latest preview. A full log drops its lowest slots, apart
from the negative slots, which hold the state changes and the count of what was dropped.
"""

import io
from collections import Counter, OrderedDict
from typing import Any, Final, NamedTuple

import attrs

from .._values import events
from .._values.sizes import PREVIEW_CHARS, weigh, weigh_event

MAX_LOG_BYTES: Final = 4 * 1024 * 1024
_MAX_ENTRY_BYTES: Final = 64 * 1024
_DELTA_CHARS: Final = 4096  # An entry that is still growing is written again and again.
MISSED_SLOT: Final = -1


class Entry(NamedTuple):
    """An event in a log. Entries are read in the order of `number`, and only the last can grow."""

    number: int
    event: events.Event


@attrs.define
class LogChanges:
    """The changes to a log that have not been written yet.

    Attributes:
        entries: The new entries, by slot.
        floor: The slots from 0 to just below this number are deleted.
    """

    entries: dict[int, Entry] = attrs.field(factory=dict)
    floor: int = 0

    def put(self, slot: int, entry: Entry) -> None:
        self.entries[slot] = entry

    def drop_oldest(self, slot: int) -> None:
        """Delete `slot`, which is the lowest slot in use from 0 up."""
        self.entries.pop(slot, None)
        self.floor = slot + 1

    def add(self, later: "LogChanges") -> None:
        """Merge later changes into these."""
        self.entries |= later.entries
        if later.floor > self.floor:
            self.floor = later.floor
            self.entries = {
                slot: entry for slot, entry in self.entries.items() if not 0 <= slot < self.floor
            }


class Log:
    """Turns one child's events into the changes that keep its stored log up to date."""

    def __init__(self) -> None:
        self._changes = LogChanges()
        self._count = 0
        self._kept: OrderedDict[int, tuple[str, int]] = OrderedDict()  # Type and bytes, by slot.
        self._bytes = 0
        self._dropped: Counter[str] = Counter()
        self._previews: dict[str, int] = {}  # The slot of each running tool call's preview.
        self._first_delta: events.Delta | None = None
        self._text = io.StringIO(newline="")

    def add(self, event: events.Event) -> None:
        if isinstance(event, events.Activity):
            return
        if type(event) is not type(self._first_delta) or self._text.tell() >= _DELTA_CHARS:
            self._put_deltas()
            self._first_delta = None
            self._count += 1
        match event:
            case events.TextDelta() | events.ThinkingDelta():
                if self._first_delta is None:
                    self._first_delta = event
                    self._text = io.StringIO(newline="")
                self._text.write(event.text[:MAX_LOG_BYTES])
            case events.StateChanged():  # A negative slot is never dropped.
                self._changes.put(MISSED_SLOT - self._count, Entry(self._count, event))
            case events.ToolUpdated():
                self._put(self._preview_slot(event.call_id), event)
            case events.ToolEnded():
                self._put(self._preview_slot(event.call_id), event)
                self._previews.pop(event.call_id, None)
            case _:
                self._put(self._count, _clip(event))

    def take(self) -> LogChanges:
        """Return what has changed since the last call."""
        self._put_deltas()
        changes = self._changes
        self._changes = LogChanges(floor=changes.floor)
        return changes

    def _preview_slot(self, call_id: str) -> int:
        if self._previews.get(call_id) not in self._kept:
            self._previews = {
                call: slot for call, slot in self._previews.items() if slot in self._kept
            }
            self._previews[call_id] = self._count
        return self._previews[call_id]

    def _put_deltas(self) -> None:
        if self._first_delta is not None:
            self._put(self._count, attrs.evolve(self._first_delta, text=self._text.getvalue()))

    def _put(self, slot: int, event: events.Event) -> None:
        size = weigh_event(event)
        self._bytes += size - self._kept.get(slot, ("", 0))[1]
        self._kept[slot] = (event.type, size)
        self._changes.put(slot, Entry(self._count, event))
        while self._bytes > MAX_LOG_BYTES and len(self._kept) > 1:
            oldest, (kind, size) = self._kept.popitem(last=False)
            self._bytes -= size
            self._dropped[kind] += 1
            self._changes.drop_oldest(oldest)
            missed = events.Missed(child_id=event.child_id, counts=dict(self._dropped))
            events.Labels(event.key, event.group).put_on(missed)
            self._changes.put(MISSED_SLOT, Entry(oldest, missed))


def _clip(event: events.Event) -> events.Event:
    """Shorten a large event for the log. The child's result has the messages in full."""
    match event:
        case events.MessageEnded():
            return attrs.evolve(event, text=_shorten(event.text, _MAX_ENTRY_BYTES), message={})
        case events.ToolStarted(arguments=dict()) if weigh(event.arguments) > _MAX_ENTRY_BYTES:
            short = {name: _shorten(v, PREVIEW_CHARS) for name, v in event.arguments.items()}
            return attrs.evolve(event, arguments={} if weigh(short) > _MAX_ENTRY_BYTES else short)
    return event


def _shorten(value: Any, limit: int) -> Any:
    return value[:limit] + "…" if isinstance(value, str) and len(value) > limit else value
