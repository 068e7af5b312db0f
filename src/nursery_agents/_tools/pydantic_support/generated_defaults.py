"""Adding to an answer's JSON the ids and times that a model's `default_factory` has made.

A resume validates the stored JSON again, and a factory would then make other values.
"""

import dataclasses
import datetime
from typing import Any, Final
from uuid import UUID

import attrs
import pydantic
import pydantic_core
from pydantic.fields import FieldInfo

from .recognition import fields_of

_GENERATED_TYPES: Final = (str, int, float, UUID, datetime.date, datetime.time)


def with_generated_defaults(data: Any, value: Any) -> Any:
    """Return a copy of `data`, from which `value` was made, with the generated values added.

    A validator may have moved or changed any part, so the caller has to check the copy.
    """
    if isinstance(value, pydantic.RootModel):
        return with_generated_defaults(data, value.root)
    if isinstance(data, list) and isinstance(value, list | tuple) and len(data) == len(value):
        return [*map(with_generated_defaults, data, value)]
    if not isinstance(data, dict):
        return data
    if isinstance(value, dict):
        members = dict(zip(data, value.values(), strict=False))
    elif fields_of(type(value)):
        return _of_model(data, value)
    elif dataclasses.is_dataclass(value) or attrs.has(type(value)):
        members = {name: getattr(value, name, None) for name in data}
    else:
        return data
    return {key: with_generated_defaults(data[key], members.get(key)) for key in data}


def _of_model(data: dict[str, Any], model: object) -> dict[str, Any]:
    copy = dict(data)
    for name, field in fields_of(type(model)).items():
        key = _key_of(name, field)
        value = vars(model).get(name) if hasattr(model, "__dict__") else getattr(model, name, None)
        if key in data:
            copy[key] = with_generated_defaults(data[key], value)
        elif field.default_factory is None or field.exclude or not field.repr:
            continue
        elif isinstance(value, _GENERATED_TYPES):
            copy[key] = pydantic_core.to_jsonable_python(value)
        else:
            inner = with_generated_defaults({}, value)
            if inner:
                copy[key] = inner
    return copy


def _key_of(name: str, field: FieldInfo) -> str:
    """Return the name that the schema has for a field."""
    alias = field.validation_alias
    choices = alias.choices if isinstance(alias, pydantic.AliasChoices) else [alias]
    return next((each for each in choices if isinstance(each, str)), name)
