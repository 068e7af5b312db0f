"""Reading the types of a record's fields, and the values of its type variables."""

import dataclasses
import inspect
import typing
from typing import Any, get_args, get_origin

import attrs
import typing_extensions


def is_record(kind: Any) -> bool:
    """Whether `kind` is an attrs class, a dataclass or a `TypedDict`."""
    return inspect.isclass(kind) and (
        attrs.has(kind) or dataclasses.is_dataclass(kind) or typing_extensions.is_typeddict(kind)
    )


def hints_of(record: Any) -> dict[str, Any]:
    """Return a record's annotations, which may name the record itself. Raises `NameError`."""
    return typing.get_type_hints(record, localns={record.__name__: record}, include_extras=True)


def bindings(origin: Any, args: tuple[Any, ...]) -> dict[object, Any]:
    """Return the value of each type variable of a generic class and of its base classes."""
    bound = dict(zip(getattr(origin, "__parameters__", ()), args, strict=False))
    for base in getattr(origin, "__orig_bases__", ()):
        parent = get_origin(base)
        if is_record(parent):
            inherited = bindings(parent, get_args(substitute(base, bound)))
            bound = {**inherited, **bound}
    return bound


def substitute(kind: Any, bound: dict[object, Any]) -> Any:
    """Replace each type variable in `kind` with its value, or with `Any` if it has none."""
    if isinstance(kind, typing.TypeVar):
        return bound.get(kind, Any)
    variables = getattr(kind, "__parameters__", ()) if get_origin(kind) else ()
    if variables:
        return kind[tuple(bound.get(variable, Any) for variable in variables)]
    return kind
