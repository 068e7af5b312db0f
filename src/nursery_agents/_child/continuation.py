"""Where each run of a child's agent begins: afresh, or in a conversation that it goes on with."""

from collections.abc import Sequence
from pathlib import Path
from typing import Final, NamedTuple

import attrs

from .._values.context import Forked, Persistent
from .._values.result import Changes
from .._values.task import Task
from .session import KeptSession

_GO_ON: Final = (
    "Go on with your task from where you were. What you have done is still there, so do not repeat "
    "it. A command that has no result above may have run in part, so look before you run it again. "
    "Programs that you left running have been stopped."
)
_ERROR_CHARS: Final = 2000


class EarlierWork(NamedTuple):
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
        self.earlier: EarlierWork | None = None
        self.on_top_of: Changes | None = None
        self.is_in_progress = False
        self._is_persistent = isinstance(task.context, Persistent)
        self._delegates = task.delegate
        self._reason = "You were interrupted."

    @property
    def is_kept(self) -> bool:
        """Whether another run can have the conversation as it is now."""
        return self._is_persistent or self.session.size > 0

    def take_over(self, earlier: EarlierWork) -> None:
        self.earlier = earlier
        self.start_afresh()

    def start_afresh(self) -> None:
        """Have the next run begin as the first run did."""
        self.session.forget()
        self.on_top_of = None if self.earlier is None else self.earlier.changes
        self.is_in_progress = self.earlier is not None and self.earlier.is_same_task
        self._reason = "You were interrupted."

    def go_on_after_wait(self, *, has_prompt: bool) -> None:
        """Have the next run go on. `has_prompt` says that the agent has accepted its prompt."""
        if self.session.size or (self._is_persistent and has_prompt):
            self.is_in_progress = True
            self._reason = "You were interrupted, because the model was not available."

    def go_on_after_failure(self, error: str | None, changes: Changes | None) -> None:
        self.is_in_progress = True
        self.on_top_of = changes
        who = "You and your subagents were" if self._delegates else "You were"
        self._reason = f"{who} stopped by this error:\n\n{(error or '')[:_ERROR_CHARS]}"

    async def task_for_run(self, task: Task[object], unread: Sequence[str]) -> Task[object]:
        """Return the task as the runner gets it. Raises `OSError`.

        Args:
            unread: The user's messages that an earlier run took, and that no model has answered.
        """
        if self.session.size:
            task = attrs.evolve(task, context=Forked(await self.session.write()))
        elif self.earlier is not None:
            task = attrs.evolve(task, context=Forked(self.earlier.session))
        if self.is_in_progress:
            prompt = f"{self._reason}\n\n{_GO_ON}"
            if self.on_top_of is not None:
                prompt += f" Your folder has moved, with your work, to {task.cwd}."
            task = attrs.evolve(task, prompt=prompt, images=(), allow_commands=False)
        if unread:
            task = attrs.evolve(task, prompt="\n\n".join([task.prompt, *unread]))
        return task
