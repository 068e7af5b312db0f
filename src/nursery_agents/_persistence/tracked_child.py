"""Making the store's updates of one child from that child's record."""

import os
from typing import Any, NamedTuple

from .._child.record import ChildRecord
from .._child.results import session_path
from .._secrets.masker import Masker
from .._util.text import one_line
from .._values.harness import PI
from .._values.model import full_name
from .._values.refusals import SUMMARY_CHARS
from .._values.result import Result
from .._values.task import row_name_of
from ..store import ChildStatus
from ..store._log import Log
from ..store._rows import Update
from .mirror import RemoteRecord


class TrackedChild:
    """A child that a journal writes, with the events that have not been submitted yet.

    Args:
        outer_parent: The id of the child whose tool has started this supervisor, if any.
    """

    def __init__(self, child: ChildRecord, outer_parent: str | None) -> None:
        self.log = Log()
        for event in child.timeline.history():
            self.log.add(event)
        self._child = child
        self._parent = child.parent.id if child.parent else outer_parent
        self._labels = _Labels.of(child)

    def take_update(self, result: Result[Any] | None = None) -> Update:
        """Return the child's present status, with the new events and any result."""
        return Update(self._status(result), self.log.take(), result=result)

    def _status(self, result: Result[Any] | None) -> ChildStatus:
        child = self._child
        masker = child.masking.masker
        if masker is not self._labels.masker:  # The child has more secrets now.
            self._labels = _Labels.of(child)
        transitions = (result or child.timeline).transitions
        summary = (result.error or result.output) if result else child.status
        placement = child.placement
        membership = child.origin.membership
        model = child.output.transcript.model or full_name(child.task.model)
        return ChildStatus(
            id=child.id,
            parent=self._parent,
            depth=child.origin.ancestry.depth,
            supervisor_pid=os.getpid(),
            state=transitions[-1].state,
            stop_reason=result.stop_reason if result else None,
            summary=one_line(summary, SUMMARY_CHARS),
            prompt=self._labels.prompt,
            key=self._labels.key,
            row_name=self._labels.row_name,
            agent=child.task.agent,
            agent_file=None if placement.agent_file is None else str(placement.agent_file),
            context=child.task.context.mode,
            session=session_path(child),
            cwd=str(placement.cwd),
            runtime=placement.runtime,
            pid=placement.pid,
            pid_start=placement.pid_start,
            detached=child.task.on_shutdown == "detach" and not isinstance(child, RemoteRecord),
            transitions=transitions,
            last_event_at=max(child.timeline.last_event.at, transitions[-1].at),
            usage=child.spending.usage,
            subagent_usage=child.spending.subagent_usage,
            batch=membership.batch,
            fingerprint=membership.fingerprint,
            replaces=membership.replaces,
            model=None if model is None else masker.text(model),
            harness=child.task.harness or PI,
        )


class _Labels(NamedTuple):
    """The texts of a task that every status repeats, as `masker` has masked them."""

    masker: Masker
    prompt: str
    key: str | None
    row_name: str | None

    @classmethod
    def of(cls, child: ChildRecord) -> "_Labels":
        masker = child.masking.masker
        task = child.task
        row_name = row_name_of(task)
        return cls(
            masker,
            masker.excerpt(one_line(task.prompt, SUMMARY_CHARS)),
            None if task.key is None else masker.text(task.key),
            None if row_name is None else masker.text(row_name),
        )
