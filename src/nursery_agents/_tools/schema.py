"""Python types as JSON Schema."""

import collections.abc
import dataclasses
import datetime
import inspect
import types
import typing
from enum import Enum
from pathlib import PurePath
from typing import Any, Final, get_args, get_origin

import attrs
import typing_extensions

from .json_limits import SCHEMA_LIMITS, OverLimitError

Schema = dict[str, Any]

_SCALARS: Final[dict[object, Schema]] = {
    Any: {},
    type(None): {"type": "null"},
    None: {"type": "null"},
    bool: {"type": "boolean"},
    int: {"type": "integer"},
    float: {"type": "number"},
    str: {"type": "string"},
    bytes: {"type": "string", "description": "Base85"},
    datetime.datetime: {"type": "string", "description": "An ISO 8601 date and time"},
    datetime.date: {"type": "string", "description": "An ISO 8601 date"},
}
_WRAPPERS: Final = (
    typing.Annotated,
    typing.Final,
    typing.Required,
    typing.NotRequired,
    typing_extensions.ReadOnly,
)


class Describer:
    """Describes one type. Only a type that contains itself gets a `$ref`, which some providers
    do not pass on to the model.

    Attributes:
        opaque: The types whose form only their cattrs hook knows. They take any value.
    """

    def __init__(self) -> None:
        self.opaque: list[Any] = []
        self._depth = 0
        self._count = 0
        self._open: list[object] = []
        self._names: dict[object, str] = {}
        self._definitions: dict[str, Schema] = {}

    def describe(self, kind: object) -> Schema:
        """Raises `OverLimitError`."""
        schema = self._of(kind, {})
        return {**schema, "$defs": self._definitions} if self._definitions else schema

    def _of(self, kind: Any, bound: dict[object, Any]) -> Schema:
        """`bound` has the values of the type variables in `kind`."""
        self._count += 1  # A class is written out at each use, which can double with each level.
        if self._count > SCHEMA_LIMITS.values:
            raise OverLimitError.too_many(SCHEMA_LIMITS)
        if self._depth > SCHEMA_LIMITS.depth:
            raise OverLimitError.too_deep(SCHEMA_LIMITS)
        self._depth += 1
        schema = self._of_any(kind, bound)
        self._depth -= 1
        return schema

    def _of_any(self, kind: Any, bound: dict[object, Any]) -> Schema:
        kind = _substitute(kind, bound)
        origin, args = get_origin(kind) or kind, get_args(kind)
        if origin in _WRAPPERS:
            notes = [note for note in args[1:] if isinstance(note, str)]
            return _described(self._of(args[0], {}), " ".join(notes))
        if origin in _SCALARS:
            return dict(_SCALARS[origin])
        if origin in (typing.Literal, typing_extensions.Literal):
            return _choice(args)
        if origin in (typing.Union, types.UnionType):
            return {"anyOf": [self._of(each, {}) for each in args]}
        if isinstance(kind, typing.NewType):
            return self._of(kind.__supertype__, {})
        if _is_record(origin) or type(origin).__name__ == "TypeAliasType":
            return self._named(kind, origin, args)
        if inspect.isclass(origin) and (schema := self._of_class(origin, args)) is not None:
            return schema
        self.opaque.append(kind)
        return {}

    def _of_class(self, origin: type, args: tuple[Any, ...]) -> Schema | None:
        if issubclass(origin, Enum):
            return _choice(tuple(origin))
        if issubclass(origin, str | PurePath):
            return {"type": "string"}
        if issubclass(origin, collections.abc.Mapping):
            values = int if origin is collections.Counter else args[1] if args else Any
            return {"type": "object", "additionalProperties": self._of(values, {})}
        if issubclass(origin, tuple) and hasattr(origin, "_fields"):
            hints = typing.get_type_hints(origin, include_extras=True)
            return self._row([hints.get(name, Any) for name in origin._fields])
        if origin is tuple and args and args[-1] is not ...:
            return self._row(args)
        if issubclass(origin, collections.abc.Sequence | collections.abc.Set):
            return {"type": "array", "items": self._of(args[0] if args else Any, {})}
        return None

    def _row(self, kinds: collections.abc.Sequence[Any]) -> Schema:
        # Providers refuse an array that has no `items`.
        each = [self._of(kind, {}) for kind in kinds]
        size = {"minItems": len(each), "maxItems": len(each)}
        return {"type": "array", "prefixItems": each, "items": {"anyOf": each}, **size}

    def _named(self, kind: object, origin: Any, args: tuple[Any, ...]) -> Schema:
        if kind in self._open:
            name = self._names.setdefault(kind, f"{origin.__name__}{len(self._names) or ''}")
            return {"$ref": f"#/$defs/{name}"}
        bound = _bindings(origin, args)
        self._open.append(kind)
        schema = (
            self._record(origin, bound) if _is_record(origin) else self._of(origin.__value__, bound)
        )
        self._open.pop()
        if kind in self._names:
            self._definitions[self._names[kind]] = schema
        return dict(schema)

    def _record(self, origin: Any, bound: dict[object, Any]) -> Schema:
        hints = typing.get_type_hints(
            origin, localns={origin.__name__: origin}, include_extras=True
        )
        fields = _fields(origin, hints)
        schema = {
            "type": "object",
            "properties": {name: self._of(kind, bound) for name, (kind, _) in fields.items()},
            "required": [name for name, (_, is_required) in fields.items() if is_required],
            "additionalProperties": False,  # A misspelt optional field would be lost.
        }
        text = origin.__dict__.get("__doc__") or ""
        # A dataclass with no docstring is given its signature.
        return _described(schema, "" if text.startswith(f"{origin.__name__}(") else text)


