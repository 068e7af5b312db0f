"""How an agent with a private home keeps a conversation there, as lines of JSON."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

from .._util.json_fields import Record


class SessionFiles(ABC):
    """The session files in one child's home, from which a conversation is saved and restored.

    The agent can write to its home, so an entry may have any shape. A session's id is a plain name.

    Attributes:
        variables: What the agent's process needs in order to write the files as described here.
    """

    variables: ClassVar[Mapping[str, str]] = {}

    def __init__(self, home: Path) -> None:
        self.home = home

    @abstractmethod
    def place_for(self, session_id: str) -> str:
        """Return the path below the home at which the agent looks for a session to resume."""

    def pattern_for(self, session_id: str) -> str:
        """Return a glob below the home for a session that the agent has begun or resumed."""
        return self.place_for(session_id)

    def keeps(self, entry: Record) -> bool:
        """Return whether an entry belongs to the conversation that another child goes on with."""
        return True

    @abstractmethod
    def ends_turn(self, entry: Record) -> bool | None:
        """Return whether a turn is over after this entry, or None if the entry does not tell."""

    def restate(self, instructions: str, last_entry: Record) -> Record | None:
        """Return an entry that changes the instructions, if a resumed agent ignores new ones."""
        return None
