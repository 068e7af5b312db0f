"""Having Pydantic turn JSON data into a value, and a value into JSON data."""

import json
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, Final, TypeAlias

import cattrs
import cattrs.errors
import pydantic
import pydantic_core
from pydantic_core import core_schema

from ..validation.problems import MAX_PROBLEMS

_Problem: TypeAlias = tuple[str, tuple[int | str, ...]]  # A message, and the path of its value.
# These members of a core schema have no part in validating JSON.
_NOT_FOR_JSON: Final = ("python_schema", "serialization", "metadata", "default")


def adapter_for(kind: Any) -> "pydantic.TypeAdapter[Any]":
    """Return Pydantic's adapter for a type, or raise one of Pydantic's errors."""
    return _adapter(kind, repr(kind))


@lru_cache(maxsize=256)
def _adapter(kind: Any, _spelling: str) -> "pydantic.TypeAdapter[Any]":
    """The `repr` is part of the cache's key, because unions are equal in any order."""
    try:
        return pydantic.TypeAdapter(kind)
    except pydantic.PydanticSchemaGenerationError:  # The type may have an attrs class in it.
        return pydantic.TypeAdapter(kind, config={"arbitrary_types_allowed": True})


def make_hook(
    kind: Any, read_other: Callable[[type, Any], Any], is_other: Callable[[type], bool]
) -> Callable[[Any, Any], Any]:
    """Return a cattrs hook that has Pydantic validate JSON data as the type `kind`.

    Args:
        read_other: Makes an instance of a class unknown to Pydantic, or raises `ValueError`.
        is_other: Says whether `read_other` can make instances of a class.
    """
    adapter = adapter_for(kind)
    validator = _Rewriter(read_other, is_other).validator_for(adapter.core_schema) or adapter

    def hook(data: Any, _: Any) -> Any:
        try:
            # Only in text does a strict model take a string for a date, or an array for a tuple.
            return validator.validate_json(json.dumps(data))
        except pydantic.ValidationError as error:
            problems = [(each["msg"], each["loc"]) for each in error.errors()]
        raise _as_cattrs_error(problems[:MAX_PROBLEMS])

    return hook


def to_json_data(value: object, fallback: Callable[[object], Any]) -> Any:
    """Serialise a value by its own rules and under its aliases, or raise `ValueError`."""
    try:
        return pydantic_core.to_jsonable_python(value, by_alias=True, fallback=fallback)
    except pydantic_core.PydanticSerializationError as error:
        raise ValueError(str(error)) from None


class _Rewriter:
    """Rewrites a core schema.

    The new schema makes the instances which Pydantic would only check for. It also checks what a
    model's validator returns, which Pydantic would take in place of the model, even if it is None.
    """

    def __init__(
        self, read_other: Callable[[type, Any], Any], is_other: Callable[[type], bool]
    ) -> None:
        self._read_other = read_other
        self._is_other = is_other
        self._other_classes = 0
        self._has_other_class_in_model = False

    def validator_for(self, schema: Any) -> pydantic_core.SchemaValidator | None:
        """Return the validator of the rewritten schema, or None if the schema needs no change."""
        rewritten = self._rewrite(schema)
        if rewritten is schema:
            return None
        try:  # By default, Pydantic takes each model's own validator, and not the changed one.
            return pydantic_core.SchemaValidator(rewritten, _use_prebuilt=False)
        except TypeError:
            if not self._has_other_class_in_model:
                return pydantic_core.SchemaValidator(rewritten)
            raise TypeError(
                f"Pydantic {pydantic.VERSION} cannot make an attrs class, or another class that it "
                "does not know, inside a model. Use a dataclass, or upgrade Pydantic"
            ) from None

    def _rewrite(self, part: Any) -> Any:
        """Return a changed copy, or the very same object if the part needs no change."""
        if type(part) in (list, tuple):
            items = [*map(self._rewrite, part)]
            is_same = all(new is old for new, old in zip(items, part, strict=True))
            return part if is_same else type(part)(items)
        if not isinstance(part, dict):
            return part
        if part.get("type") == "is-instance" and self._is_other(part["cls"]):
            self._other_classes += 1
            read = partial(self._instance_of, part["cls"])
            return core_schema.no_info_plain_validator_function(read, ref=part.get("ref"))
        unused = _NOT_FOR_JSON if isinstance(part.get("type"), str) else ()
        others_before = self._other_classes
        members = {name: self._rewrite(part[name]) for name in part if name not in unused}
        if part.get("type") in ("model", "dataclass") and self._other_classes > others_before:
            self._has_other_class_in_model = True
        model = _model_checked_by(part)
        if model is not None:
            checked = partial(_call_validator, model, part["function"]["function"])
            members["function"] = {**part["function"], "function": checked}
        if all(members[name] is part[name] for name in members):
            return part
        return {**part, **members}

    def _instance_of(self, kind: type, data: Any) -> Any:
        """Return an instance of the class, which an earlier validator may have made already."""
        return data if isinstance(data, kind) else self._read_other(kind, data)


def _model_checked_by(part: dict[str, Any]) -> type | None:
    """Return the class, if this part of a core schema calls one of its `model_validator`s."""
    inner = part
    while inner.get("type") in ("function-after", "function-wrap"):
        inner = inner["schema"]
    decorators = getattr(inner.get("cls"), "__pydantic_decorators__", None)
    if inner is part or decorators is None:
        return None
    functions = [each.func for each in decorators.model_validators.values()]
    return inner["cls"] if part["function"]["function"] in functions else None


def _call_validator(model: type, validator: Callable[..., object], *arguments: object) -> object:
    value = validator(*arguments)
    if not isinstance(value, model):
        # After a `ValueError`, Pydantic would go on to another member of a union.
        raise TypeError(
            f"the model_validator {getattr(validator, '__name__', '')} of {model.__name__} "
            f"returned {type(value).__name__}, and must return self"
        )
    return value


def _as_cattrs_error(problems: list[_Problem]) -> Exception:
    """Return an error with the paths in the form of cattrs, which puts its own path in front."""
    is_list = all(path and isinstance(path[0], int) for _, path in problems)
    members: list[Exception] = []
    for message, path in problems:
        member = _as_cattrs_error([(message, path[1:])]) if path else ValueError(message)
        if is_list:
            member.add_note(cattrs.errors.IterableValidationNote("", path[0], Any))
        elif path:
            member.add_note(cattrs.errors.AttributeValidationNote("", str(path[0]), Any))
        members.append(member)
    group = cattrs.IterableValidationError if is_list else cattrs.ClassValidationError
    return group("invalid", members, object)
