"""A typed answer: the tool that takes it, and what makes it valid."""

import json
from collections.abc import Callable, Hashable, Mapping
from functools import lru_cache, partial
from itertools import islice
from typing import Annotated, Any, Final, ForwardRef, get_args, get_origin, get_type_hints

import attrs
import cattrs
import cattrs.preconf.json
from typing_extensions import is_typeddict

from ._schema import Describer, Schema
from ._text import one_line

ANSWER_TOOL: Final = "submit_answer"
_WRAPPER: Final = "value"  # A tool's arguments are always an object.
_MAX_DEPTH: Final = 64
_SHOWN_ERRORS: Final = 20
_ERROR_CHARS: Final = 300


class InvalidAnswerError(ValueError):
    """The message is for the agent."""


class AnswerFormat:
    """Get one from `answer_format`.

    Attributes:
        tool: The `name`, `description` and `parameters` of the tool that a runner offers.
    """

    def __init__(self, schema: Schema, structure: Callable[[Any], Any]) -> None:
        # Here, since it would double the time to import this library.
        import jsonschema
        import referencing

        kind = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
        try:
            kind.check_schema(schema)
        except jsonschema.SchemaError as error:
            raise ValueError(f"not a JSON Schema: at {error.json_path}, {error.message}") from None
        self.schema = schema
        self._structure = structure
        self._validator = kind(schema, registry=referencing.Registry())  # It fetches nothing.
        self._is_wrapped = schema.get("type") != "object" or "properties" not in schema
        parameters = {name: value for name, value in schema.items() if name != "$schema"}
        prefix = f"#/properties/{_WRAPPER}" if self._is_wrapped else "#"
        references: list[str] = []
        parameters = _rebased(parameters, prefix, references)
        for reference in references:
            _require_target(schema, reference)
        if self._is_wrapped:
            parameters = {"type": "object", "properties": {_WRAPPER: parameters}}
            parameters["required"] = [_WRAPPER]
        description = "Submit your final answer, which ends the task. Call it last, and alone."
        if references:  # Pi gives Anthropic only the `properties` and `required` of a schema.
            description += f" The schema of its arguments, in full: {json.dumps(parameters)}"
        self.tool = {"name": ANSWER_TOOL, "description": description, "parameters": parameters}

    async def read(self, arguments: Any) -> tuple[str, Any]:
        """Return the answer as JSON and as a value, or raise `InvalidAnswerError`.

        `arguments` are the model's own. Pi's coerced ones may have 0 where it wrote null.
        """
        data = arguments
        if self._is_wrapped:
            if not isinstance(arguments, dict) or _WRAPPER not in arguments:
                raise InvalidAnswerError(f"$: {_WRAPPER!r} is a required property")
            data = arguments[_WRAPPER]
        if _depth(data) > _MAX_DEPTH:
            raise InvalidAnswerError(f"$: it is nested more than {_MAX_DEPTH} deep")
        return json.dumps(data, ensure_ascii=False), await self.structure(data)

    async def structure(self, data: Any) -> Any:
        """Raises `InvalidAnswerError`."""
        try:
            errors = islice(self._validator.iter_errors(data), _SHOWN_ERRORS)
            if not (found := [f"{error.json_path}: {error.message}" for error in errors]):
                return self._structure(data)
        except Exception as error:  # The type's own validators may raise anything.
            found = cattrs.transform_error(error, format_exception=lambda e, _: _first_words(e))
        raise InvalidAnswerError(_listed(found))


def answer_format(output_type: object) -> AnswerFormat:
    """Raises `TypeError` or `ValueError`."""
    if isinstance(output_type, Mapping):
        return _of_schema(json.dumps(dict(output_type), allow_nan=False))
    if not isinstance(output_type, Hashable) or attrs.has(type(output_type)):
        raise TypeError(f"output_type must be a type or a JSON Schema, not {output_type!r}")
    # Unions and literals compare equal in any order, and `Literal[1]` is not `Literal[True]`.
    return _of_type(output_type, repr(output_type))


def json_converter() -> cattrs.Converter:
    converter = cattrs.global_converter.copy()  # With the hooks that the user has registered.
    cattrs.preconf.json.configure_converter(converter)
    converter.register_structure_hook_factory(_has_typed_dict, partial(_typed_dict_hook, converter))
    return converter


def _has_typed_dict(kind: Any) -> bool:
    """Of those that cattrs trips over: under `Annotated`, or with `NotRequired` in a string."""
    if get_origin(kind) is Annotated:
        return is_typeddict(get_args(kind)[0])
    return is_typeddict(kind) and any(
        isinstance(hint, ForwardRef) and "Required[" in hint.__forward_arg__
        for hint in kind.__annotations__.values()
    )


def _typed_dict_hook(converter: cattrs.Converter, kind: Any) -> Any:
    if get_origin(kind) is Annotated:
        return lambda data, _: converter.structure(data, get_args(kind)[0])
    hints = get_type_hints(kind, localns={kind.__name__: kind})
    # The schema has seen to its keys.
    return lambda data, _: {name: converter.structure(data[name], hints[name]) for name in data}


@lru_cache(maxsize=64)
def _of_schema(text: str) -> AnswerFormat:
    return AnswerFormat(json.loads(text), lambda data: data)


@lru_cache(maxsize=64)
def _of_type(kind: Any, _spelling: str) -> AnswerFormat:
    converter, describer = json_converter(), Describer()
    try:
        schema = describer.describe(kind)
        for opaque in describer.opaque:
            converter.get_structure_hook(opaque)
        hook = converter.get_structure_hook(kind)
    except (cattrs.StructureHandlerNotFoundError, NameError, TypeError) as error:
        raise TypeError(f"cattrs cannot structure the output_type {kind!r}: {error}") from None
    return AnswerFormat(schema, lambda data: hook(data, kind))


def _rebased(part: Any, prefix: str, references: list[str]) -> Any:
    if isinstance(part, list):
        return [_rebased(item, prefix, references) for item in part]
    if not isinstance(part, dict):
        return part
    copy = {name: _rebased(value, prefix, references) for name, value in part.items()}
    if isinstance(reference := part.get("$ref"), str):
        references.append(reference)
        copy["$ref"] = prefix + reference[1:]
    return copy


def _require_target(schema: Schema, reference: str) -> None:
    from referencing import Registry, Specification
    from referencing.exceptions import Unresolvable

    try:
        if reference != "#" and not reference.startswith("#/"):
            raise Unresolvable(reference)
        root = Specification.OPAQUE.create_resource(schema)
        Registry().resolver_with_root(root).lookup(reference)
    except Unresolvable:
        raise ValueError(
            f"the $ref {reference!r} must point into the same schema, like '#/$defs/Name'"
        ) from None


def _depth(data: Any) -> int:
    depth, level = 0, [data]
    while level := [
        item
        for holder in level
        if isinstance(holder, dict | list)
        for item in (holder.values() if isinstance(holder, dict) else holder)
    ]:
        depth += 1
    return depth


def _listed(errors: list[str]) -> str:
    return "\n".join(one_line(error, _ERROR_CHARS) for error in errors[:_SHOWN_ERRORS])


def _first_words(error: BaseException) -> str:
    """attrs puts the whole attribute after its message."""
    has_message = error.args and isinstance(error.args[0], str) and not isinstance(error, KeyError)
    return error.args[0] if has_message else repr(error)
