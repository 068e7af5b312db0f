"""Reading a tool's description and parameters from a Python function."""

import inspect
import json
import types
import typing
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Annotated, Any, NotRequired, TypedDict

import attrs
import docstring_parser

from .answers import AnswerFormat, answer_format
from .questions import ToolRequest


@attrs.frozen
class ToolSignature:
    """What a function's signature and docstring say about the function as a tool.

    Attributes:
        description: The whole docstring.
        parameters: The format of the arguments that the model gives.
        request_parameters: The names of the parameters that get the `ToolRequest` instead.
    """

    description: str
    parameters: AnswerFormat
    request_parameters: tuple[str, ...]


def read_signature(function: Callable[..., object]) -> ToolSignature:
    """Describe a function, a method or a partial, or raise `TypeError` or `ValueError`.

    The arguments that a partial has bound are left out, so the model can neither see nor override
    them.
    """
    bound = function if isinstance(function, partial) else partial(function)
    bound_count = len(bound.args)
    if inspect.ismethod(bound.func):
        bound_count += 1
    # Each task may have the method of another object, and all those methods share a cache entry.
    unbound = getattr(bound.func, "__func__", bound.func)
    return _read_unbound(unbound, bound_count, frozenset(bound.keywords))


@lru_cache(maxsize=256)
def _read_unbound(function: Any, bound_count: int, bound_names: frozenset[str]) -> ToolSignature:
    """Describe a function, without its first `bound_count` parameters and its `bound_names`."""
    name = function.__name__
    all_parameters = list(inspect.signature(function).parameters.values())
    parameters = [each for each in all_parameters[bound_count:] if each.name not in bound_names]
    for each in parameters:
        if each.kind not in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
            raise TypeError(f"the tool {name} cannot take {each}: a model names each argument")
        if each.annotation is each.empty:
            raise TypeError(f"the tool {name} needs a type annotation for {each.name!r}")
    docstring = inspect.getdoc(function) or ""
    documented = docstring_parser.parse(docstring).params
    notes = {each.arg_name: each.description for each in documented if each.description}
    try:
        hints = _type_hints(function, parameters)
        fields = {
            each.name: _field_type(each, hints[each.name], notes.get(each.name))
            for each in parameters
            if hints[each.name] not in (ToolRequest, ToolRequest | None)
        }
        arguments = answer_format(TypedDict(name, fields))  # type: ignore[operator]
    except (NameError, TypeError) as error:
        cause = error.__context__ or error
        raise TypeError(f"cattrs cannot structure the arguments of {name}: {cause}") from None
    except ValueError as error:
        raise ValueError(f"for the arguments of {name}, {error}") from None
    request_parameters = tuple(each for each in hints if each not in fields)
    return ToolSignature(docstring, arguments, request_parameters)


def _type_hints(function: Any, parameters: list[inspect.Parameter]) -> dict[str, Any]:
    """Resolve the annotations of `parameters` alone, since the others need not be resolvable."""
    annotations = {each.name: each.annotation for each in parameters}
    annotated = types.SimpleNamespace(__annotations__=annotations)
    scope = getattr(inspect.unwrap(function), "__globals__", {})
    return typing.get_type_hints(annotated, scope, include_extras=True)


def _field_type(parameter: inspect.Parameter, kind: Any, note: str | None) -> Any:
    """Return a parameter's type as a field of a `TypedDict`, with its note and its default."""
    if note is not None:
        kind = Annotated[kind, note]
    if type(parameter.default) in (bool, int, float):  # A str default might be a secret.
        kind = Annotated[kind, f"Default: {json.dumps(parameter.default)}."]
    return kind if parameter.default is parameter.empty else NotRequired[kind]
