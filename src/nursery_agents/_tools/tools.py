"""A task's tools: names of Pi's, and Python functions."""

import inspect
import json
import re
import types
import typing
from collections.abc import Awaitable, Callable, Iterable
from datetime import timedelta
from functools import cache, lru_cache, partial
from typing import Annotated, Any, Final, NotRequired, Self, TypeAlias, TypedDict

import attrs
import cattrs

from .._util.errors import require_text
from .answers import ANSWER_TOOL, AnswerFormat, answer_format, json_converter
from .questions import ToolRequest, is_async_function

# Every supported version of Pi has these. Any other name has to be looked up inside it.
CORE_TOOLS: Final = ("read", "bash", "edit", "write", "grep", "find", "ls")
SUBAGENT_TOOL: Final = "subagent"
MAX_OUTPUT_CHARS: Final = 1_000_000
# Pi reads commas, stars and a leading sign as syntax, which would widen an allowlist.
_TOOL_NAME: Final = re.compile(r"[^\s,*+\-\0][^\s,*\0]*")
_FUNCTION_NAME: Final = re.compile(r"(?!mcp__)\w[\w-]{0,63}", re.ASCII)  # What providers take.

ToolFunction: TypeAlias = Callable[..., Awaitable[object]]


class ToolError(Exception):
    """The message goes to the model as it is."""


def declare(name: str, description: str, parameters: AnswerFormat) -> dict[str, Any]:
    return {"name": name, "description": description, "parameters": parameters.tool["parameters"]}


async def read_arguments(parameters: AnswerFormat, arguments: dict[str, Any]) -> Any:
    """Raises `ToolError`."""
    try:
        given = _without_nulls(parameters.within_limits(arguments), parameters.schema)
        return await parameters.structure(given)
    except ValueError as error:
        raise ToolError(f"Invalid arguments:\n{error}") from None


@attrs.frozen
class _Signature:
    description: str
    parameters: AnswerFormat
    takes_request: tuple[str, ...]


class DeclaredTool(str):
    """The name of a tool that the supervisor runs, with what the model is told of it."""

    declaration: dict[str, Any]

    def without_code(self) -> "DeclaredTool":
        tool = DeclaredTool(self)
        tool.declaration = self.declaration
        return tool


class PythonTool(DeclaredTool):
    """A tool's name that brings its function along, so that a task's tools are all names."""

    function: ToolFunction
    _signature: _Signature

    def __new__(cls, function: ToolFunction) -> Self:
        plain = function.func if isinstance(function, partial) else function
        name = getattr(function, "__name__", None) or getattr(plain, "__name__", None)
        if not is_async_function(function) or not inspect.isroutine(plain):
            raise TypeError(
                "a tool must be a name, or an async function, a method or a partial of one, "
                f"and {name or type(function).__name__} is not, or its decorator's wrapper is not"
            )
        if name in (*CORE_TOOLS, SUBAGENT_TOOL, ANSWER_TOOL):
            raise ValueError(f"{name!r} is the name of a built-in tool; rename the function")
        if name is None or not _FUNCTION_NAME.fullmatch(name):
            raise ValueError(
                f"{name!r} cannot name a tool: use up to 64 ASCII letters, digits and underscores, "
                "and not 'mcp__' first"
            )
        tool = super().__new__(cls, name)
        tool.function = function
        bound = function if isinstance(function, partial) else partial(function)
        tool._signature = signature = _describe(
            getattr(plain, "__func__", plain),  # Each task may have an object of its own.
            len(bound.args) + inspect.ismethod(plain),
            frozenset(bound.keywords),
        )
        tool.declaration = declare(name, signature.description or name, signature.parameters)
        return tool

    def __reduce__(self) -> tuple[Any, ...]:
        return PythonTool, (self.function,)

    async def bind(self, request: ToolRequest) -> Callable[[], Awaitable[object]]:
        """Raises `ToolError`."""
        arguments = await read_arguments(self._signature.parameters, request.arguments)
        arguments |= dict.fromkeys(self._signature.takes_request, request)
        return partial(self.function, **arguments)


def checked_tools(tools: Iterable[str | ToolFunction] | None) -> tuple[str, ...] | None:
    if tools is None:
        return None
    if isinstance(tools, str):
        raise TypeError(f"tools must be a list of names, such as {tools.split(',')!r}")
    if callable(tools):
        raise TypeError("tools must be a list, also for one function")
    names = tuple(PythonTool(tool) if callable(tool) else tool for tool in tools)
    for name in names:
        if not _TOOL_NAME.fullmatch(require_text("a tool's name", name)):
            raise ValueError(f"{name!r} is not a tool's name; list each tool exactly")
        if isinstance(name, PythonTool) and names.count(name) > 1:
            raise ValueError(f"two tools have the name {name!r}")
    return names


