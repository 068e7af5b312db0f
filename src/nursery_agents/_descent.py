"""What a subagent has from the agents above it."""

from typing import Any

import attrs


@attrs.frozen(kw_only=True)
class Caller:
    """An agent at the moment that it calls the `subagent` tool.

    Attributes:
        branch: The header and entries of its conversation, if it asks for a fork.
    """

    tools: list[str]
    model: str | None = None
    thinking: str | None = None
    branch: list[dict[str, Any]] | None = attrs.field(default=None, repr=False)


@attrs.frozen(kw_only=True)
class Descent:
    """Nothing, for a child that the program itself asked for.

    Attributes:
        agents: For each child above it under the same supervisor, its named agent or None.
        parent: The id of the nearest of them.
        caller: The agent that wrote its task. Its `tools` are then the most that it may have.
    """

    agents: tuple[str | None, ...] = ()
    parent: str | None = None
    caller: Caller | None = None

    @property
    def depth(self) -> int:
        return len(self.agents)
