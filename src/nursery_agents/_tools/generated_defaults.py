"""Adding to an answer's JSON the ids, times and other values that a field's factory has made.

A resume validates the stored JSON again, and a factory would then make other values.
"""

import dataclasses
import datetime
from collections import defaultdict
from collections.abc import Container
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any, NamedTuple, TypeAlias
from uuid import UUID

import attrs

from .pydantic_support.recognition import fields_of, is_field

# This is a class, and the name of one of its fields.
Origin: TypeAlias = tuple[type, str]


class _Field(NamedTuple):
    """What Pydantic, attrs and dataclasses all tell about a field. `key` is its name in JSON."""

    name: str
    key: str
    default: object
    has_factory: bool
    is_hidden: bool


class _NoFormError(Exception):
    """A value has no plain form in JSON. It may be a secret, as a `SecretStr` is."""


class GeneratedDefaults:
    """The values that factories have made, while `value` was made from the JSON data `data`.

    A validator may have moved or changed any part, so the caller has to check `data`.

    Attributes:
        data: A copy of the data with the values added, of all fields or of the `chosen` fields.
        added: The JSON data that has been added for each field.
    """

    def __init__(self, data: Any, value: Any, chosen: Container[Origin] | None = None) -> None:
        self._chosen = chosen
        self.added: dict[Origin, list[Any]] = defaultdict(list)
        self.data = self._filled(data, value)

    def _filled(self, data: Any, value: Any) -> Any:
        if not isinstance(data, list | dict):
            return data
        value = _without_root(value)
        if isinstance(data, list):
            is_alike = isinstance(value, list | tuple) and len(data) == len(value)
            return [*map(self._filled, data, value)] if is_alike else data
        if isinstance(value, dict):
            members = dict(zip(data, value.values(), strict=False))
            return {key: self._filled(data[key], members.get(key)) for key in data}
        copy = dict(data)
        for field in _fields(type(value)):
            origin = (type(value), field.name)
            member = _member(value, field.name)
            is_chosen = self._chosen is None or origin in self._chosen
            if field.key in data:
                copy[field.key] = self._filled(data[field.key], member)
            elif field.has_factory and is_chosen and not field.is_hidden:
                with suppress(_NoFormError):
                    form = _form(member)
                    if form not in ([], {}):
                        copy[field.key] = form
                        self.added[origin].append(form)
        return copy


def _form(value: Any) -> Any:
    """Return the JSON data from which a value is likely to be made again."""
    value = _without_root(value)
    if isinstance(value, Enum):
        return _form(value.value)
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, UUID | Decimal | PurePath):
        return str(value)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, list | tuple):
        return [*map(_form, value)]
    if isinstance(value, dict):
        return {str(_form(key)): _form(member) for key, member in value.items()}
    fields = _fields(type(value))
    if not fields:
        raise _NoFormError
    form = {}
    for field in fields:
        member = _member(value, field.name)
        if not field.is_hidden and member != field.default:
            with suppress(_NoFormError):
                form[field.key] = _form(member)
    return form


def _without_root(value: Any) -> Any:
    return value.root if getattr(type(value), "__pydantic_root_model__", False) else value


def _member(record: object, name: str) -> Any:
    """Return a field's value, without the warning that Pydantic gives for a deprecated field."""
    members = getattr(record, "__dict__", {})
    return members[name] if name in members else getattr(record, name, None)


def _fields(kind: type) -> list[_Field]:
    """Return the fields that JSON can fill, or none if the class is no record."""
    of_pydantic = fields_of(kind)
    if of_pydantic:
        return [_pydantic_field(*each) for each in of_pydantic.items()]
    if attrs.has(kind):
        return [_plain_field(each, _has_factory(each)) for each in attrs.fields(kind) if each.init]
    if dataclasses.is_dataclass(kind):
        return [_dataclass_field(each) for each in dataclasses.fields(kind) if each.init]
    return []


def _has_factory(field: Any) -> bool:
    return isinstance(field.default, attrs.Factory)  # type: ignore[arg-type]


def _dataclass_field(field: "dataclasses.Field[Any]") -> _Field:
    if is_field(field.default):
        return _pydantic_field(field.name, field.default)
    return _plain_field(field, field.default_factory is not dataclasses.MISSING)


def _plain_field(field: Any, has_factory: bool) -> _Field:
    return _Field(field.name, field.name, field.default, has_factory, field.repr is not True)


def _pydantic_field(name: str, field: Any) -> _Field:
    alias = field.validation_alias
    key = next((each for each in getattr(alias, "choices", [alias]) if isinstance(each, str)), name)
    is_hidden = bool(field.exclude or not field.repr)
    return _Field(name, key, field.default, field.default_factory is not None, is_hidden)
