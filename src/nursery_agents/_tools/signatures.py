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
from .argument import Argument
from .pydantic_support.recognition import is_field, refuse_version_1
from .questions import ToolRequest


@attrs.frozen
class ToolSignature:
    """What a function's signature and docstring say about the function as a tool.

    Attributes:
        description: The whole docstring.
        parameters: The format of the arguments that the model gives.
        request_parameters: The names of the parameters that get the `ToolRequest` instead.
        aliases: The parameter for each argument that the model gives under another name.
        defaults: For each parameter whose default is in a `pydantic.Field`, a function that makes
            the default from the other arguments.
    """

    description: str
    parameters: AnswerFormat
    request_parameters: tuple[str, ...]
    aliases: dict[str, str]
    defaults: dict[str, Callable[[dict[str, Any]], Any]]

    def as_keywords(self, arguments: dict[str, Any], request: ToolRequest) -> dict[str, Any]:
        """Return the keyword arguments of a call. A default's factory may raise anything."""
        keywords = {self.aliases.get(key, key): value for key, value in arguments.items()}
        for name, make_default in self.defaults.items():
            if name not in keywords:
                keywords[name] = make_default(keywords)
        return keywords | dict.fromkeys(self.request_parameters, request)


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
        for_request = [key for key in hints if hints[key] in (ToolRequest, ToolRequest | None)]
        given = {
            each.name: _read_argument(each, hints[each.name])
            for each in parameters
            if each.name not in for_request
        }
        fields = {each.key: _field_type(each, notes.get(key)) for key, each in given.items()}
        if len(fields) < len(given):
            raise ValueError("an alias is the name of another argument")
        arguments = answer_format(TypedDict(name, fields))  # type: ignore[operator]
    except (NameError, TypeError) as error:
        cause = error.__context__ or error
        raise TypeError(f"cannot structure the arguments of {name}: {cause}") from None
    except ValueError as error:
        raise ValueError(f"for the arguments of {name}, {error}") from None
    aliases = {each.key: key for key, each in given.items() if each.key != key}
    defaults = {key: each.make_default for key, each in given.items() if each.make_default}
    return ToolSignature(docstring, arguments, tuple(for_request), aliases, defaults)


def _read_argument(parameter: inspect.Parameter, kind: Any) -> Argument:
    refuse_version_1(type(parameter.default))
    notes = typing.get_args(kind)[1:] if typing.get_origin(kind) is Annotated else ()
    if not any(map(is_field, (*notes, parameter.default))):
        return Argument(parameter.name, kind, parameter.default, None)
    from .pydantic_support.parameters import read_parameter

    return read_parameter(parameter, kind)


def _type_hints(function: Any, parameters: list[inspect.Parameter]) -> dict[str, Any]:
    """Resolve the annotations of `parameters` alone, since the others need not be resolvable."""
    annotations = {each.name: each.annotation for each in parameters}
    annotated = types.SimpleNamespace(__annotations__=annotations)
    scope = getattr(inspect.unwrap(function), "__globals__", {})
    return typing.get_type_hints(annotated, scope, include_extras=True)


def _field_type(argument: Argument, note: str | None) -> Any:
    """Return a parameter's type as a field of a `TypedDict`, with its note and its default."""
    kind = argument.kind
    if note is not None:
        kind = Annotated[kind, note]
    if type(argument.default) in (bool, int, float):  # A str default might be a secret.
        kind = Annotated[kind, f"Default: {json.dumps(argument.default)}."]
    return kind if argument.is_required else NotRequired[kind]
