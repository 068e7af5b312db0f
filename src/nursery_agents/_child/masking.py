"""The secrets that are masked in one child's events and result."""

from collections.abc import Mapping, Sequence
from typing import Any

from .._secrets.masker import Masker, masker_for, masker_of
from .._secrets.masking import EventMasker
from .._values import events


class ChildMasker(EventMasker):
    """Masks a child's events, and shares the child's secrets with its ancestors.

    A subagent works in its ancestors' folder, so each may come across the other's secrets.
    """

    def __init__(
        self,
        runner_env: Mapping[str, str | None],
        of_task: Sequence[Mapping[str, str | None]],
        parent: "ChildMasker | None",
    ) -> None:
        super().__init__(masker_for(runner_env, *of_task))
        self.runner_env = runner_env
        self._parent = parent
        self._unmasked_reply = ""
        if parent is not None:
            self.add_secrets(parent.masker)

    def add_secrets(self, more: Masker) -> None:
        super().add_secrets(more)
        if self._parent is not None:
            self._parent.add_secrets(self.masker)

    def add_runner_env(self, env: Mapping[str, str | None]) -> None:
        """Mask the secrets among the variables that a runner reports on entry."""
        if env and env != self.runner_env:
            self.add_secrets(masker_of(env))

    def note_reply(self, reply: events.MessageEnded) -> None:
        self._unmasked_reply = reply.text or self._unmasked_reply

    def unmasked(self, output: str) -> str:
        """Return a result's `output` as the agent wrote it, for the agent that has asked for it."""
        reply = self._unmasked_reply
        return reply if self.masker.text(reply) == output else output

    def mask_data(self, data: Any) -> Any:
        """Mask JSON data with all the secrets that are known by now."""
        return self.masker.data(data)
