"""Typed answers: the tool through which a model submits one, and the check of what it submits."""

import json
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, Final

import attrs

from .._util.text import one_line
from .generated_defaults import GeneratedDefaults, Origin
from .json_limits import (
    ANSWER_LIMITS,
    MAX_SCHEMA_CHARS,
    SCHEMA_LIMITS,
    OverLimitError,
    count_values,
)
from .schema import Describer, Schema

ANSWER_TOOL: Final = "submit_answer"
HOW_TO_ANSWER: Final = (
    f"Give your final answer by calling the tool {ANSWER_TOOL}. A program reads that, and no text."
)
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
        uses_pydantic: Pydantic validates some part, so the schema is not the whole check.
    """

    def __init__(
        self, schema: Schema, convert: Callable[[Any], Any], before_pydantic: Schema | None = None
    ) -> None:
        """Check the schema, or raise `ValueError`. `convert` turns valid data into a value.

        If `convert` uses Pydantic, data is validated against `before_pydantic` instead of `schema`.
        """
        # These are slow to import. Importing them now also leaves no import for an answer's check.
        from .json_strings import read_json_strings
        from .parameters import WRAPPER, as_parameters, has_fields, needs_wrapper, top_of
        from .validation.pacing import PacedValidator
        from .validation.validation import link

        linked = link(schema)
        self.schema = schema
        self._convert = convert
        self.uses_pydantic = before_pydantic is not None
        checked = linked if before_pydantic in (None, schema) else link(before_pydantic or {})
        self._validator = PacedValidator(checked)
        self._read_json_strings = partial(read_json_strings, schema=linked)
        self._wrapper = WRAPPER if needs_wrapper(top_of(linked)) else None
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

    async def make_repeatable(self, data: Any, value: Any, is_secret: Callable[[Any], bool]) -> Any:
        """Return JSON data from which `structure` makes `value` again, as far as that is possible.

        That is `data`, from which `value` was made, with what the fields' factories have added.
        """
        if value is data:
            return data
        size = _count_values(data)

        async def generated(value: Any, chosen: list[Origin] | None = None) -> GeneratedDefaults:
            find = partial(GeneratedDefaults, data, value, chosen)
            return await self._validator.run_linear(find, size)

        async def if_repeatable(chosen: list[Origin]) -> Any:
            """Return the data with these fields' values if those come back, and otherwise None."""
            with suppress(Exception):
                first = await generated(value, chosen)
                if not is_secret([*first.added.values()]):
                    again = await generated(await self.structure(first.data), chosen)
                    if again.added == first.added:
                        return first.data
            return None

        with suppress(Exception):  # The user's types may raise anything, even in a comparison.
            origins = [*(await generated(value)).added]
            if not origins:
                return data
            fuller = await if_repeatable(origins)
            if fuller is None:  # A field that cannot be kept must not cost the others their values.
                kept = [each for each in origins if await if_repeatable([each]) is not None]
                fuller = await if_repeatable(kept)
            if fuller is None:
                return data
            # A validator may treat a given field otherwise than a field that is left out.
            if await self.structure(fuller) == value or await self.structure(data) != value:
                return fuller
        return data

    def structure_part(self, data: Any) -> Any:
        """Do as `structure` does, without a pause, for a part of an answer that Pydantic reads."""
        problems = self._validator.find_problems_at_once(data)
        if problems:
            raise _invalid_answer(problems)
        return self._convert(data)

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
    from .validation.schemas import refuse_example  # This is slow to import.

    schema = json.loads(text)
    refuse_example(schema)
    return AnswerFormat(schema, lambda data: data)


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
        structure = make_structurer(
            kind,
            describer.opaque_types,
            describer.pydantic_types,
            lambda inner, data: answer_format(inner).structure_part(data),
        )
    except (NameError, TypeError) as error:
        raise TypeError(f"cannot structure the output_type {kind!r}: {error}") from None

    def convert(data: Any) -> Any:
        try:
            return structure(data)
        except (Exception, SystemExit) as error:  # The type's own validators may raise anything.
            problems = list_failures(error)
        raise _invalid_answer(problems)

    if not describer.pydantic_types:
        return AnswerFormat(json.loads(text), convert)
    before_pydantic = _schema_text(Describer(is_for_check=True).describe(kind))
    return AnswerFormat(json.loads(text), convert, json.loads(before_pydantic))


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
