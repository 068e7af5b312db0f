"""The entries of `Task.tools`: the names of the agent's tools, and Python functions."""

import inspect
import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Final, Self, TypeAlias

from .._util.errors import require_text
from .._util.text import explain_error
from .answers import ANSWER_TOOL, AnswerFormat
from .json_forms import result_as_text
from .questions import ToolRequest
from .user_functions import require_callback

# Every supported version of Pi has these tools. Any other name has to be looked up inside Pi.
CORE_TOOLS: Final = ("read", "bash", "edit", "write", "grep", "find", "ls")
# In a list of tools, this stands for the tools that the agent has with no list.
USUAL_TOOLS: Final = "*"
SUBAGENT_TOOL: Final = "subagent"
MAX_OUTPUT_CHARS: Final = 1_000_000
# Pi reads commas, stars and a leading sign as syntax, which would widen an allowlist.
_TOOL_NAME: Final = re.compile(r"[^\s,*+\-\0][^\s,*\0]*")
# Providers accept only such names for a tool.
_FUNCTION_NAME: Final = re.compile(r"(?!mcp__)\w[\w-]{0,63}", re.ASCII)

ToolFunction: TypeAlias = Callable[..., object]


class ToolError(Exception):
    """A tool call has failed. The message goes to the model unchanged."""


class DeclaredTool(str):
    """The name of a tool that the supervisor runs, together with what the model is told about it.

    Attributes:
        declaration: The tool's `name`, `description` and `parameters`.
    """

    def __new__(cls, name: str, declaration: dict[str, Any]) -> Self:
        return super().__new__(cls, name)

    def __init__(self, name: str, declaration: dict[str, Any]) -> None:
        self.declaration = declaration

    def __reduce__(self) -> tuple[Any, ...]:
        return DeclaredTool, (str(self), self.declaration)

    def without_code(self) -> "DeclaredTool":
        """Return a copy with no Python function, which can be sent to another machine."""
        return DeclaredTool(str(self), self.declaration)


class PythonTool(DeclaredTool):
    """The name of a tool, together with the Python function that runs the tool.

    The class is a `str`, so that all of a task's tools can be treated as names.
    """

    def __new__(cls, function: ToolFunction) -> Self:
        return str.__new__(cls, _tool_name(function))

    def __init__(self, function: ToolFunction) -> None:
        from .signatures import read_signature  # docstring_parser is slow to import.

        self.function = function
        self._signature = read_signature(function)
        name = str(self)
        description = self._signature.description or name
        super().__init__(name, declare(name, description, self.parameters))

    def __reduce__(self) -> tuple[Any, ...]:
        return PythonTool, (self.function,)

    @property
    def parameters(self) -> AnswerFormat:
        return self._signature.parameters

    async def bind(self, request: ToolRequest) -> Callable[[], object]:
        """Return the function with the unpacked arguments filled in, or raise `ToolError`."""
        arguments = await read_arguments(self.parameters, request.arguments)
        try:
            keywords = self._signature.as_keywords(arguments, request)
        except (Exception, SystemExit) as error:
            raise ToolError(explain_error(error)) from None
        return partial(self.function, **keywords)


def checked_tools(tools: Iterable[str | ToolFunction] | None) -> tuple[str, ...] | None:
    """Check the value of `Task.tools`, and turn each function into a `PythonTool`."""
    if tools is None:
        return None
    if isinstance(tools, str):
        raise TypeError(f"tools must be a list of names, such as {tools.split(',')!r}")
    if callable(tools):
        raise TypeError("tools must be a list, also for one function")
    names = tuple(PythonTool(tool) if callable(tool) else tool for tool in tools)
    for name in names:
        if name != USUAL_TOOLS and not _TOOL_NAME.fullmatch(require_text("a tool's name", name)):
            raise ValueError(f"{name!r} is not a tool's name; list each tool exactly")
        if isinstance(name, PythonTool) and names.count(name) > 1:
            raise ValueError(f"two tools have the name {name!r}")
    if USUAL_TOOLS in names and not all(
        n == USUAL_TOOLS or isinstance(n, DeclaredTool) for n in names
    ):
        raise ValueError("'*' in tools goes only with functions; otherwise list each tool exactly")
    return names


def python_tools(tools: Iterable[str] | None) -> dict[str, PythonTool]:
    """Return the Python tools among a task's tools, by name."""
    return {tool: tool for tool in tools or () if isinstance(tool, PythonTool)}


def named_own_tools(tools: Iterable[str] | None) -> tuple[str, ...] | None:
    """Return which of its own tools the agent is held to, or None if it has its usual tools."""
    own = tuple(tool for tool in tools or () if not isinstance(tool, DeclaredTool))
    return None if tools is None or USUAL_TOOLS in own else own


