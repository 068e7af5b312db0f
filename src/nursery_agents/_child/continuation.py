"""Where each run of a child's agent begins: afresh, or in a conversation that it goes on with."""

from collections.abc import Callable
from pathlib import Path
from typing import Final, NamedTuple

import attrs

from .._values.context import Forked, Persistent
from .._values.events import MessageEnded
from .._values.refusals import is_reply
from .._values.result import Changes
from .._values.task import Task
from .session import KeptSession
from .unread import UnreadMessages

_GO_ON: Final = (
    "Go on with your task from where you were. What you have done is still there, so do not repeat "
    "it. A command that has no result above may have run in part, so look before you run it again. "
    "Programs that you left running have been stopped. If you had already finished, give your "
    "whole final answer again."
)
_ERROR_CHARS: Final = 2000


class EarlierChild(NamedTuple):
    """What a child takes over from an earlier child.

    Attributes:
        session: A copy of the earlier child's conversation, which belongs to the new child.
        changes: The earlier child's work in its worktree, if it had a worktree.
        is_same_task: The earlier child was asked the same, so its conversation has the prompt.
    """

    session: Path
    changes: Changes | None
    is_same_task: bool


class Continuation:
    """Decides with which conversation, prompt and files the next run of an agent begins.

    Attributes:
        on_top_of: The work that the next worktree begins with, or None for the task's base.
        is_in_progress: The conversation already has the task, so the agent is only told to go on.
    """

    def __init__(self, task: Task[object], session: KeptSession) -> None:
        self.session = session
        self.earlier: EarlierChild | None = None
        self.on_top_of: Changes | None = None
        self.is_in_progress = False
        self.unread = UnreadMessages()
        self._is_persistent = isinstance(task.context, Persistent)
        self._delegates = task.delegate
        self._has_prompt = False  # An agent has added the prompt to the conversation.
        self._is_told = False  # A persistent session ends with the words on how to go on.
        self._reason = "You were interrupted."

    @property
    def is_kept(self) -> bool:
        """Whether another run can have the conversation as it is now."""
        return self._is_persistent or self.session.size > 0

    def take_over(self, earlier: EarlierChild) -> None:
        self.earlier = earlier
        self.start_afresh()

    def start_afresh(self) -> None:
        """Have the next run begin as the first run did."""
        self.session.forget()
        if not self._is_persistent:
            self.unread.start_afresh()
        self._has_prompt = False
        self._is_told = False
        self.on_top_of = None if self.earlier is None else self.earlier.changes
        self.is_in_progress = self.earlier is not None and self.earlier.is_same_task
        self._reason = "You were interrupted."

    def observe(self, event: MessageEnded, mask: Callable[[str], str]) -> None:
        """Take a message with which the conversation has grown."""
        if is_reply(event):
            self._has_prompt = True
            self._is_told = False
            self.unread.note_reply()
        elif event.role == "user":
            self._has_prompt = True
            self.unread.note_taken(event.text, mask)
            if self._is_persistent:  # The agent saves such a session itself, message by message.
                self._is_told |= _GO_ON in event.text
                self.unread.note_kept()

    def remember(self, lines: str, *, is_whole: bool) -> None:
        """Take the masked lines of a `Remembered` report."""
        self.session.add(lines, is_whole=is_whole)
        if self.session.size:
            self.unread.note_kept()

    def go_on_after_wait(self) -> None:
        # An agent that is stopped while it summarises an earlier conversation lacks its prompt.
        if self.session.size or (self._is_persistent and self._has_prompt):
            self.is_in_progress = True
            self._reason = "You were interrupted, because the model was not available."

    def go_on_after_failure(self, error: str | None, changes: Changes | None) -> None:
        self.is_in_progress = True
        self.on_top_of = changes
        self._is_told = False
        who = "You and your subagents were" if self._delegates else "You were"
        self._reason = f"{who} stopped by this error:\n\n{(error or '')[:_ERROR_CHARS]}"

    def task_for_run(self, task: Task[object], conversation: Path | None) -> Task[object]:
        """Return the task as the runner gets it, given the file to go on from, if any."""
        if conversation is not None:
            task = attrs.evolve(task, context=Forked(conversation))
        if self.is_in_progress:
            # A long outage takes many tries, and a persistent session keeps the prompt of each.
            prompt = "Go on." if self._is_told else f"{self._reason}\n\n{_GO_ON}"
            if self.on_top_of is not None:
                prompt += f" Your folder has moved, with your work, to {task.cwd}."
            task = attrs.evolve(task, prompt=prompt, images=())
        unread = self.unread.put_into_prompt()
        if unread:
            task = attrs.evolve(task, prompt="\n\n".join([task.prompt, *unread]))
        return task
