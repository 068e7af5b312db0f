"""Masking the secrets in a child's events, task and result.

All that is stored, logged, printed or returned of a child comes from these masked values.
"""

from collections.abc import Callable
from typing import Any, Final, TypeVar, cast

import attrs

from .._values import events
from .._values.events import Delta
from .._values.reports import Exited, Failed, Report, Settled
from .._values.result import Changes, Result
from .._values.task_record import TaskRecord
from .masker import Masker

_ValueT = TypeVar("_ValueT")

# These fields of a task's record are not masked, since they are used as names, paths or numbers.
_TASK_NAMES: Final = frozenset(
    {"cwd", "env_names", "model", "thinking", "tools", "timeouts", "agent", "agent_file", "budget"}
    | {"forked_from", "images", "approve", "worktree_base", "worktree_copy", "worktree_allow_paths"}
    | {"runner_env_names", "env_unset", "omitted", "answer_tries", "verify_tries"}
    | {"mcp_names", "skills", "sandbox"}
)
_TASK_TEXTS: Final = [name for name in attrs.fields_dict(TaskRecord) if name not in _TASK_NAMES]


class EventMasker:
    """Masks one child's events in their order, so that a secret may span several deltas."""

    def __init__(self, masker: Masker) -> None:
        self.masker = masker
        self._held: Delta | None = None  # This delta's text may be the beginning of a secret.

    def add_secrets(self, more: Masker) -> None:
        self.masker = self.masker.union(more)

    def take(self, event: events.Event) -> list[events.Event]:
        """Return the events to pass on instead of `event`. Some text may be held back."""
        if not self.masker.secrets:
            return [event]
        if isinstance(event, Delta):
            return self._take_delta(event)
        masked = _mask_event(self.masker, event)
        # Only the end of a message shows that no more of its text will come.
        if not isinstance(event, events.MessageEnded):
            return [masked]
        return [*self.flush(is_whole=_is_whole(event)), masked]

    def flush(self, *, is_whole: bool = False) -> list[events.Event]:
        """Return the text that has been held back. Call this once no more text will follow.

        Unless the message `is_whole`, the text may have been cut in the middle of a secret.
        """
        held = self._held
        self._held = None
        mask = self.masker.text if is_whole else self.masker.excerpt
        return [] if held is None else [_with(held, text=mask(held.text))]

    def _take_delta(self, delta: Delta) -> list[events.Event]:
        if self._held is not None and type(self._held) is not type(delta):
            return [*self.flush(), *self._take_delta(delta)]
        earlier = "" if self._held is None else self._held.text
        shown, rest = self.masker.stream(earlier + delta.text)
        self._held = attrs.evolve(delta, text=rest) if rest else None
        if shown == delta.text:
            return [delta]
        return [attrs.evolve(delta, text=shown)] if shown else []


def mask_ending(masker: Masker, report: Report) -> Report:
    """Mask the error and the stderr in a report of an agent's end. Other reports pass unchanged."""
    match report:
        case Settled(error=str(error)) | Failed(error=error):
            return _with(report, error=masker.excerpt(error))
        case Exited():
            explanation = masker.excerpt(report.explanation)
            return _with(report, stderr=masker.excerpt(report.stderr), explanation=explanation)
    return report


def mask_task(masker: Masker, task: TaskRecord) -> TaskRecord:
    if not masker.secrets:
        return task
    masked = {name: _mask_field(masker, getattr(task, name)) for name in _TASK_TEXTS}
    altered = [name for name, value in masked.items() if value != getattr(task, name)]
    return _with(task, **masked, omitted=tuple(dict.fromkeys([*task.omitted, *altered])))


def _mask_field(masker: Masker, value: object) -> object:
    if isinstance(value, tuple):
        return tuple(map(masker.data, value))
    return masker.data(value)


def mask_result(masker: Masker, result: Result[Any]) -> Result[Any]:
    """Mask a result's remaining texts. Its task, answer and messages have been masked already."""
    if not masker.secrets:
        return result
    attempts = tuple(
        _with(
            each,
            error=_unless_none(masker.excerpt, each.error),
            changes=_mask_changes(masker, each.changes),
        )
        for each in result.attempts
    )
    return _with(
        result,
        error=_unless_none(masker.excerpt, result.error),
        stderr=masker.excerpt(result.stderr),
        runtime_reason=_unless_none(masker.text, result.runtime_reason),
        cancelled_by=_unless_none(masker.text, result.cancelled_by),
        attempts=attempts,
        changes=_mask_changes(masker, result.changes),
    )


def _mask_changes(masker: Masker, changes: Changes | None) -> Changes | None:
    if changes is None:
        return None
    error = _unless_none(masker.excerpt, changes.error)
    return _with(changes, error=error, kept=tuple(map(masker.text, changes.kept)))


def _mask_event(masker: Masker, event: events.Event) -> events.Event:
    match event:
        case events.MessageEnded():
            is_whole = _is_whole(event)
            text = masker.text(event.text) if is_whole else masker.excerpt(event.text)
            message = masker.data(event.message, has_excerpts=not is_whole)
            error = _unless_none(masker.excerpt, event.error)
            if text == event.text and message is event.message and error == event.error:
                return event
            return attrs.evolve(event, text=text, message=message, error=error)
        case events.ToolStarted():
            name = masker.text(event.name)
            arguments = masker.data(event.arguments)
            if name == event.name and arguments is event.arguments:
                return event
            return attrs.evolve(event, name=name, arguments=arguments)
        case events.ToolUpdated() | events.ToolEnded() | events.Checked():
            return _with(event, preview=masker.excerpt(event.preview))
        case events.Retrying():
            return _with(event, error=masker.excerpt(event.error))
        case events.Diagnostic():
            return _with(event, text=masker.excerpt(event.text))
    return event


def _is_whole(message: events.MessageEnded) -> bool:
    """Return whether a message cannot have been cut, as a tool's output or a stopped reply can."""
    return message.role == "assistant" and message.outcome == "complete"


def _unless_none(mask: Callable[[str], str], text: str | None) -> str | None:
    return None if text is None else mask(text)


def _with(value: _ValueT, **fields: object) -> _ValueT:
    """Return `value` with these fields, and call the slow `attrs.evolve` only if one changes."""
    if all(getattr(value, name) == new for name, new in fields.items()):
        return value
    changed: _ValueT = attrs.evolve(cast("Any", value), **fields)
    return changed
