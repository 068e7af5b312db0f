"""What children report while they live, the same for every runner.

Every event has `child_id`, `at` (seconds since the epoch) and a `type` that tells the classes
apart in JSON. Later releases may add classes and fields.
"""

from ._values.events import (
    Activity,
    Checked,
    Compacted,
    Diagnostic,
    Event,
    MessageEnded,
    Missed,
    Retrying,
    Spent,
    StateChanged,
    TextDelta,
    ThinkingDelta,
    ToolEnded,
    ToolStarted,
    ToolUpdated,
)

__all__ = [
    "Activity",
    "Checked",
    "Compacted",
    "Diagnostic",
    "Event",
    "MessageEnded",
    "Missed",
    "Retrying",
    "Spent",
    "StateChanged",
    "TextDelta",
    "ThinkingDelta",
    "ToolEnded",
    "ToolStarted",
    "ToolUpdated",
]
