"""Parses an agent file: Markdown that defines a named agent, as Pi's subagent extensions do."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Final, TypeVar

import attrs

from .._tools.tools import with_usual_tools
from .._values.policies import Budget
from .._values.task import Task
from .._values.task_checks import THINKING_LEVELS
from .._values.timeouts import Timeouts
from .agent_keys import known_fields, require_no_keys
from .agent_tools import TOOL_NAMES, read_tools
from .front_matter import Field, split

_AnswerT = TypeVar("_AnswerT")

# Each key for the run timeout, with its unit and the number of those units in a second.
_RUN_TIMEOUTS: Final = {
    "timeoutMs": ("milliseconds", 1000),
    "timeoutSeconds": ("seconds", 1),
    "timeoutMins": ("minutes", 1 / 60),
}
_NUMBER: Final = re.compile(r"\d+(_\d+)*(\.\d+)?", re.ASCII)


@attrs.frozen(kw_only=True)
class NamedAgent:
    """An agent that a task can name, with the values that its file gives.

    Attributes:
        tools: The allowed tools, or None for Pi's default tools.
        body: The text below the front matter, which goes into the system prompt.
        replaces_prompt: The body replaces Pi's own system prompt, and is not appended to it.
    """

    name: str
    file: Path
    description: str
    model: str | None
    thinking: str | None
    tools: tuple[str, ...] | None
    excluded_tools: tuple[str, ...]
    timeouts: Timeouts
    body: str
    replaces_prompt: bool
    budget: Budget | None = None

    def fill(self, task: Task[_AnswerT]) -> Task[_AnswerT]:
        """Return `task` with this agent's values, wherever the task has no value of its own."""
        appended = [None if self.replaces_prompt else self.body, task.system_prompt]
        return attrs.evolve(
            task,
            agent=self.name,
            model=task.model or self.model,
            thinking=task.thinking or self.thinking,
            tools=with_usual_tools(task.tools, self.tools),
            base_prompt=task.base_prompt or (self.body if self.replaces_prompt else None) or None,
            system_prompt="\n\n".join(filter(None, appended)) or None,
        )


def parse(file: Path, text: str) -> NamedAgent:
    """Read the text of an agent file. Raises `BadLineError`."""
    all_fields, body = split(text)
    body_start = len(text.rstrip()) - len(body)
    require_no_keys(body, first_line=text.count("\n", 0, body_start) + 1)
    fields = known_fields(all_fields, TOOL_NAMES)

    def value(key: str) -> str:
        return fields[key].text if key in fields else ""

    if "\0" in value("model"):
        raise fields["model"].error("contains NUL")
    tools, excluded = read_tools(fields)
    run_limits = [_seconds(fields.get(key), *unit) for key, unit in _RUN_TIMEOUTS.items()]
    return NamedAgent(
        name=value("name") or file.stem,
        file=file,
        description=" ".join(value("description").split()),
        model=None if value("model").lower() in ("", "inherit") else value("model"),
        thinking=(
            "off"
            if value("thinking").lower() == "false"
            else _choice(fields.get("thinking"), THINKING_LEVELS)
        ),
        tools=tools,
        excluded_tools=excluded,
        timeouts=Timeouts(
            idle=_seconds(fields.get("inactivityTimeout"), "seconds", 1),
            run=min(filter(None, run_limits), default=None),
        ),
        body=body,
        replaces_prompt=_choice(fields.get("systemPromptMode"), ("append", "replace")) == "replace",
        budget=_budget(fields),
    )


def _choice(field: Field | None, choices: tuple[str, ...]) -> str | None:
    return None if field is None else field.choice(choices)


def _budget(fields: Mapping[str, Field]) -> Budget | None:
    cost = _number(fields.get("maxCost"), "dollars")
    turns = _turns(fields.get("maxTurns"))
    return None if cost is None and turns is None else Budget(cost=cost, turns=turns)


def _turns(field: Field | None) -> int | None:
    if field is None or field.text in ("", "0"):  # Pi's extensions take 0 for no limit.
        return None
    turns = _number(field, "turns")
    if turns is None or not turns.is_integer():
        raise field.error(f"must be a whole number, not {field.text!r:.80}")
    return int(turns)


def _seconds(field: Field | None, unit: str, per_second: float) -> float | None:
    number = _number(field, unit)
    return None if number is None else number / per_second


def _number(field: Field | None, unit: str) -> float | None:
    if field is None or not field.text:
        return None
    if not _NUMBER.fullmatch(field.text) or not 1e-9 < float(field.text) < math.inf:
        raise field.error(f"must be a number of {unit} above 0, not {field.text!r:.80}")
    return float(field.text)
