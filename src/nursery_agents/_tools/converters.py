"""Converting between JSON data and Python values, with cattrs."""

import dataclasses
import inspect
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import timedelta
from decimal import Decimal
from enum import Enum
from functools import partial
from pathlib import PurePath
from typing import (
    Annotated,
    Any,
    ForwardRef,
    NotRequired,
    Required,
    TypeAlias,
    get_args,
    get_origin,
    get_type_hints,
)
from uuid import UUID

import cattrs
import cattrs.gen
import cattrs.preconf.json
from typing_extensions import is_typeddict

from .pydantic_support.recognition import (
    belongs_to_pydantic,
    is_pydantic_value,
    mentions_pydantic,
    refuse_version_1,
)
from .records import bindings, hints_of, substitute

# This validates JSON data against a class's schema and makes an instance, or raises `ValueError`.
ClassReader: TypeAlias = Callable[[type, Any], Any]


def make_structurer(
    kind: Any, opaque_types: Iterable[Any], pydantic_types: list[Any], read_class: ClassReader
) -> Callable[[Any], Any]:
    """Return a function that turns valid JSON data into a value of the type `kind`.

    `read_class` is for the classes inside the `pydantic_types` that Pydantic does not know.

    Raises:
        TypeError: If cattrs has no hook for `kind`, or for one of the `opaque_types` inside it.
        NameError: If an annotation names something that cannot be found.
    """
    converter = _json_converter()
    converter.register_structure_hook_func(
        lambda each: each in (UUID, Decimal) and not has_users_hook(each),
        lambda data, each: each(str(data)),
    )
    try:
        if pydantic_types:
            _register_pydantic(converter, pydantic_types, read_class)
        for opaque in opaque_types:
            converter.get_structure_hook(opaque)
        hook = converter.get_structure_hook(kind)
    except cattrs.StructureHandlerNotFoundError as error:
        raise TypeError(str(error)) from None
    return lambda data: hook(data, kind)


def has_users_hook(kind: type) -> bool:
    """Whether the global converter can structure a class that cattrs itself cannot."""
    return _has_hook(cattrs.global_converter, kind) and not _has_hook(cattrs.Converter(), kind)


def list_failures(error: BaseException) -> list[str]:
    """Return a message for each value that a structurer failed on, with the value's path."""
    return cattrs.transform_error(error, format_exception=lambda each, _: _message_of(each))


def make_unstructurer(*, has_text_in_bytes: bool) -> Callable[[object], Any]:
    """Return a function that turns a value into JSON data, with bytes as UTF-8 or as Base85."""
    converter = _json_converter()
    if has_text_in_bytes:
        for binary in (bytes, bytearray):
            converter.register_unstructure_hook(binary, lambda data: data.decode())
    converter.register_unstructure_hook_func(
        lambda kind: kind in (set, frozenset), lambda items: converter.unstructure([*items])
    )
    for kind in (UUID, Decimal, timedelta):
        converter.register_unstructure_hook(kind, str)
    converter.register_unstructure_hook_func(
        lambda kind: dataclasses.is_dataclass(kind) and belongs_to_pydantic(kind), lambda each: each
    )
    return converter.unstructure


def unstructure_other(unstructure: Callable[[object], Any], value: object) -> Any:
    """Return JSON data for a value that cattrs has left as it is, or raise `TypeError`."""
    refuse_version_1(type(value))
    if not is_pydantic_value(value):
        raise TypeError(f"Object of type {type(value).__name__} is not JSON serializable")
    from .pydantic_support.adapters import to_json_data

    def fallback(unknown: object) -> Any:
        data = unstructure(unknown)
        if data is unknown:
            raise TypeError(f"Object of type {type(unknown).__name__} is not JSON serializable")
        return data

    return to_json_data(value, fallback)


def _register_pydantic(
    converter: cattrs.Converter, pydantic_types: list[Any], read_class: ClassReader
) -> None:
    """Have the converter pass Pydantic's types on to Pydantic."""
    from .pydantic_support.adapters import make_hook

    hook_for = partial(make_hook, read_other=read_class, is_other=partial(_has_hook, converter))
    converter.register_structure_hook_factory(
        _has_annotations_to_restore, partial(_dataclass_hook, converter)
    )
    converter.register_structure_hook_factory(belongs_to_pydantic, lambda kind: hook_for(kind))
    for kind in pydantic_types:
        # cattrs would prefer its own hook for a base class such as `str`.
        if inspect.isclass(kind) and issubclass(kind, str | bytes | int | float | Enum | PurePath):
            converter.register_structure_hook(kind, hook_for(kind))
        converter.get_structure_hook(kind)


def _has_hook(converter: cattrs.BaseConverter, kind: type) -> bool:
    with suppress(cattrs.StructureHandlerNotFoundError):
        converter.get_structure_hook(kind)
        return True
    return False


def _has_annotations_to_restore(kind: Any) -> bool:
    """Whether `kind` is a dataclass of whose annotations cattrs would drop the `Annotated`."""
    origin = get_origin(kind) or kind
    if not dataclasses.is_dataclass(origin):
        return False
    return any(isinstance(field.type, str) for field in dataclasses.fields(origin))


def _dataclass_hook(converter: cattrs.Converter, kind: Any) -> Any:
    origin = get_origin(kind) or kind
    hints = hints_of(origin)
    bound = bindings(origin, get_args(kind))
    overrides: dict[str, Any] = {
        name: cattrs.override(
            struct_hook=partial(_structure_as, converter, substitute(hint, bound))
        )
        for name, hint in hints.items()
        if mentions_pydantic(hint)
    }
    return cattrs.gen.make_dict_structure_fn(kind, converter, **overrides)


def _structure_as(converter: cattrs.Converter, kind: Any, data: Any, _: Any) -> Any:
    return converter.structure(data, kind)


def _json_converter() -> cattrs.Converter:
    converter = cattrs.global_converter.copy()  # The copy has the hooks that the user registered.
    cattrs.preconf.json.configure_converter(converter)
    converter.register_structure_hook_factory(
        _is_unsupported_typed_dict, partial(_typed_dict_hook, converter)
    )
    return converter


def _is_unsupported_typed_dict(kind: Any) -> bool:
    """Whether `kind` is a `TypedDict` that cattrs fails on.

    That is a `TypedDict` under `Annotated`, or with `NotRequired` or `Required` inside a string.
    """
    if get_origin(kind) is Annotated:
        return is_typeddict(get_args(kind)[0])
    return is_typeddict(kind) and any(
        isinstance(hint, ForwardRef) and "Required[" in hint.__forward_arg__
        for hint in kind.__annotations__.values()
    )


def _typed_dict_hook(converter: cattrs.Converter, kind: Any) -> Any:
    if get_origin(kind) is Annotated:
        return lambda data, _: converter.structure(data, get_args(kind)[0])
    marked = hints_of(kind)
    plain = get_type_hints(kind, localns={kind.__name__: kind})
    hints = {
        name: _without_mark(hint) if mentions_pydantic(hint) else plain[name]
        for name, hint in marked.items()
    }
    # The validation against the schema has already checked the keys.
    return lambda data, _: {name: converter.structure(data[name], hints[name]) for name in data}


def _without_mark(hint: Any) -> Any:
    return get_args(hint)[0] if get_origin(hint) in (Required, NotRequired) else hint


def _message_of(error: BaseException) -> str:
    """Return only an error's first argument, since attrs puts the whole attribute after that."""
    if error.args and isinstance(error.args[0], str) and not isinstance(error, KeyError):
        return error.args[0]
    return repr(error)
