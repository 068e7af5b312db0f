"""Converting between JSON data and Python values, with cattrs."""

from collections.abc import Callable, Iterable
from datetime import timedelta
from decimal import Decimal
from functools import partial
from typing import Annotated, Any, ForwardRef, get_args, get_origin, get_type_hints
from uuid import UUID

import cattrs
import cattrs.preconf.json
from typing_extensions import is_typeddict


def make_structurer(kind: Any, opaque_types: Iterable[Any]) -> Callable[[Any], Any]:
    """Return a function that turns valid JSON data into a value of the type `kind`.

    Raises:
        TypeError: If cattrs has no hook for `kind`, or for one of the `opaque_types` inside it.
        NameError: If an annotation names something that cannot be found.
    """
    converter = _json_converter()
    try:
        for opaque in opaque_types:
            converter.get_structure_hook(opaque)
        hook = converter.get_structure_hook(kind)
    except cattrs.StructureHandlerNotFoundError as error:
        raise TypeError(str(error)) from None
    return lambda data: hook(data, kind)


def list_failures(error: BaseException) -> list[str]:
    """Return a message for each value that a structurer failed on, with the value's path."""
    return cattrs.transform_error(error, format_exception=lambda each, _: _message_of(each))


def make_unstructurer() -> Callable[[object], Any]:
    """Return a function that turns what a Python tool returned into JSON data."""
    converter = _json_converter()
    converter.register_unstructure_hook_func(
        lambda kind: kind in (set, frozenset), lambda items: converter.unstructure([*items])
    )
    for kind in (UUID, Decimal, timedelta):
        converter.register_unstructure_hook(kind, str)
    return converter.unstructure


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
    hints = get_type_hints(kind, localns={kind.__name__: kind})
    # The validation against the schema has already checked the keys.
    return lambda data, _: {name: converter.structure(data[name], hints[name]) for name in data}


def _message_of(error: BaseException) -> str:
    """Return only an error's first argument, since attrs puts the whole attribute after that."""
    if error.args and isinstance(error.args[0], str) and not isinstance(error, KeyError):
        return error.args[0]
    return repr(error)
