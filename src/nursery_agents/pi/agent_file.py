"""One named agent, as Pi's subagent extensions spell it."""

import difflib
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Final, TypeVar

import attrs

from .._policies import Budget
from .._task import THINKING_LEVELS, Task
from .._timeouts import Timeouts
from .._tools import CORE_TOOLS
from .front_matter import Field, split

_AnswerT = TypeVar("_AnswerT")

# Keys are compared in lower case, without `_`, `-` and spaces.
_RESTRICTIONS: Final = {
    "tools": "tools",
    "allowedtools": "tools",
    "notools": "noTools",
    "excludetools": "excludeTools",
    "disallowedtools": "excludeTools",
    "denytools": "excludeTools",
}
_KEYS: Final = {
    **_RESTRICTIONS,
    **{key: key for key in ("name", "description", "model", "thinking")},
    "inactivitytimeout": "inactivityTimeout",
    "timeoutms": "timeoutMs",
    "systempromptmode": "systemPromptMode",
    "promptmode": "systemPromptMode",
}
# No pattern and no selector: what they match differs between extensions and versions of Pi.
_TOOL_NAME: Final = re.compile(r"\w[\w.-]*")
_NUMBER: Final = re.compile(r"\d+(_\d+)*(\.\d+)?", re.ASCII)


@attrs.frozen(kw_only=True)
class NamedAgent:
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
        """`task`, with this agent's values where it has none of its own."""
        appended = [None if self.replaces_prompt else self.body, task.system_prompt]
        return attrs.evolve(
            task,
            agent=self.name,
            model=task.model or self.model,
            thinking=task.thinking or self.thinking,
            tools=self.tools if task.tools is None else task.tools,
            system_prompt="\n\n".join(filter(None, appended)) or None,
        )


def parse(file: Path, text: str) -> NamedAgent:
    """Raises `BadLineError`."""
    all_fields, body = split(text)
    fields = _known(all_fields)

    def value(key: str) -> str:
        return fields[key].text if key in fields else ""

    if "\0" in value("model"):
        raise fields["model"].error("contains NUL")
    excluded = _excluded_tools(fields.get("excludeTools"))
    no_tools = _choice(fields.get("noTools"), ("true", "false", "yes", "no"))
    tools = () if no_tools in ("true", "yes") else _allowed_tools(fields.get("tools"))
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
        tools=tools and tuple(name for name in tools if name not in excluded),
        excluded_tools=excluded,
        timeouts=Timeouts(
            idle=_seconds(fields.get("inactivityTimeout"), "seconds", 1),
            run=_seconds(fields.get("timeoutMs"), "milliseconds", 1000),
        ),
        body=body,
        replaces_prompt=_choice(fields.get("systemPromptMode"), ("append", "replace")) == "replace",
    )


def _known(fields: list[Field]) -> dict[str, Field]:
    known: dict[str, Field] = {}
    for field in fields:
        spelling = re.sub(r"[\s_-]", "", field.key.lower())
        if (key := _KEYS.get(spelling)) is None:
            # Unknown keys pass, but not one that may be all that stands between agent and bash.
            if field.key == "<<":
                raise field.error("is not supported: write the keys out")
            if meant := misspelt(spelling, _RESTRICTIONS):
                raise field.error(f"is not a key; did you mean {_RESTRICTIONS[meant]}?")
        elif key in known:
            raise field.error(f"repeats {known[key].key} from line {known[key].line}")
        else:
            known[key] = field
    return known


def _choice(field: Field | None, choices: tuple[str, ...]) -> str | None:
    if field is None or not field.text:
        return None
    if field.text.lower() not in choices:
        raise field.error(f"must be one of {', '.join(choices)}, not {field.text!r:.80}")
    return field.text.lower()


def _seconds(field: Field | None, unit: str, per_second: int) -> float | None:
    if field is None or not field.text:
        return None
    if not _NUMBER.fullmatch(field.text) or not (seconds := float(field.text) / per_second):
        raise field.error(f"must be a number of {unit} above 0, not {field.text!r:.80}")
    return seconds


def _allowed_tools(field: Field | None) -> tuple[str, ...] | None:
    if field is None:
        return None
    if (words := field.words) is None:  # No tools to one extension, and all of them to another.
        raise field.error("is empty: write [] for no tools, or drop the line for Pi's usual ones")
    match [word.lower() for word in words]:
        case ["all" | "*" | "inherit"]:
            return None
        case ["none" | "false"]:
            return ()
    return _tool_names(field, words)


def _excluded_tools(field: Field | None) -> tuple[str, ...]:
    if field is None:
        return ()
    names = _tool_names(field, field.words or ())
    for name in names:  # Pi ignores a name that it does not know, and the tool would stay.
        if name.lower() in ("all", "true", "yes"):
            raise field.error("must name each tool; for no tools, write noTools: true")
        if name not in CORE_TOOLS and (meant := misspelt(name.lower(), CORE_TOOLS)):
            raise field.error(f"has {name!r}; did you mean {meant!r}?")
    return names


def _tool_names(field: Field, words: Iterable[str]) -> tuple[str, ...]:
    names = [word.lower() if word.lower() in CORE_TOOLS else word for word in words]
    for name in names:
        if not _TOOL_NAME.fullmatch(name):
            raise field.error(f"has {name!r:.80}, which is not a tool's exact name")
    return tuple(dict.fromkeys(names))


def misspelt(word: str, known: Iterable[str]) -> str | None:
    """The known word from which `word` is a letter or a swap away."""
    swapped = [each for each in known if sorted(each) == sorted(word)]
    return next(iter(swapped or difflib.get_close_matches(word, known, 1, 0.85)), None)
