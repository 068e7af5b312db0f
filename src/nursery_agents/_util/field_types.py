"""Making an attrs class refuse a value that does not have its field's type."""

from types import NoneType, UnionType
from typing import Any, get_args, get_origin

import attrs


def check_types(
    attrs_class: type, fields: "list[attrs.Attribute[Any]]"
) -> "list[attrs.Attribute[Any]]":
    """Give each field of a plain type a validator. Pass this as a class's `field_transformer`.

    The items of a container are not checked.
    """
    return [_with_check(field) for field in fields]


def _with_check(field: "attrs.Attribute[Any]") -> "attrs.Attribute[Any]":
    choices = get_args(field.type) if isinstance(field.type, UnionType) else (field.type,)
    classes: tuple[Any, ...] = tuple(get_origin(each) or each for each in choices)
    is_plain = all(isinstance(each, type) and each is not Any for each in classes)
    if not is_plain or field.validator is not None:
        return field
    wanted = " or ".join("None" if each is NoneType else each.__name__ for each in classes)
    accepted = (*classes, int) if float in classes else classes

    def check(instance: object, attribute: object, value: object) -> None:
        if not isinstance(value, accepted):
            raise TypeError(
                f"{type(instance).__name__}.{field.name} must be {wanted}, "
                f"not {type(value).__name__}"
            )

    return field.evolve(validator=check)
