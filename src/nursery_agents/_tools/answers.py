"""Typed answers: the tool through which a model submits one, and the check of what it submits."""

import json
from collections.abc import Callable, Hashable, Mapping
from functools import lru_cache, partial
from typing import Any, Final

import attrs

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
# A tool's arguments are always an object, so any other answer is wrapped in this property.
_WRAPPER: Final = "value"
_SHOWN_PROBLEMS: Final = 20
_PROBLEM_CHARS: Final = 600


class InvalidAnswerError(ValueError):
    """An answer does not fit its schema or type. The message is written for the model."""


class AnswerFormat:
    """The form that a typed answer, or a tool's arguments, must have. `answer_format` makes one.

    Attributes:
        schema: The JSON Schema of the answer itself.
        tool: The `name`, `description` and `parameters` of the tool that a runner offers.
    """

    def __init__(self, schema: Schema, convert: Callable[[Any], Any]) -> None:
        """Check the schema, or raise `ValueError`. `convert` turns valid data into a value."""
        # These are slow to import. Importing them now also leaves no import for an answer's check.
        from .validation.pacing import PacedValidator
        from .validation.schemas import bad_reference_error

        self.schema = schema
        self._convert = convert
        self._is_wrapped = schema.get("type") != "object" or "properties" not in schema
        parameters = {name: value for name, value in schema.items() if name != "$schema"}
        new_root = f"#/properties/{_WRAPPER}" if self._is_wrapped else "#"
        references: list[str] = []
        parameters = _with_references_moved(parameters, new_root, references)
        for reference in references:
            if reference != "#" and not reference.startswith("#/"):
                raise bad_reference_error(reference)
        self._validator = PacedValidator(schema)
        if self._is_wrapped:
            parameters = {"type": "object", "properties": {_WRAPPER: parameters}}
            parameters["required"] = [_WRAPPER]
        description = "Submit your final answer, which ends the task. Call it last, and alone."
        if references:  # Pi gives Anthropic only the `properties` and `required` of a schema.
            description += f" The schema of its arguments, in full: {json.dumps(parameters)}"
        self.tool = {"name": ANSWER_TOOL, "description": description, "parameters": parameters}

    async def read(self, arguments: Any) -> tuple[str, Any]:
        """Return the answer in a tool call as JSON and as a value, or raise `InvalidAnswerError`.

        Pass the arguments as the model wrote them. Pi's coerced copy may have 0 in place of null.
        """
        data = self._unwrapped(arguments)
        value = await self.structure(data)
        return json.dumps(data, ensure_ascii=False), value

    async def structure(self, data: Any) -> Any:
        """Validate JSON data and return its Python value, or raise `InvalidAnswerError`."""
        size = _count_values(data)
        try:
            problems = await self._validator.find_problems(data, size)
            if problems:
                raise _invalid_answer(problems)
            return await self._validator.run_linear(partial(self._convert, data), size)
        except OSError as error:  # No thread could be started.
            raise InvalidAnswerError(f"$: it could not be checked: {error}") from None

    def within_limits(self, arguments: Any) -> Any:
        """Return a tool call's arguments, without any that stand beside a wrapped answer.

        Raises `InvalidAnswerError` if the answer is too large or too deep to walk safely.
        """
        data = self._unwrapped(arguments)
        _count_values(data)
        return {_WRAPPER: data} if self._is_wrapped else data

    def check_quickly(self, arguments: Any) -> None:
        """Raise `InvalidAnswerError` if a quick check finds a problem. Passing proves nothing."""
        data = self._unwrapped(arguments)
        problems = self._validator.find_problems_quickly(data, _count_values(data))
        if problems:
            raise _invalid_answer(problems)

    def _unwrapped(self, arguments: Any) -> Any:
        if not self._is_wrapped:
            return arguments
        if not isinstance(arguments, dict) or _WRAPPER not in arguments:
            raise InvalidAnswerError(f"$: {_WRAPPER!r} is a required property")
        return arguments[_WRAPPER]


def answer_format(output_type: object) -> AnswerFormat:
    """Return the format for a Python type or a JSON Schema. Raises `TypeError` or `ValueError`."""
    try:
        if isinstance(output_type, Mapping):
            return _format_of_schema(_schema_text(dict(output_type)))
        if not isinstance(output_type, Hashable) or attrs.has(type(output_type)):
            raise TypeError(f"output_type must be a type or a JSON Schema, not {output_type!r}")
        return _format_of_type(output_type, repr(output_type))
    except RecursionError:  # The `repr` or the hash of a very deep type raises this.
        raise ValueError(f"the schema {OverLimitError.too_deep(SCHEMA_LIMITS)}") from None
    except OverLimitError as error:
        raise ValueError(f"the schema {error}") from None


@lru_cache(maxsize=64)
def _format_of_schema(text: str) -> AnswerFormat:
    return AnswerFormat(json.loads(text), lambda data: data)


@lru_cache(maxsize=64)
def _format_of_type(kind: Any, _spelling: str) -> AnswerFormat:
    """Make the format for a Python type.

    The type's `repr` is part of the cache's key, because equal types can have different schemas:
    unions and literals compare equal with their members in any order.
    """
    from .converters import list_failures, make_structurer  # cattrs is slow to import.

    describer = Describer()
    try:
        text = _schema_text(describer.describe(kind))
        structure = make_structurer(kind, describer.opaque_types)
    except (NameError, TypeError) as error:
        raise TypeError(f"cattrs cannot structure the output_type {kind!r}: {error}") from None

    def convert(data: Any) -> Any:
        try:
            return structure(data)
        except (Exception, SystemExit) as error:  # The type's own validators may raise anything.
            problems = list_failures(error)
        raise _invalid_answer(problems)

    return AnswerFormat(json.loads(text), convert)


def _schema_text(schema: Schema) -> str:
    """Return a schema as JSON, or raise `OverLimitError`."""
    count_values(schema, SCHEMA_LIMITS)
    text = json.dumps(schema, allow_nan=False, ensure_ascii=False)
    if len(text) > MAX_SCHEMA_CHARS:
        raise OverLimitError(f"has more than {MAX_SCHEMA_CHARS:,} characters")
    return text


def _with_references_moved(part: Any, new_root: str, references: list[str]) -> Any:
    """Copy part of a schema, with `new_root` in place of the `#` that starts each `$ref`.

    Each original `$ref` is appended to `references`.
    """
    if isinstance(part, list):
        return [_with_references_moved(item, new_root, references) for item in part]
    if not isinstance(part, dict):
        return part
    copy = {
        name: _with_references_moved(value, new_root, references) for name, value in part.items()
    }
    reference = part.get("$ref")
    if isinstance(reference, str):
        references.append(reference)
        copy["$ref"] = new_root + reference[1:]
    return copy


def _count_values(data: Any) -> int:
    try:
        return count_values(data, ANSWER_LIMITS)
    except OverLimitError as error:
        raise InvalidAnswerError(f"$: it {error}") from None


def _invalid_answer(problems: list[str]) -> InvalidAnswerError:
    lines = [one_line(problem, _PROBLEM_CHARS) for problem in problems[:_SHOWN_PROBLEMS]]
    return InvalidAnswerError("\n".join(lines))
