"""Reading only those parts of a child's records that a report shows. All of it may block.

SQLite leaves out the messages and the deltas, which are most of what a child has stored.
"""

from typing import Any, Final, NamedTuple, TypeAlias

import attrs

from ..._values import events
from ..._values.lifecycle import State
from ..._values.result import Attempt, Changes, Result
from ..._values.sandbox import SandboxChoice
from ..._values.task_record import TaskRecord, sandbox_from_json
from ..._values.usage import Usage
from ...store import ChildStatus
from ...store._decoding import decode_as, decode_event
from ...store._log import MISSED_SLOT
from ...store._reader import Reader


@attrs.define(kw_only=True)
class TaskExcerpt:
    """Some fields of a `TaskRecord`."""

    prompt: str
    cwd: str
    metadata: dict[str, Any]
    model: str | None = None
    output_schema: dict[str, Any] | None = None
    verify: tuple[str, ...] | None = None
    omitted: tuple[str, ...] = ()
    sandbox: SandboxChoice = attrs.field(default=None, converter=sandbox_from_json)


@attrs.define(kw_only=True)
class ResultExcerpt:
    """Some fields of a completed child's `Result`."""

    task: TaskExcerpt
    output: str
    stderr: str
    attempts: tuple[Attempt, ...] = ()
    error: str | None = None
    model: str | None = None
    exit_code: int | None = None
    changes: Changes | None = None


class MessageExcerpt(NamedTuple):
    """Some fields of a `MessageEnded` event."""

    at: float
    usage: Usage


ShownEvent: TypeAlias = MessageExcerpt | events.Event
ShownTask: TypeAlias = TaskExcerpt | TaskRecord
ShownResult: TypeAlias = ResultExcerpt | Result[Any]

_OF_TASK: Final = list(attrs.fields_dict(TaskExcerpt))
_OF_RESULT: Final = [name for name in attrs.fields_dict(ResultExcerpt) if name != "task"]
_PATHS: Final = [
    *(f"'$.task.{each}'" for each in _OF_TASK),
    *(f"'$.{each}'" for each in _OF_RESULT),
]
# SQLite cannot parse all that Python writes, such as NaN. Python then reads the whole record.
_RESULT: Final = (
    f"SELECT json_extract(result, {', '.join(_PATHS)}) FROM results "
    "WHERE child = ? AND json_valid(result)"
)
_EVENTS: Final = f"""
SELECT CASE type WHEN 'message_ended' THEN json_extract(event, '$.at', '$.usage') ELSE event END
FROM (
    SELECT *, CASE WHEN json_valid(event) THEN json_extract(event, '$.type') END AS type
    FROM events WHERE child = ? AND slot >= {MISSED_SLOT}
)
WHERE coalesce(type, '') NOT IN ('text_delta', 'thinking_delta') ORDER BY number
"""


def read_result(reader: Reader, status: ChildStatus) -> ShownResult | None:
    """Return an excerpt of a completed child's result, and the whole of any other result."""
    row = None
    if status.state is State.COMPLETED:
        row = reader.execute(_RESULT, [status.id]).fetchone()
    return reader.result(status.id) if row is None else reader.decode(row[0], _decode_excerpt)


def _decode_excerpt(values: Any) -> ResultExcerpt:
    """Decode the values at `_PATHS`, of which those that the record lacks are None."""
    task = _present(_OF_TASK, values[: len(_OF_TASK)])
    return decode_as(ResultExcerpt, _present(_OF_RESULT, values[len(_OF_TASK) :]) | {"task": task})


def _present(names: list[str], values: list[Any]) -> dict[str, Any]:
    return {name: value for name, value in zip(names, values, strict=True) if value is not None}


def read_events(reader: Reader, status: ChildStatus) -> list[ShownEvent]:
    """Return a child's log without the changes of state, which the status has, and the deltas.

    A log that has dropped events is read whole, since its first delta may tell where it begins.
    """
    log = [reader.decode(text, _decode_event) for (text,) in reader.execute(_EVENTS, [status.id])]
    if any(isinstance(event, events.Missed) for event in log):
        return [entry.event for entry in reader.log(status.id, 0)]
    return log


def _decode_event(stored: Any) -> ShownEvent:
    if not isinstance(stored, list):
        return decode_event(stored)
    at, usage = stored
    return MessageExcerpt(float(at), decode_as(Usage, usage or {}))
