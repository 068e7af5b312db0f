"""What a subagent has from the agents above it."""

from typing import Any

import attrs


@attrs.frozen(kw_only=True)
class Defaults:
    """The tools and the model that a parent gives to a subagent which chooses none.

    Attributes:
        excluded_tools: If `tools` is None, the subagent has Pi's usual tools without these.
    """

    tools: tuple[str, ...] | None = None
    excluded_tools: tuple[str, ...] = ()
    model: str | None = None
    thinking: str | None = None

    def fields_for(
        self, tools: tuple[str, ...] | None, model: str | None, thinking: str | None
    ) -> dict[str, Any]:
        """The fields of a task that has chosen these."""
        return {
            "tools": self.tools if tools is None else tools,
            "model": model or self.model,
            # Another model has a default level of its own, which may be in its name.
            "thinking": thinking or (None if model else self.thinking),
        }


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
