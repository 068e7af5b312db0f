"""Telling which types Pydantic describes and validates, without importing Pydantic."""

import dataclasses
import inspect
import sys
import types
from collections.abc import Iterator
from typing import Annotated, Any, Union, get_args, get_origin

import attrs


def belongs_to_pydantic(kind: Any) -> bool:
    """Whether Pydantic takes the whole of this type.

    A list, an optional value or an ordinary class stays with cattrs, whatever it contains. A union
    with a model goes to Pydantic, which knows how to choose between the members.
    """
    return _is_loaded() and _belongs(kind, ())


def mentions_pydantic(kind: Any) -> bool:
    """Whether the type or one of its arguments, at any depth, belongs to Pydantic."""
    return any(map(belongs_to_pydantic, _parts(kind)))


def is_pydantic_value(value: object) -> bool:
    """Whether Pydantic knows how to write this object as JSON."""
    return _is_loaded() and _is_pydantic_class(type(value))


def is_field(value: object) -> bool:
    """Whether the object has come from a call of `pydantic.Field`."""
    return _is_loaded() and _inherits(type(value), "pydantic.fields", "FieldInfo")


def fields_of(kind: type) -> dict[str, Any]:
    """Return the `FieldInfo` of each field of a model or a Pydantic dataclass, by name."""
    is_model = _inherits(kind, "pydantic.main", "BaseModel")
    return getattr(kind, "model_fields" if is_model else "__pydantic_fields__", {})


def refuse_version_1(kind: Any) -> None:
    """Raise `TypeError` if the type or one of its arguments is a model or a field of Pydantic 1."""
    package = "pydantic.v1" if _is_loaded() else "pydantic"
    for part in filter(inspect.isclass, _parts(kind)):
        if _inherits(part, f"{package}.fields", "FieldInfo"):
            raise TypeError("the default is a Field of Pydantic 1. Use Pydantic 2's Field")
        if _inherits(part, f"{package}.main", "BaseModel"):
            raise TypeError(
                f"{part.__name__} is a Pydantic 1 model. Derive it from Pydantic 2's BaseModel"
            )


def _is_loaded() -> bool:
    """Whether the program has imported Pydantic, in version 2 or later."""
    return not getattr(sys.modules.get("pydantic"), "VERSION", "1.").startswith("1.")


def _belongs(kind: Any, aliases: tuple[object, ...]) -> bool:
    """`aliases` has the type aliases that are being read, since an alias may contain itself."""
    origin = get_origin(kind) or kind
    args = get_args(kind)
    if origin is Annotated:
        return any(map(_is_pydantic_metadata, args[1:]))
    if origin in (Union, types.UnionType):
        members = [each for each in args if each is not type(None)]
        parts = (part for each in members for part in _parts(each))
        return len(members) > 1 and any(_belongs(part, aliases) for part in parts)
    if type(origin).__name__ == "TypeAliasType":
        return origin not in aliases and _belongs(origin.__value__, (*aliases, origin))
    return inspect.isclass(origin) and _is_pydantic_class(origin)


def _parts(kind: Any) -> Iterator[Any]:
    yield kind
    args = get_args(kind)
    for each in args[:1] if get_origin(kind) is Annotated else args:
        yield from _parts(each)


def _is_pydantic_class(kind: type) -> bool:
    if hasattr(kind, "__pydantic_config__"):
        return True
    if dataclasses.is_dataclass(kind):
        has_fields = any(is_field(each.default) for each in dataclasses.fields(kind))
        return has_fields or hasattr(kind, "__pydantic_validator__")
    if attrs.has(kind) or not hasattr(kind, "__get_pydantic_core_schema__"):
        return False
    from ..converters import has_users_hook  # cattrs is slow to import.

    return not has_users_hook(kind)


def _is_pydantic_metadata(note: object) -> bool:
    """Whether an argument of `Annotated` is a constraint, a validator or a `Field`."""
    packages = {each.__module__.partition(".")[0] for each in type(note).__mro__}
    is_known = not packages.isdisjoint({"pydantic", "annotated_types"})
    return is_known or hasattr(note, "__get_pydantic_core_schema__")


def _inherits(kind: type, module: str, name: str) -> bool:
    return any((each.__module__, each.__name__) == (module, name) for each in kind.__mro__)
