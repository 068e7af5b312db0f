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
_DESCRIPTION: Final = "Submit your final answer, which ends the task. Call it last, and alone."
_SHOWN_PROBLEMS: Final = 20
_PROBLEM_CHARS: Final = 600


class InvalidAnswerError(ValueError):
    """An answer does not fit its schema or type. The message is written for the model."""


class AnswerFormat:
    """The form that a typed answer, or a tool's arguments, must have. `answer_format` makes one.

    Attributes:
        schema: The JSON Schema of the answer itself.
        tool: The `name`, `description` and `parameters` of the tool that a runner offers.
        schema_note: What a tool's description has to add about the parameters, if anything.
    """

    def __init__(self, schema: Schema, convert: Callable[[Any], Any]) -> None:
        """Check the schema, or raise `ValueError`. `convert` turns valid data into a value."""
        # These are slow to import. Importing them now also leaves no import for an answer's check.
        from .json_strings import read_json_strings
        from .parameters import WRAPPER, as_parameters, has_fields, needs_wrapper
        from .validation.pacing import PacedValidator
        from .validation.validation import link

        linked = link(schema)
        self.schema = schema
        self._convert = convert
        self._validator = PacedValidator(linked)
        self._read_json_strings = partial(read_json_strings, schema=linked)
        self._wrapper = WRAPPER if needs_wrapper(schema) else None
        self._has_fields = has_fields(schema)
        parameters = as_parameters(linked)
        self.schema_note = ""
        if "$defs" in parameters:  # An older Pi gives Anthropic no `$defs`.
            self.schema_note = f" The schema of its arguments, in full: {json.dumps(parameters)}"
        description = _DESCRIPTION + self.schema_note
        self.tool = {"name": ANSWER_TOOL, "description": description, "parameters": parameters}

    def unpack(self, arguments: Any) -> Any:
        """Return the JSON data that a tool call's arguments stand for, which may not be valid.

        Pass the arguments as the model wrote them. Pi's coerced copy may have 0 in place of null.
        Raises `InvalidAnswerError` if the data is missing, or too large or deep to walk safely.
        """
        try:
            return self._read_json_strings(self._unwrapped(arguments))
        except OverLimitError as error:
            raise InvalidAnswerError(f"$: it {error}") from None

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

    def check_quickly(self, data: Any) -> None:
        """Raise `InvalidAnswerError` if a quick check finds a problem. Passing proves nothing."""
        problems = self._validator.find_problems_quickly(data, _count_values(data))
        if problems:
            raise _invalid_answer(problems)

    def _unwrapped(self, arguments: Any) -> Any:
        """Take off the wrapper, which the fields of an object may also come without."""
        wrapper = self._wrapper
        if wrapper is None:
            return arguments
        if not isinstance(arguments, dict) or wrapper not in arguments:
            if self._has_fields:
                return arguments
            raise InvalidAnswerError(f"$: {wrapper!r} is a required property")
        value = arguments[wrapper]
        may_be_object = isinstance(value, dict) or (isinstance(value, str) and value[:1] == "{")
        may_be_field = self._has_fields and wrapper in self.schema["properties"]
        return arguments if may_be_field and (len(arguments) > 1 or not may_be_object) else value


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


def _count_values(data: Any) -> int:
    try:
        return count_values(data, ANSWER_LIMITS)
    except OverLimitError as error:
        raise InvalidAnswerError(f"$: it {error}") from None


def _invalid_answer(problems: list[str]) -> InvalidAnswerError:
    lines = [one_line(problem, _PROBLEM_CHARS) for problem in problems[:_SHOWN_PROBLEMS]]
    return InvalidAnswerError("\n".join(lines))
