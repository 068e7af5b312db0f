"""The JSON Schema keywords that check a value without a subschema, such as `type` and `minimum`."""

import math
import operator
from collections.abc import Callable
from fractions import Fraction
from functools import lru_cache
from typing import Any, Final, TypeAlias

from ..schema import Schema
from .context import Context
from .formats import has_format
from .problems import Outcome

# The arguments are the context, the keyword's value, the data, the schema that has the keyword,
# and the outcome to add to.
Assertion: TypeAlias = Callable[[Context, Any, Any, Schema, Outcome], None]

WRONG_TYPE: Final = "{} is not of type {}"
MISSING_PROPERTY: Final = "{} is a required property"
WRONG_CONSTANT: Final = "{} was expected"
_LARGEST_INTEGER: Final = 2**53 - 1  # Pi reads JSON in JavaScript, which rounds larger integers.
_TYPE_NAMES: Final = {
    type(None): "null",
    bool: "boolean",
    int: "number",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}


@lru_cache(maxsize=64)
def json_type(kind: type) -> str:
    """Return JSON's name for a Python class, or "" if JSON has no such type."""
    return next((name for base, name in _TYPE_NAMES.items() if issubclass(kind, base)), "")


def _type(context: Context, wanted: Any, data: Any, _: Schema, outcome: Outcome) -> None:
    names = [wanted] if isinstance(wanted, str) else wanted
    name = json_type(data.__class__)
    if name not in names and not (name == "number" and "integer" in names and data % 1 == 0):
        outcome.fail(WRONG_TYPE, data, wanted)
    elif name == "number" and "number" not in names and abs(data) > _LARGEST_INTEGER:
        outcome.fail("{} is too large an integer to have arrived with all its digits", data)


def _enum(context: Context, choices: Any, data: Any, _: Schema, outcome: Outcome) -> None:
    if not context.is_among(data, choices):
        outcome.fail("{} is not one of {}", data, choices)


def _const(context: Context, wanted: Any, data: Any, _: Schema, outcome: Outcome) -> None:
    if context.key(data) != context.key(wanted):
        outcome.fail(WRONG_CONSTANT, wanted)


def _bound(holds: Callable[[Any, Any], bool], words: str) -> Assertion:
    def check(context: Context, bound: Any, data: Any, _: Schema, outcome: Outcome) -> None:
        if not isinstance(bound, bool) and not holds(data, bound):
            outcome.fail(f"{{}} must be {words} {{}}", data, bound)

    return check


_more_than: Final = _bound(operator.gt, "more than")
_less_than: Final = _bound(operator.lt, "less than")


def _inclusive_bound(inclusive: Assertion, flag: str, exclusive: Assertion) -> Assertion:
    """Make the check for `minimum` or `maximum`, which a flag makes exclusive in draft 4."""

    def check(context: Context, bound: Any, data: Any, schema: Schema, outcome: Outcome) -> None:
        chosen = exclusive if schema.get(flag) is True else inclusive
        chosen(context, bound, data, schema, outcome)

    return check


def _multiple_of(context: Context, step: Any, data: Any, _: Schema, outcome: Outcome) -> None:
    # The numbers are compared as decimals, since 0.07 is no multiple of 0.01 in binary.
    is_finite = isinstance(data, int) or math.isfinite(data)
    if not is_finite or Fraction(repr(data)) % Fraction(repr(step)):
        outcome.fail("{} is not a multiple of {}", data, step)


def _length(holds: Callable[[int, Any], bool], words: str, unit: str) -> Assertion:
    def check(context: Context, bound: Any, data: Any, _: Schema, outcome: Outcome) -> None:
        if not holds(len(data), bound):
            outcome.fail(
                f"{{}} must have {words} {{}} {unit}, and has {{}}", data, bound, len(data)
            )

    return check


def _pattern(context: Context, pattern: Any, data: Any, _: Schema, outcome: Outcome) -> None:
    if not context.matcher.search(pattern, data):
        outcome.fail("{} does not match {}", data, pattern)


def _format(context: Context, name: Any, data: Any, _: Schema, outcome: Outcome) -> None:
    if context.schema.checks_formats and not has_format(str(name), data, context.matcher):
        outcome.fail("{} does not have the format {}", data, name)


def _unique(context: Context, is_asked: Any, data: Any, _: Schema, outcome: Outcome) -> None:
    if not is_asked:
        return
    first_indexes: dict[object, int] = {}
    for index, item in enumerate(data):
        first = first_indexes.setdefault(context.key(item), index)
        if first != index:
            outcome.fail("the items must be unique, but {} and {} are both {}", first, index, item)
            return


def _required(context: Context, names: Any, data: Any, _: Schema, outcome: Outcome) -> None:
    for name in names:
        if name not in data:
            outcome.fail(MISSING_PROPERTY, name)


def _dependents(context: Context, needs: Any, data: Any, _: Schema, outcome: Outcome) -> None:
    for name, others in needs.items():
        if name in data and isinstance(others, list):
            for other in others:
                if other not in data:
                    outcome.fail("{} is a dependency of {}", other, name)


# This table has the keywords for each type of data. The keywords under None apply to every type.
ASSERTIONS: Final[dict[str | None, dict[str, Assertion]]] = {
    None: {"type": _type, "enum": _enum, "const": _const},
    "number": {
        "minimum": _inclusive_bound(
            _bound(operator.ge, "at least"), "exclusiveMinimum", _more_than
        ),
        "maximum": _inclusive_bound(_bound(operator.le, "at most"), "exclusiveMaximum", _less_than),
        "exclusiveMinimum": _more_than,
        "exclusiveMaximum": _less_than,
        "multipleOf": _multiple_of,
    },
    "string": {
        "minLength": _length(operator.ge, "at least", "characters"),
        "maxLength": _length(operator.le, "at most", "characters"),
        "pattern": _pattern,
        "format": _format,
    },
    "array": {
        "minItems": _length(operator.ge, "at least", "items"),
        "maxItems": _length(operator.le, "at most", "items"),
        "uniqueItems": _unique,
    },
    "object": {
        "minProperties": _length(operator.ge, "at least", "properties"),
        "maxProperties": _length(operator.le, "at most", "properties"),
        "required": _required,
        "dependentRequired": _dependents,
        "dependencies": _dependents,
    },
}
