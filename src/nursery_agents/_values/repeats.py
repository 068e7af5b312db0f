"""Noticing an agent that makes the same failing tool call again and again."""

import hashlib
import json
from typing import Any, Final

from . import events

WARN_AFTER: Final = 10
STOP_AFTER: Final = 50
# A runner adds this text to the result of each call that deserves a warning.
WARNING: Final = (
    f"\n\nThis same call has now failed {WARN_AFTER} or more times in a row. Do something else, or "
    f"say what is in your way. After {STOP_AFTER} such failures you will be stopped."
)
_MAX_RUNNING: Final = 1000


class RepeatedFailures:
    """Counts the latest tool calls that have all failed, with the same name and arguments."""

    def __init__(self) -> None:
        self._running: dict[str, events.ToolStarted] = {}
        self._failing: tuple[str, bytes] | None = None
        self._count = 0
        self._has_read_warning = False

    @property
    def deserves_warning(self) -> bool:
        return self._count >= WARN_AFTER

    @property
    def error(self) -> str | None:
        """Why the agent is to be stopped, once it has ignored the warning for long enough."""
        if self._failing is None or self._count < STOP_AFTER or not self._has_read_warning:
            return None
        return f"the same call of {self._failing[0]} failed {self._count} times in a row"

    def observe(self, event: events.Event) -> None:
        match event:
            case events.MessageEnded(role="assistant"):
                self._running.clear()  # A call of an agent that was ended for a wait never ends.
                self._has_read_warning = self.deserves_warning
            case events.ToolStarted():
                # Pi gives a call that another tool makes the id of that tool's call, and a number.
                is_nested = event.call_id.rpartition("/")[0] in self._running
                if not is_nested and len(self._running) < _MAX_RUNNING:
                    self._running[event.call_id] = event
            case events.ToolEnded() if event.call_id in self._running:
                call = self._running.pop(event.call_id)
                digest = _digest(call.arguments) if event.is_error else None
                self._count_call(None if digest is None else (call.name, digest))

    def _count_call(self, failing: tuple[str, bytes] | None) -> None:
        if failing != self._failing:
            self._failing = failing
            self._count = 0
            self._has_read_warning = False
        if failing is not None:
            self._count += 1


def _digest(arguments: Any) -> bytes | None:
    """Return a digest of a call's arguments, or None if the arguments are too deep to compare."""
    try:
        return hashlib.sha256(json.dumps(arguments, default=repr).encode()).digest()
    except RecursionError:
        return None