def _is_record(kind: Any) -> bool:
    return inspect.isclass(kind) and (
        attrs.has(kind) or dataclasses.is_dataclass(kind) or typing_extensions.is_typeddict(kind)
    )


def _fields(record: Any, hints: dict[str, Any]) -> dict[str, tuple[Any, bool]]:
    """The type of each field, and whether it is required."""
    if attrs.has(record):
        return {
            field.name: (hints.get(field.name, field.type or Any), field.default is attrs.NOTHING)
            for field in attrs.fields(record)
            if field.init
        }
    if dataclasses.is_dataclass(record):
        return {
            field.name: (hints[field.name], field.default is field.default_factory)  # Both missing.
            for field in dataclasses.fields(record)
            if field.init
        }
    # `__required_keys__` cannot see into annotations that are strings.
    marks = {typing.Required: True, typing.NotRequired: False}
    return {
        name: (kind, marks.get(get_origin(kind), name in record.__required_keys__))
        for name, kind in hints.items()
    }


def _bindings(origin: Any, args: tuple[Any, ...]) -> dict[object, Any]:
    bound = dict(zip(getattr(origin, "__parameters__", ()), args, strict=False))
    for base in getattr(origin, "__orig_bases__", ()):
        if _is_record(parent := get_origin(base)):
            inherited = _bindings(parent, get_args(_substitute(base, bound)))
            bound = {**inherited, **bound}
    return bound


def _substitute(kind: Any, bound: dict[object, Any]) -> Any:
    if isinstance(kind, typing.TypeVar):
        return bound.get(kind, Any)
    if get_origin(kind) and (variables := getattr(kind, "__parameters__", ())):
        return kind[tuple(bound.get(variable, Any) for variable in variables)]
    return kind


def _choice(members: tuple[Any, ...]) -> Schema:
    values = [member.value if isinstance(member, Enum) else member for member in members]
    is_text = all(isinstance(value, str) for value in values)
    return {"type": "string", "enum": values} if is_text else {"enum": values}


def _described(schema: Schema, text: str) -> Schema:
    return {**schema, "description": inspect.cleandoc(text)} if text else schema
