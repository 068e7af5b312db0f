"""Turning values into a store's JSON."""

import json
from functools import cache
from typing import Any, Final

import attrs


def fields_of(value: object) -> dict[str, Any]:
    """Return an attrs object's fields, as the `default` of `json`.

    This goes one level at a time: cattrs would recurse in Python through arguments of any depth.
    """
    kind: type = type(value)
    return {name: getattr(value, name) for name in _field_names(kind)}


@cache
def _field_names(kind: type) -> tuple[str, ...]:
    return tuple(attrs.fields_dict(kind))


encode: Final = json.JSONEncoder(default=fields_of, separators=(",", ":")).encode
