"""A typed answer: the tool that takes it, and what makes it valid."""

import json
from collections.abc import Callable, Hashable, Mapping
from functools import lru_cache, partial
from typing import Annotated, Any, Final, ForwardRef, get_args, get_origin, get_type_hints

import attrs
import cattrs
import cattrs.preconf.json
from typing_extensions import is_typeddict

from .._util.text import one_line
from .json_limits import (
    ANSWER_LIMITS,
    MAX_SCHEMA_CHARS,
    SCHEMA_LIMITS,
    OverLimitError,
    count_values,
)
from .schema import Describer, Schema

ANSWER_TOOL: Final = "submit_answer"
_WRAPPER: Final = "value"  # A tool's arguments are always an object.
_SHOWN_ERRORS: Final = 20
_ERROR_CHARS: Final = 600


class InvalidAnswerError(ValueError):
    """The message is for the agent."""


class AnswerFormat:
    """Get one from `answer_format`.

    Attributes:
        tool: The `name`, `description` and `parameters` of the tool that a runner offers.
    """

    def __init__(self, schema: Schema, structure: Callable[[Any], Any]) -> None:
        from .validation.schemas import unresolvable  # Here, as these are slow to import.
        from .validation.validation import link

        self.schema = schema
        self._structure = structure
        self._is_wrapped = schema.get("type") != "object" or "properties" not in schema
        parameters = {name: value for name, value in schema.items() if name != "$schema"}
        prefix = f"#/properties/{_WRAPPER}" if self._is_wrapped else "#"
        references: list[str] = []
        parameters = _rebased(parameters, prefix, references)
        for reference in references:
            if reference != "#" and not reference.startswith("#/"):
                raise unresolvable(reference)
        self._linked = link(schema)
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
        data = self._unwrapped(arguments)
        value = await self.structure(data)
        return json.dumps(data, ensure_ascii=False), value

    async def structure(self, data: Any) -> Any:
        """Raises `InvalidAnswerError`."""
        from .validation.pacing import find_problems, run_linear

        values = _count(data)
        try:
            if problems := await find_problems(self._linked, data, values):
                raise InvalidAnswerError(_listed(problems))
            return await run_linear(partial(self._structure_valid, data), values)
        except OSError as error:  # No thread could be started.
            raise InvalidAnswerError(f"$: it could not be checked: {error}") from None

    def within_limits(self, arguments: Any) -> Any:
        """The arguments that count, which are safe to walk. Raises `InvalidAnswerError`."""
        data = self._unwrapped(arguments)
        _count(data)
        return {_WRAPPER: data} if self._is_wrapped else data

    def require_no_plain_problem(self, arguments: Any) -> None:
        """Raise `InvalidAnswerError` for what a glance shows. Passing proves nothing."""
        from .validation.pacing import find_problems_now

        data = self._unwrapped(arguments)
        if problems := find_problems_now(self._linked, data, _count(data)):
            raise InvalidAnswerError(_listed(problems))

    def _unwrapped(self, arguments: Any) -> Any:
        if not self._is_wrapped:
            return arguments
        if not isinstance(arguments, dict) or _WRAPPER not in arguments:
            raise InvalidAnswerError(f"$: {_WRAPPER!r} is a required property")
        return arguments[_WRAPPER]

    def _structure_valid(self, data: Any) -> Any:
        try:
            return self._structure(data)
        except Exception as error:  # The type's own validators may raise anything.
            found = cattrs.transform_error(error, format_exception=lambda e, _: _first_words(e))
        raise InvalidAnswerError(_listed(found))


def answer_format(output_type: object) -> AnswerFormat:
    """Raises `TypeError` or `ValueError`."""
    try:
        if isinstance(output_type, Mapping):
            return _of_schema(_schema_text(dict(output_type)))
        if not isinstance(output_type, Hashable) or attrs.has(type(output_type)):
            raise TypeError(f"output_type must be a type or a JSON Schema, not {output_type!r}")
        # Unions and literals compare equal in any order, and `Literal[1]` is not `Literal[True]`.
        return _of_type(output_type, repr(output_type))
    except RecursionError:  # From the `repr` or the hash of a type.
        raise ValueError(f"the schema {OverLimitError.too_deep(SCHEMA_LIMITS)}") from None
    except OverLimitError as error:
        raise ValueError(f"the schema {error}") from None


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
        text = _schema_text(describer.describe(kind))
        for opaque in describer.opaque:
            converter.get_structure_hook(opaque)
        hook = converter.get_structure_hook(kind)
    except (cattrs.StructureHandlerNotFoundError, NameError, TypeError) as error:
        raise TypeError(f"cattrs cannot structure the output_type {kind!r}: {error}") from None
    return AnswerFormat(json.loads(text), lambda data: hook(data, kind))


def _schema_text(schema: Schema) -> str:
    """Raises `OverLimitError`."""
    count_values(schema, SCHEMA_LIMITS)
    text = json.dumps(schema, allow_nan=False, ensure_ascii=False)
    if len(text) > MAX_SCHEMA_CHARS:
        raise OverLimitError(f"has more than {MAX_SCHEMA_CHARS:,} characters")
    return text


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


def _count(data: Any) -> int:
    try:
        return count_values(data, ANSWER_LIMITS)
    except OverLimitError as error:
        raise InvalidAnswerError(f"$: it {error}") from None


def _listed(errors: list[str]) -> str:
    return "\n".join(one_line(error, _ERROR_CHARS) for error in errors[:_SHOWN_ERRORS])


def _first_words(error: BaseException) -> str:
    """attrs puts the whole attribute after its message."""
    has_message = error.args and isinstance(error.args[0], str) and not isinstance(error, KeyError)
    return error.args[0] if has_message else repr(error)