def with_usual_tools(
    tools: tuple[str, ...] | None, usual: tuple[str, ...] | None
) -> tuple[str, ...] | None:
    """Put `usual` in the place of a missing list, or of the list's `USUAL_TOOLS`."""
    if tools is None or usual is None or USUAL_TOOLS not in tools:
        return usual if tools is None else tools
    functions = [tool for tool in tools if tool != USUAL_TOOLS]
    return (*(name for name in usual if name not in functions), *functions)


def declarations(tools: Iterable[str] | None) -> list[dict[str, Any]]:
    """Return the declaration of each of a task's tools that the supervisor runs."""
    return [dict(tool.declaration) for tool in tools or () if isinstance(tool, DeclaredTool)]


def declare(name: str, description: str, parameters: AnswerFormat) -> dict[str, Any]:
    """Return a tool's declaration, which is all that a model is told about the tool."""
    description += parameters.schema_note
    return {"name": name, "description": description, "parameters": parameters.tool["parameters"]}


def unpack_arguments(parameters: AnswerFormat, arguments: dict[str, Any]) -> dict[str, Any]:
    """Return what `AnswerFormat.unpack` makes of a call's arguments, or raise `ToolError`."""
    try:
        data = parameters.unpack(arguments)
    except ValueError as error:
        raise ToolError(f"Invalid arguments:\n{error}") from None
    if not isinstance(data, dict):
        raise ToolError("Invalid arguments:\n$: it is not an object")
    return data


async def read_arguments(parameters: AnswerFormat, unpacked: dict[str, Any]) -> Any:
    """Validate unpacked arguments and convert them to Python values, or raise `ToolError`."""
    try:
        return await parameters.structure(_without_nulls(unpacked, parameters.schema))
    except ValueError as error:
        raise ToolError(f"Invalid arguments:\n{error}") from None


def as_output(value: object) -> str:
    """Turn what a tool's function returned into text for the model, or raise `ToolError`."""
    try:
        text = result_as_text(value)
    except UnicodeDecodeError:
        raise ToolError("The tool ran, but returned bytes that are not UTF-8 text.") from None
    except (TypeError, ValueError, RecursionError) as error:
        raise ToolError(f"The tool ran, but what it returned is not JSON: {error}") from None
    if len(text) > MAX_OUTPUT_CHARS:
        raise ToolError(
            f"The tool ran, but returned {len(text):,} characters, and the limit is "
            f"{MAX_OUTPUT_CHARS:,}."
        )
    return text


def _tool_name(function: ToolFunction) -> str:
    """Return a function's name. Raise `TypeError` or `ValueError` if it cannot be a tool."""
    plain = function.func if isinstance(function, partial) else function
    name: str | None = getattr(function, "__name__", None) or getattr(plain, "__name__", None)
    if not inspect.isroutine(plain):
        raise TypeError(
            "a tool must be a name, or a function, a method or a partial of one, "
            f"and {name or type(function).__name__} is not, or its decorator's wrapper is not"
        )
    require_callback("a tool", function)
    if name in (*CORE_TOOLS, SUBAGENT_TOOL, ANSWER_TOOL):
        raise ValueError(f"{name!r} is the name of a built-in tool; rename the function")
    if name == "<lambda>":
        raise ValueError("a lambda cannot be a tool, which needs a name and annotations; use def")
    if name is None or not _FUNCTION_NAME.fullmatch(name):
        raise ValueError(
            f"{name!r} cannot name a tool: use up to 64 ASCII letters, digits and underscores, "
            "and not 'mcp__' first"
        )
    return name


def _without_nulls(data: Any, schema: dict[str, Any] | bool) -> Any:
    """Drop each null that stands for an optional property whose schema allows no null.

    Some models give null for every argument that they mean to leave out.
    """
    if isinstance(schema, bool):
        return data
    if isinstance(data, list) and "items" in schema:
        return [_without_nulls(item, schema["items"]) for item in data]
    fields = schema.get("properties")
    if not isinstance(data, dict) or fields is None:
        return data
    required = schema.get("required", ())
    return {
        name: _without_nulls(value, fields.get(name, {}))
        for name, value in data.items()
        if value is not None or name in required or _allows_null(fields.get(name, {}))
    }


def _allows_null(schema: dict[str, Any] | bool) -> bool:
    if isinstance(schema, bool):
        return schema
    if "anyOf" in schema:
        return any(map(_allows_null, schema["anyOf"]))
    types = schema.get("type", "null")
    return None in schema.get("enum", [None]) and "null" in types
