"""Rewriting a JSON Schema as the parameters of a tool, in a form that providers accept.

A provider refuses the whole request if it dislikes one tool. Anthropic and Bedrock restrict the
names of the top-level properties, and OpenAI and Bedrock take no union at the top. Moonshot wants
each `$ref` to stand alone, and to point into the top-level `$defs`.
"""

import re
from typing import Any, Final

from .schema import Schema
from .validation.schemas import REFERENCE_KEYWORDS, LinkedSchema, bad_reference_error

# A schema that cannot be a tool's parameters by itself is wrapped in this property.
WRAPPER: Final = "value"

_TOP_LEVEL_NAME: Final = re.compile(r"[a-zA-Z0-9_.-]{1,64}")
_NOT_AT_TOP_LEVEL: Final = frozenset(
    {"allOf", "anyOf", "oneOf", "not", "enum", *REFERENCE_KEYWORDS}
)
# These keywords name parts of a schema, and have no use once each reference has been rewritten.
_NAMING_KEYWORDS: Final = frozenset(
    {"$schema", "$id", "$defs", "definitions", "$anchor", "$dynamicAnchor", "$recursiveAnchor"}
)
_ANNOTATIONS: Final = frozenset({"title", "description", "default", "examples", "deprecated"})


def has_fields(schema: Schema) -> bool:
    """Whether the schema is that of an object with `properties`."""
    return schema.get("type") == "object" and "properties" in schema


def needs_wrapper(schema: Schema) -> bool:
    """Whether a provider might refuse the schema as the top level of a tool's parameters."""
    if not has_fields(schema) or _NOT_AT_TOP_LEVEL.intersection(schema):
        return True
    return not all(map(_TOP_LEVEL_NAME.fullmatch, schema["properties"]))


def top_of(linked: LinkedSchema) -> Schema:
    """Return the root, or its target if the root only refers to an object with plain fields."""
    root = linked.root
    if root.keys() - _NAMING_KEYWORDS - _ANNOTATIONS != {"$ref"}:
        return root
    target = linked.target(root, "$ref")
    if isinstance(target, bool) or needs_wrapper(target):
        return root
    return {**target, **{name: root[name] for name in root if name in _ANNOTATIONS}}


def as_parameters(linked: LinkedSchema) -> Schema:
    """Return the parameters of a tool that takes the schema's values, or raise `ValueError`."""
    rewriter = _Rewriter(linked)
    top = top_of(linked)
    parameters = rewriter.rewrite(top)
    if needs_wrapper(top):
        parameters = {"type": "object", "properties": {WRAPPER: parameters}, "required": [WRAPPER]}
    definitions = rewriter.definitions()
    return {**parameters, "$defs": definitions} if definitions else parameters


class _Rewriter:
    """Copies the parts of a schema, with the target of every reference moved to one `$defs`."""

    def __init__(self, linked: LinkedSchema) -> None:
        self._linked = linked
        self._targets: dict[str, Schema | bool] = {}
        self._names: dict[int, str] = {}  # The key is the `id` of a target.
        for part in linked.parts.values():
            for keyword in self._references_in(part):
                self._name_target(part, keyword)

    def definitions(self) -> Schema:
        return {
            name: target if isinstance(target, bool) else self.rewrite(target)
            for name, target in self._targets.items()
        }

    def rewrite(self, part: Schema) -> Schema:
        keywords = self._references_in(part)
        copy = {
            name: self._copy(value)
            for name, value in part.items()
            if name not in _NAMING_KEYWORDS and name not in keywords
        }
        references = [self._reference_to(self._linked.target(part, each)) for each in keywords]
        if not references:
            return copy
        if self._linked.reference_hides_siblings:
            copy = {name: value for name, value in copy.items() if name in _ANNOTATIONS}
        if len(references) > 1 or not _ANNOTATIONS.issuperset(copy):
            return {**copy, "allOf": [*references, *copy.get("allOf", ())]}
        return {"anyOf": references, **copy} if copy else references[0]

    def _copy(self, value: Any) -> Any:
        """Copy a keyword's value, which may hold subschemas or plain data."""
        if isinstance(value, list):
            return [*map(self._copy, value)]
        if not isinstance(value, dict):
            return value
        if id(value) in self._names:
            return self._reference_to(value)
        if id(value) in self._linked.parts:
            return self.rewrite(value)
        return {name: self._copy(member) for name, member in value.items()}

    def _references_in(self, part: Schema) -> list[str]:
        in_draft = self._linked.keywords
        return [each for each in REFERENCE_KEYWORDS if each in part and each in in_draft]

    def _reference_to(self, target: Schema | bool) -> Schema:
        return {"$ref": f"#/$defs/{self._names[id(target)]}"}

    def _name_target(self, part: Schema, keyword: str) -> None:
        reference = part[keyword]
        if keyword == "$ref" and reference != "#" and not reference.startswith("#/"):
            raise bad_reference_error(reference)
        target = self._linked.target(part, keyword)
        if id(target) in self._names:
            return
        last_step = reference.rpartition("/")[2].removeprefix("#")
        name = re.sub(r"[^a-zA-Z0-9_.-]", "_", last_step) or "Root"
        while name in self._targets:
            name += f"_{len(self._targets)}"
        self._names[id(target)] = name
        self._targets[name] = target
