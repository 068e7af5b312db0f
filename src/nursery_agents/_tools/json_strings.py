"""Reading an array or an object that a model has sent as a string of JSON.

A string is read only where the schema certainly allows no string, so valid data never changes.
"""

import json
import math
import re
from collections.abc import Iterable
from typing import Any, Final, TypeAlias

from .json_limits import ANSWER_LIMITS, OverLimitError, count_values
from .schema import Schema
from .validation.assertions import json_type
from .validation.schemas import REFERENCE_KEYWORDS, LinkedSchema

# A valid value fits at least one of the subschemas with these `id`s. None allows any value.
_Choices: TypeAlias = frozenset[int] | None

_OPENING: Final = re.compile(r"[ \t\r\n]*+[\[{]")
# Past these limits on the work, a schema is taken to allow anything, and strings stay as they are.
_MAX_STEPS: Final = 20_000
_MAX_NESTING: Final = 30


def read_json_strings(data: Any, schema: LinkedSchema) -> Any:
    """Return the data with its misplaced strings of JSON read, or raise `OverLimitError`."""
    size = count_values(data, ANSWER_LIMITS)
    if not _has_opening(data):
        return data
    return _Reader(schema, size).read(data, frozenset({id(schema.root)}), 0)


def _has_opening(data: Any) -> bool:
    """Whether any string in the data begins like an array or an object."""
    pending = [data]
    while pending:
        value = pending.pop()
        if isinstance(value, dict | list):
            pending += value.values() if isinstance(value, dict) else value
        elif isinstance(value, str) and _OPENING.match(value):
            return True
    return False


class _Reader:
    """Walks one answer beside its schema, and keeps the answer within the limits as it grows."""

    def __init__(self, schema: LinkedSchema, size: int) -> None:
        self._possible = _Possibilities(schema)
        self._size = size
        self._decoder = json.JSONDecoder(parse_float=_finite_number, parse_constant=_finite_number)

    def read(self, value: Any, choices: _Choices, depth: int) -> Any:
        if not choices:
            return value
        if isinstance(value, str):
            value = self._read_string(value, choices, depth)
        if isinstance(value, list):
            return [self._read_member(*each, choices, depth) for each in enumerate(value)]
        if isinstance(value, dict):
            return {key: self._read_member(key, value[key], choices, depth) for key in value}
        return value

    def _read_member(self, key: str | int, value: Any, of_holder: _Choices, depth: int) -> Any:
        if isinstance(value, dict | list) or (isinstance(value, str) and _OPENING.match(value)):
            return self.read(value, self._possible.of_member(of_holder, key), depth + 1)
        return value

    def _read_string(self, text: str, choices: _Choices, depth: int) -> Any:
        opening = _OPENING.match(text)
        if opening is None or self._possible.allows(choices, "string"):
            return text
        if not self._possible.allows(choices, "array" if opening[0][-1] == "[" else "object"):
            return text
        try:
            value = self._decoder.decode(text)
        except ValueError:
            return text
        except RecursionError:
            raise OverLimitError.too_deep(ANSWER_LIMITS) from None
        self._size += count_values(value, ANSWER_LIMITS, depth=depth, others=self._size - 1)
        self._size -= 1  # The string itself is gone.
        return value


def _finite_number(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise ValueError(f"{text} is no number in JSON")
    return number


class _Possibilities:
    """Says what a schema may allow at a place. Where that is hard to tell, anything is allowed."""

    def __init__(self, schema: LinkedSchema) -> None:
        self._schema = schema
        self._steps = 0
        self._found: dict[tuple[_Choices, str, str | int | None], _Choices] = {}
        parts = schema.parts.values()
        lists = (part.get(name) for part in parts for name in ("prefixItems", "items"))
        self._longest_prefix = max((len(e) for e in lists if isinstance(e, list)), default=0)
        self._names = {name for part in parts for name in part.get("properties", ())}

    def allows(self, choices: _Choices, type_name: str) -> bool:
        return self._find(choices, type_name, None) != frozenset()

    def of_member(self, choices: _Choices, key: str | int) -> _Choices:
        """Return the choices for one item or property. Keys that no schema names share a search."""
        if isinstance(key, int):
            return self._find(choices, "array", min(key, self._longest_prefix))
        return self._find(choices, "object", key if key in self._names else -1)

    def _find(self, choices: _Choices, type_name: str, key: str | int | None) -> _Choices:
        if choices is None:
            return None
        if (choices, type_name, key) not in self._found:
            parts = map(self._schema.parts.__getitem__, choices)
            self._found[choices, type_name, key] = self._in_any(parts, type_name, key, 0)
        return self._found[choices, type_name, key]

    def _in_any(self, parts: Iterable[Any], type_name: str, key: Any, nesting: int) -> _Choices:
        union: set[int] = set()
        for part in parts:
            choices = self._in_part(part, type_name, key, nesting)
            if choices is None:
                return None
            union |= choices
        return frozenset(union)

    def _in_part(self, part: Schema | bool, type_name: str, key: Any, nesting: int) -> _Choices:
        """Return a member's choices, which are empty if `part` refuses the type of the holder."""
        if isinstance(part, bool):
            return None if part else frozenset()
        self._steps += 1
        if self._steps > _MAX_STEPS or nesting > _MAX_NESTING:
            return None
        active = {name: part[name] for name in self._schema.keywords_in_force(part)}
        if _refuses(active, type_name):
            return frozenset()
        unions = [
            [self._schema.target(part, each)] for each in REFERENCE_KEYWORDS if each in active
        ]
        unions += [[each] for each in active.get("allOf", ())]
        unions += [active[each] for each in ("anyOf", "oneOf") if each in active]
        found = [_own_choices(active, type_name, key)]
        found += [self._in_any(each, type_name, key, nesting + 1) for each in unions]
        # A valid value meets each of these demands, so any one of the demands will do.
        demands = [each for each in found if each is not None]
        if not all(demands):
            return frozenset()
        return next(iter(demands), None)


def _refuses(part: Schema, type_name: str) -> bool:
    """Whether a subschema's `type`, `const` or `enum` rules out every value of a type."""
    types = part.get("type", type_name)
    if type_name not in ([types] if isinstance(types, str) else types):
        return True
    values = [part["const"]] if "const" in part else part.get("enum")
    return values is not None and all(json_type(each.__class__) != type_name for each in values)


def _own_choices(part: Schema, type_name: str, key: Any) -> _Choices:
    """Return the subschema that `part` itself has for a member."""
    if key is None:
        return None
    if type_name == "array":
        prefix, rest = part.get("prefixItems", []), part.get("items", True)
        if isinstance(rest, list):
            prefix, rest = rest, part.get("additionalItems", True)
        member = prefix[key] if key < len(prefix) else rest
    else:
        rest = "patternProperties" in part or part.get("additionalProperties", True)
        member = part.get("properties", {}).get(key, rest)
    if isinstance(member, bool):
        return None if member else frozenset()
    return frozenset({id(member)}) if member else None
