"""Writing the JSON Schema of a Python type."""

import collections.abc
import dataclasses
import datetime
import inspect
import types
import typing
from contextlib import contextmanager
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any, Final, get_args, get_origin
from uuid import UUID

import attrs
import typing_extensions

from .json_limits import SCHEMA_LIMITS, OverLimitError
from .pydantic_support.recognition import belongs_to_pydantic, refuse_version_1
from .records import bindings, hints_of, is_record, substitute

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
# These types have such a form unless the user has registered a cattrs hook for them.
_DEFAULT_FORMS: Final[dict[object, Schema]] = {
    UUID: {"type": "string", "format": "uuid"},
    Decimal: {"type": ["string", "number"], "pattern": r"^[+-]?\d+(\.\d+)?$"},
}
_WRAPPERS: Final = (
    typing.Annotated,
    typing.Final,
    typing.Required,
    typing.NotRequired,
    typing_extensions.ReadOnly,
)


class Describer:
    """A writer of the JSON Schema for one Python type.

    Only a type that contains itself gets a `$ref`, because some providers do not pass a
    reference on to the model.

    Args:
        is_for_check: Leave `format` and `pattern` out of Pydantic's parts. Pydantic checks those
            itself, by rules that differ from JSON Schema's: a time needs no zone, for example.

    Attributes:
        pydantic_types: The types met that Pydantic has described.
        opaque_types: The types met whose form only their cattrs hook knows. The schema allows any
            value for such a type.
    """

    def __init__(self, *, is_for_check: bool = False) -> None:
        self.pydantic_types: list[Any] = []
        self.opaque_types: list[Any] = []
        self._left_to_pydantic = ("format", "pattern") if is_for_check else ()
        self._depth = 0
        self._count = 0
        self._enclosing: list[object] = []  # The named types whose schemas are being written.
        self._names: dict[object, str] = {}  # The name in `$defs` of each recursive type.
        self._definitions: dict[str, Schema] = {}

    def describe(self, kind: object) -> Schema:
        """Return the type's whole schema, or raise `OverLimitError`."""
        schema = self._describe(kind, {})
        return {**schema, "$defs": self._definitions} if self._definitions else schema

    def _describe(self, kind: Any, bound: dict[object, Any]) -> Schema:
        """Describe a type within the limits. `bound` has the values of its type variables."""
        with self._within_limits():
            return self._describe_by_kind(kind, bound)

    @contextmanager
    def _within_limits(self) -> collections.abc.Iterator[None]:
        """Count one more subschema, which the block writes."""
        self._count += 1  # A class is written out at each use, which can double with each level.
        if self._count > SCHEMA_LIMITS.values:
            raise OverLimitError.too_many(SCHEMA_LIMITS)
        if self._depth > SCHEMA_LIMITS.depth:
            raise OverLimitError.too_deep(SCHEMA_LIMITS)
        self._depth += 1
        yield
        self._depth -= 1

    def _describe_by_kind(self, kind: Any, bound: dict[object, Any]) -> Schema:
        kind = substitute(kind, bound)
        origin = get_origin(kind) or kind
        args = get_args(kind)
        notes = [note for note in args[1:] if isinstance(note, str) and origin in _WRAPPERS]
        if belongs_to_pydantic(kind):
            schema = self._describe_by_pydantic(kind)
            own = [schema["description"]] if notes and "description" in schema else []
            return _with_description(schema, " ".join([*own, *notes]))
        if origin in _WRAPPERS:
            return _with_description(self._describe(args[0], {}), " ".join(notes))
        if origin in _SCALARS:
            return dict(_SCALARS[origin])
        if origin in (typing.Literal, typing_extensions.Literal):
            return _enum_schema(args)
        if origin in (typing.Union, types.UnionType):
            return {"anyOf": [self._describe(each, {}) for each in args]}
        if isinstance(kind, typing.NewType):
            return self._describe(kind.__supertype__, {})
        if is_record(origin) or type(origin).__name__ == "TypeAliasType":
            return self._describe_named(kind, origin, args)
        of_class = self._describe_class(origin, args) if inspect.isclass(origin) else None
        if of_class is not None:
            return of_class
        self.opaque_types.append(kind)
        return {}

    def _describe_by_pydantic(self, kind: Any) -> Schema:
        """Take over Pydantic's schema, in which only a type that contains itself keeps a `$ref`."""
        from .pydantic_support.schemas import (
            OTHER_CLASS,
            for_providers,
            map_subschemas,
            schema_of,
        )

        refuse_version_1(kind)
        self.pydantic_types.append(kind)
        root, other_classes = schema_of(kind)
        targets = {f"#/$defs/{name}": each for name, each in root.pop("$defs", {}).items()}

        def take_over(part: Schema) -> Schema:
            with self._within_limits():
                copy = map_subschemas(part, take_over)
                if OTHER_CLASS in copy:
                    copy = {**self._describe(other_classes[copy.pop(OTHER_CLASS)], {}), **copy}
                elif copy.get("$ref") in targets:
                    copy = {**follow(copy.pop("$ref")), **copy}
            kept = for_providers(copy).items()
            return {name: value for name, value in kept if name not in self._left_to_pydantic}

        def follow(reference: str) -> Schema:
            key = (kind, reference)
            if key in self._enclosing or key in self._names:
                return self._reference_to(key, reference.rpartition("/")[2])
            is_outermost = not self._enclosing
            self._enclosing.append(key)
            schema = take_over(targets[reference])
            self._enclosing.pop()
            if key not in self._names:
                return schema
            self._definitions[self._names[key]] = schema
            return schema if is_outermost else follow(reference)

        return take_over(root)

    def _reference_to(self, key: object, name: str) -> Schema:
        """Return a reference to a type that contains itself, and reserve a name in `$defs`."""
        name = self._names.setdefault(key, f"{name}{len(self._names) or ''}")
        return {"$ref": f"#/$defs/{name}"}

    def _describe_class(self, origin: type, args: tuple[Any, ...]) -> Schema | None:
        """Describe an enum, a kind of text or a collection. Return None for any other class."""
        from .converters import has_users_hook  # cattrs is slow to import.

        if issubclass(origin, Enum):
            return _enum_schema(tuple(origin))
        if issubclass(origin, str | PurePath):
            return {"type": "string"}
        if issubclass(origin, collections.abc.Mapping):
            if origin is collections.Counter:
                values: Any = int
            else:
                values = args[1] if args else Any
            return {"type": "object", "additionalProperties": self._describe(values, {})}
        if issubclass(origin, tuple) and hasattr(origin, "_fields"):
            hints = typing.get_type_hints(origin, include_extras=True)
            return self._describe_tuple([hints.get(name, Any) for name in origin._fields])
        if origin is tuple and args and args[-1] is not ...:
            return self._describe_tuple(args)
        if issubclass(origin, collections.abc.Sequence | collections.abc.Set):
            return {"type": "array", "items": self._describe(args[0] if args else Any, {})}
        if not has_users_hook(origin):
            refuse_version_1(origin)
            if origin in _DEFAULT_FORMS:
                return dict(_DEFAULT_FORMS[origin])
        return None

    def _describe_tuple(self, kinds: collections.abc.Sequence[Any]) -> Schema:
        """Describe a tuple of fixed length. Providers refuse an array that has no `items`."""
        each = [self._describe(kind, {}) for kind in kinds]
        size = {"minItems": len(each), "maxItems": len(each)}
        return {"type": "array", "prefixItems": each, "items": {"anyOf": each}, **size}

    def _describe_named(self, kind: object, origin: Any, args: tuple[Any, ...]) -> Schema:
        """Describe a record or a type alias, either of which may contain itself."""
        if kind in self._enclosing:
            return self._reference_to(kind, origin.__name__)
        bound = bindings(origin, args)
        self._enclosing.append(kind)
        if is_record(origin):
            schema = self._describe_record(origin, bound)
        else:
            schema = self._describe(origin.__value__, bound)
        self._enclosing.pop()
        if kind in self._names:
            self._definitions[self._names[kind]] = schema
        return dict(schema)

    def _describe_record(self, origin: Any, bound: dict[object, Any]) -> Schema:
        fields = _fields(origin, hints_of(origin))
        schema = {
            "type": "object",
            "properties": {name: self._describe(kind, bound) for name, (kind, _) in fields.items()},
            "required": [name for name, (_, is_required) in fields.items() if is_required],
            "additionalProperties": False,  # A misspelt optional field would be lost.
        }
        text = origin.__dict__.get("__doc__") or ""
        # A dataclass with no docstring is given its signature.
        return _with_description(schema, "" if text.startswith(f"{origin.__name__}(") else text)


def _fields(record: Any, hints: dict[str, Any]) -> dict[str, tuple[Any, bool]]:
    """Return each field's type, and whether the field is required."""
    if attrs.has(record):
        return {
            field.name: (hints.get(field.name, field.type or Any), field.default is attrs.NOTHING)
            for field in attrs.fields(record)
            if field.init
        }
    if dataclasses.is_dataclass(record):
        # `default` and `default_factory` are the same object only if both are `MISSING`.
        return {
            field.name: (hints[field.name], field.default is field.default_factory)
            for field in dataclasses.fields(record)
            if field.init
        }
    # `__required_keys__` cannot see into annotations that are strings.
    marks = {typing.Required: True, typing.NotRequired: False}
    return {
        name: (kind, marks.get(get_origin(kind), name in record.__required_keys__))
        for name, kind in hints.items()
    }


def _enum_schema(members: tuple[Any, ...]) -> Schema:
    values = [member.value if isinstance(member, Enum) else member for member in members]
    is_text = all(isinstance(value, str) for value in values)
    return {"type": "string", "enum": values} if is_text else {"enum": values}


def _with_description(schema: Schema, text: str) -> Schema:
    return {**schema, "description": inspect.cleandoc(text)} if text else schema