def python_tools(tools: Iterable[str] | None) -> dict[str, PythonTool]:
    return {tool: tool for tool in tools or () if isinstance(tool, PythonTool)}


def declarations(tools: Iterable[str] | None) -> list[dict[str, Any]]:
    return [dict(tool.declaration) for tool in tools or () if isinstance(tool, DeclaredTool)]


def as_output(value: object) -> str:
    """What the model is told of a function's value. Raises `ToolError`."""
    if not isinstance(value, str):
        try:
            value = json.dumps(_converter().unstructure(value), ensure_ascii=False)
        except (TypeError, ValueError, RecursionError) as error:
            raise ToolError(f"The tool ran, but what it returned is not JSON: {error}") from None
    if len(value) > MAX_OUTPUT_CHARS:
        raise ToolError(
            f"The tool ran, but returned {len(value):,} characters, and the limit is "
            f"{MAX_OUTPUT_CHARS:,}."
        )
    return value


@cache
def _converter() -> cattrs.Converter:
    from decimal import Decimal  # Here, as few programs need them.
    from uuid import UUID

    converter = json_converter()
    converter.register_unstructure_hook_func(
        lambda kind: kind in (set, frozenset), lambda items: converter.unstructure([*items])
    )
    for kind in (UUID, Decimal, timedelta):
        converter.register_unstructure_hook(kind, str)
    return converter


@lru_cache(maxsize=256)
def _describe(function: Any, bound_first: int, bound_names: frozenset[str]) -> _Signature:
    """What a partial has bound is the caller's: the model neither sees nor overrides it."""
    import docstring_parser  # Here, as few programs need it.

    name, every = function.__name__, [*inspect.signature(function).parameters.values()]
    parameters = [each for each in every[bound_first:] if each.name not in bound_names]
    for each in parameters:
        if each.kind not in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
            raise TypeError(f"the tool {name} cannot take {each}: a model names each argument")
        if each.annotation is each.empty:
            raise TypeError(f"the tool {name} needs a type annotation for {each.name!r}")
    text = docstring_parser.parse(whole_text := inspect.getdoc(function) or "")
    notes = {each.arg_name: each.description for each in text.params if each.description}
    try:
        annotated = types.SimpleNamespace(
            __annotations__={p.name: p.annotation for p in parameters}
        )
        scope = getattr(inspect.unwrap(function), "__globals__", {})
        hints = typing.get_type_hints(annotated, scope, include_extras=True)
        fields: dict[str, Any] = {}
        for each in parameters:
            if (kind := hints[each.name]) not in (ToolRequest, ToolRequest | None):
                kind = Annotated[kind, notes[each.name]] if each.name in notes else kind
                if type(each.default) in (bool, int, float):  # A str might be a secret.
                    kind = Annotated[kind, f"Default: {json.dumps(each.default)}."]
                fields[each.name] = kind if each.default is each.empty else NotRequired[kind]
        arguments = answer_format(TypedDict(name, fields))  # type: ignore[operator]
    except (NameError, TypeError) as error:
        cause = error.__context__ or error
        raise TypeError(f"cattrs cannot structure the arguments of {name}: {cause}") from None
    except ValueError as error:
        raise ValueError(f"for the arguments of {name}, {error}") from None
    takes_request = tuple(name for name in hints if name not in fields)
    return _Signature(whole_text, arguments, takes_request)


def _without_nulls(data: Any, schema: dict[str, Any]) -> Any:
    """Some models give null for each argument that they leave out."""
    if isinstance(data, list) and "items" in schema:
        return [_without_nulls(item, schema["items"]) for item in data]
    if not isinstance(data, dict) or (fields := schema.get("properties")) is None:
        return data
    return {
        name: _without_nulls(value, fields.get(name, {}))
        for name, value in data.items()
        if value is not None or name in schema["required"] or _takes_null(fields.get(name, {}))
    }


def _takes_null(schema: dict[str, Any]) -> bool:
    if "anyOf" in schema:
        return any(map(_takes_null, schema["anyOf"]))
    return None in schema.get("enum", [None]) and schema.get("type", "null") == "null"
