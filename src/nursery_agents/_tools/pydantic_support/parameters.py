"""Reading a tool's parameter that has a `pydantic.Field` in its annotation or as its default."""

import inspect
from typing import Annotated, Any, Final

import pydantic
from pydantic.fields import FieldInfo

from ..argument import Argument

# These arguments of `Field` describe the value. Pydantic warns of the others outside a model.
_OF_THE_VALUE: Final = ("title", "description", "examples", "discriminator", "json_schema_extra")


def read_parameter(parameter: inspect.Parameter, kind: Any) -> Argument:
    """Combine the `Field`s in a parameter's type `kind` with the parameter's default."""
    default = parameter.default
    if isinstance(default, FieldInfo):
        field = FieldInfo.from_annotated_attribute(kind, default)
        default = parameter.empty
    else:
        field = FieldInfo.from_annotation(kind)
    described = pydantic.Field(**{name: getattr(field, name) for name in _OF_THE_VALUE})
    alias = field.validation_alias
    key = alias if isinstance(alias, str) else parameter.name
    kind = Annotated[field.annotation, *field.metadata, described]
    if default is not parameter.empty or field.is_required():
        return Argument(key, kind, default, None)

    def make_default(arguments: dict[str, Any]) -> Any:
        if getattr(field, "default_factory_takes_validated_data", False):
            return field.get_default(call_default_factory=True, validated_data=arguments)
        return field.get_default(call_default_factory=True)

    return Argument(key, kind, default if field.default_factory else field.default, make_default)
