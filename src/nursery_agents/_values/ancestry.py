"""What a subagent knows of the agents above it, and the defaults that it inherits from them."""

from typing import Any

import attrs

from .._tools.tools import with_usual_tools
from .._util.public import public_in
from .model import Model, in_place_of


@public_in("nursery_agents.runners")
@attrs.frozen(kw_only=True)
class ToolsAndModel:
    """The tools and the model of an agent, which are the defaults of that agent's subagents.

    Attributes:
        tools: The names of the agent's tools, or None for its usual tools.
        excluded_tools: If `tools` is None, the agent has its usual tools without these.
        model, thinking: The model and the thinking level, or None for the usual choice.
    """

    tools: tuple[str, ...] | None = None
    excluded_tools: tuple[str, ...] = ()
    model: str | Model | None = None
    thinking: str | None = None

    def fields_for(
        self, tools: tuple[str, ...] | None, model: str | Model | None, thinking: str | None
    ) -> dict[str, Any]:
        """Return these three fields of a task, with the defaults where the task has None."""
        return {
            "tools": with_usual_tools(tools, self.tools),
            "model": in_place_of(self.model, model),
            # Another model has a default level of its own, which may be in the model's name.
            "thinking": thinking or (None if model else self.thinking),
        }


@public_in("nursery_agents.runners")
@attrs.frozen(kw_only=True)
class Caller:
    """An agent at the moment that it calls the `subagent` tool.

    Attributes:
        tools: The names of the tools that the agent has at that moment.
        model, thinking: The model and the thinking level that the agent is using.
        branch: The header and entries of the agent's conversation, if the call asks for a fork.
    """

    tools: list[str]
    model: str | None = None
    thinking: str | None = None
    branch: list[dict[str, Any]] | None = attrs.field(default=None, repr=False)


@public_in("nursery_agents.runners")
@attrs.frozen(kw_only=True)
class Ancestry:
    """A subagent's ancestors. It is empty for a top-level child.

    Attributes:
        agents: For each ancestor under the same supervisor, the name of its agent file, or None.
        parent: The id of the nearest ancestor.
        caller: The agent that wrote the subagent's task. The subagent may have no tool that the
            caller lacks.
    """

    agents: tuple[str | None, ...] = ()
    parent: str | None = None
    caller: Caller | None = None

    @property
    def depth(self) -> int:
        """The number of ancestors under the same supervisor."""
        return len(self.agents)
