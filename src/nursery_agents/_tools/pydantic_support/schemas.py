"""Pydantic's JSON Schema of a type, and the changes that make it fit for a model's tool."""

from collections.abc import Callable
from typing import Any, Final

import pydantic
from pydantic.json_schema import GenerateJsonSchema

from ..schema import Schema
from .adapters import adapter_for

# This keyword stands for a class that Pydantic does not know. Its value is an index.
OTHER_CLASS: Final = "x-other-class"
# The value of each of these keywords is a subschema, or a list of subschemas.
_SUBSCHEMA_KEYWORDS: Final = frozenset(
    {"allOf", "anyOf", "oneOf", "not", "if", "then", "else", "contentSchema"}
    | {"prefixItems", "items", "contains", "additionalProperties", "propertyNames"}
)
_MAP_KEYWORDS: Final = frozenset({"properties", "patternProperties", "dependentSchemas"})


def schema_of(kind: Any) -> tuple[Schema, list[type]]:
    """Return Pydantic's schema of a type's input, and the classes that `OTHER_CLASS` refers to.

    Raises:
        TypeError: If Pydantic cannot describe the type.
    """
    generator = _Generator()
    try:
        adapter = adapter_for(kind)
        # A model whose build is put off has no core schema until the adapter is first used.
        if hasattr(adapter, "rebuild"):
            adapter.rebuild()
        return generator.generate(adapter.core_schema), generator.other_classes
    except Exception as error:  # Pydantic's errors differ by version, and the user's hooks run too.
        reason = getattr(error, "message", error)
        raise TypeError(f"Pydantic cannot describe {kind!r}: {reason}") from None


def map_subschemas(part: Schema, change: Callable[[Schema], Schema]) -> Schema:
    """Return a copy of a schema in which `change` has been applied to each direct subschema."""

    def apply(value: Any) -> Any:
        if isinstance(value, list):
            return [*map(apply, value)]
        return change(value) if isinstance(value, dict) else value

    copy = dict(part)
    for keyword, value in part.items():
        if keyword in _MAP_KEYWORDS:
            copy[keyword] = {name: apply(member) for name, member in value.items()}
        elif keyword in _SUBSCHEMA_KEYWORDS:
            copy[keyword] = apply(value)
    return copy


def for_providers(part: Schema) -> Schema:
    """Return one part of a schema in a form that providers take, and that every run has alike."""
    part = dict(part)
    if "oneOf" in part and "anyOf" not in part:  # Pydantic chooses the member, so several may fit.
        part["anyOf"] = part.pop("oneOf")
    discriminator = part.pop("discriminator", None)
    if isinstance(discriminator, dict) and "anyOf" in part:
        part["anyOf"] = [_requiring(discriminator["propertyName"], each) for each in part["anyOf"]]
    if part.get("type") == "array" and "items" not in part:
        part["items"] = {"anyOf": part["prefixItems"]} if part.get("prefixItems") else {}
    if "default" in part and not _has_plain_default(part):
        del part["default"]
    return part


def _requiring(tag: str, member: Schema) -> Schema:
    """Require a union member's tag, which Pydantic needs even if the tag's field has a default."""
    required = member.get("required", [])
    if tag in required or tag not in member.get("properties", ()):
        return member
    return {**member, "required": [tag, *required]}


def _has_plain_default(part: Schema) -> bool:
    """Whether the default is null, a switch, an integer or one of the listed choices.

    Any other default may be a secret. It may also differ from run to run, as the time of the import
    or the order of a set does, and a resume would then take the task for another.
    """
    default = part["default"]
    members = [each for each in (part, *part.get("anyOf", ())) if isinstance(each, dict)]
    choices = [choice for each in members for choice in each.get("enum", ())]
    return default is None or isinstance(default, int) or default in choices


class _Generator(GenerateJsonSchema):
    """Writes the schema of a type's input, in which a class takes no unknown field by default."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def __init__(self) -> None:
        super().__init__()
        self.other_classes: list[type] = []

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False  # Such a title only repeats the field's name.

    def is_instance_schema(self, schema: Any) -> Schema:
        self.other_classes.append(schema["cls"])
        return {OTHER_CLASS: len(self.other_classes) - 1}

    def model_schema(self, schema: Any) -> Schema:
        model = schema["cls"]
        written = super().model_schema(schema)
        if schema.get("root_model"):
            return written
        _refuse_alias_paths(model)
        return _closed(written, model.model_config)

    def dataclass_schema(self, schema: Any) -> Schema:
        """Leave out the title and the defaults, as the schema of any other dataclass does."""
        written = super().dataclass_schema(schema)
        written.pop("title", None)
        for field in written.get("properties", {}).values():
            field.pop("default", None)
        return _closed(written, getattr(schema["cls"], "__pydantic_config__", {}))

    def typed_dict_schema(self, schema: Any) -> Schema:
        config = getattr(schema.get("cls"), "__pydantic_config__", {})
        return _closed(super().typed_dict_schema(schema), config)


def _closed(written: Schema, config: Any) -> Schema:
    """Forbid unknown fields unless `extra` is set, as a misspelt optional field would be lost."""
    if "properties" in written:
        written.setdefault("required", [])
        if config.get("extra") is None:
            written.setdefault("additionalProperties", False)
    return written


def _refuse_alias_paths(model: type[pydantic.BaseModel]) -> None:
    """Refuse a field that is read from a place other than the one that the schema shows."""
    config = model.model_config
    if config.get("populate_by_name") or config.get("validate_by_name"):
        return
    for name, field in model.model_fields.items():
        alias = field.validation_alias
        choices = alias.choices if isinstance(alias, pydantic.AliasChoices) else [alias]
        if all(isinstance(each, pydantic.AliasPath) and len(each.path) > 1 for each in choices):
            raise TypeError(
                f"no schema can show the AliasPath of {model.__name__}.{name}. "
                "Set populate_by_name=True on the model"
            )
