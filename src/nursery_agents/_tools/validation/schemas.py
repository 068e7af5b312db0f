"""Finding a schema's draft, its subschemas and the targets of its references."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any, Final

from jsonschema_specifications import REGISTRY  # type: ignore[import-untyped]
from referencing import Specification
from referencing.exceptions import Unresolvable
from referencing.jsonschema import specification_with

from ..schema import Schema
from .problems import shorten

_LATEST_DRAFT: Final = "https://json-schema.org/draft/2020-12/schema"
_OLDER_DRAFTS: Final = (
    "https://json-schema.org/draft/2019-09/schema",
    *(f"http://json-schema.org/draft-0{number}/schema" for number in (7, 6, 4)),
)
REFERENCE_KEYWORDS: Final = ("$ref", "$dynamicRef", "$recursiveRef")
# The value of each of these keywords is a subschema, or a list of subschemas.
_SUBSCHEMA_KEYWORDS: Final = frozenset(
    {"allOf", "anyOf", "oneOf", "not", "if", "then", "else"}
    | {"prefixItems", "items", "additionalItems", "contains", "unevaluatedItems"}
    | {"additionalProperties", "propertyNames", "unevaluatedProperties"}
)
# The value of each of these keywords maps names to subschemas.
_MAP_KEYWORDS: Final = frozenset(
    {"properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions"}
)
# These keywords alone let every answer pass, and most are also common names of an answer's fields.
_DESCRIPTIVE_KEYWORDS: Final = frozenset(
    {"title", "description", "default", "examples", "deprecated", "format", "id", "$schema"}
)


class LinkedSchema:
    """A schema, and the target of each reference in it. Nothing is fetched.

    Attributes:
        parts: The schema itself and every subschema, by `id`.
        shared: The `id` of each subschema that a reference leads to.
        keywords: The keywords that the schema's draft has.
        checks_formats: Whether `format` is checked, which it is not in a meta-schema.
        reference_hides_siblings: Whether keywords beside a `$ref` are ignored, as up to draft 7.
        has_unevaluated: Whether any part has `unevaluatedItems` or `unevaluatedProperties`.
    """

    def __init__(
        self,
        root: Schema,
        draft: str,
        keywords: frozenset[str],
        require_valid: Callable[[Any], None] | None,
    ) -> None:
        """Resolve the references, or raise `ValueError`.

        `require_valid` checks a schema against its draft's meta-schema. It is None only when
        `root` is that meta-schema.
        """
        self.root = root
        self.keywords = keywords
        self.checks_formats = require_valid is not None
        self.reference_hides_siblings = "/draft-0" in draft
        self.parts: dict[int, Schema] = {}
        self._targets: dict[tuple[int, str], Schema | bool] = {}
        self._specification: Specification[Any] = specification_with(draft)
        self._link(require_valid)
        if require_valid is not None:
            self._refuse_dynamic_scopes()
        self.shared = {id(target) for target in self._targets.values()}
        self.has_unevaluated = any(
            "unevaluatedItems" in part or "unevaluatedProperties" in part
            for part in self.parts.values()
        )

    def target(self, part: Schema, keyword: str) -> Schema | bool:
        """Return the subschema to which the reference under `keyword` in `part` leads."""
        return self._targets[id(part), keyword]

    def keywords_in_force(self, part: Schema) -> frozenset[str]:
        """Return the keywords of a subschema that a validation obeys."""
        if "$ref" in part and self.reference_hides_siblings:
            return frozenset({"$ref"})
        return self.keywords.intersection(part)

    def _link(self, require_valid: Callable[[Any], None] | None) -> None:
        if require_valid is not None:
            require_valid(self.root)
        resource = self._specification.create_resource(self.root)
        address = resource.id() or ""
        registry = REGISTRY.with_resource(address, resource)
        # Without this crawl, each look-up of an anchor would crawl anew. The crawl fails on some
        # forms of `dependencies`.
        with suppress(AttributeError, TypeError):
            registry = registry.crawl()
        targets = [(self.root, registry.resolver(address))]
        while targets:
            target, resolver = targets.pop()
            if id(target) in self.parts:
                continue
            # A reference may lead to a part that the meta-schema has not looked at.
            if require_valid is not None and target is not self.root:
                require_valid(target)
            for part, scope, keyword in [*self._walk(target, resolver)]:
                reference = part[keyword]
                try:
                    found = scope.lookup(reference)
                except (Unresolvable, AttributeError, TypeError, ValueError):
                    raise bad_reference_error(reference) from None
                is_root = self._leads_to_root(keyword, reference, found.contents)
                self._targets[id(part), keyword] = self.root if is_root else found.contents
                targets.append((found.contents, found.resolver))

    def _walk(self, part: Any, resolver: Any) -> Iterator[tuple[Schema, Any, str]]:
        """Note `part` and its subschemas, and yield each reference with its resolver."""
        if not isinstance(part, dict) or id(part) in self.parts:
            return
        self.parts[id(part)] = part
        for keyword, value in part.items():
            if keyword not in self.keywords:
                continue
            if keyword in REFERENCE_KEYWORDS:
                yield part, resolver, keyword
            elif keyword in _MAP_KEYWORDS or keyword in _SUBSCHEMA_KEYWORDS:
                if keyword in _MAP_KEYWORDS:
                    members = value.values()
                else:
                    members = value if isinstance(value, list) else [value]
                for member in members:
                    if isinstance(member, dict):
                        resource = self._specification.create_resource(member)
                        yield from self._walk(member, resolver.in_subresource(resource))

    def _refuse_dynamic_scopes(self) -> None:
        """Refuse a schema that has both a dynamic reference and an inner `$id`.

        The target of the reference would then depend on the path by which it was reached.
        """
        has_dynamic = any(keyword != "$ref" for _, keyword in self._targets)
        inner_parts = (part for part in self.parts.values() if part is not self.root)
        if has_dynamic and any("$id" in part for part in inner_parts):
            raise ValueError("a schema with a dynamic reference may have an $id only at its root")

    def _leads_to_root(self, keyword: str, reference: str, target: Any) -> bool:
        """Whether a reference leads to the root, and not to the `target` that a look-up found.

        A dynamic reference leads to the outermost schema that has the reference's anchor.
        """
        if keyword == "$ref" or not isinstance(target, dict):
            return False
        if keyword == "$recursiveRef":
            return bool(target.get("$recursiveAnchor") and self.root.get("$recursiveAnchor"))
        anchor = reference.partition("#")[2]
        return bool(target.get("$dynamicAnchor") == anchor == self.root.get("$dynamicAnchor"))


def bad_reference_error(reference: object) -> ValueError:
    """Return the error for a reference that does not lead to a part of its own schema."""
    return ValueError(
        f"the $ref {shorten(reference)} must point into the same schema, like '#/$defs/Name'"
    )


def refuse_example(schema: Schema) -> None:
    """Raise `ValueError` for a dict such as `{"risk": "str"}`, which every answer would fit."""
    keywords = meta_schema(draft_of(schema)).keywords
    unknown = [name for name in schema if name not in keywords]
    if unknown and _DESCRIPTIVE_KEYWORDS.issuperset(schema.keys() & keywords):
        raise ValueError(
            f"not a JSON Schema: {shorten(unknown[0])} is no keyword, so any answer would fit. "
            "Give a class, or a schema such as {'type': 'object', 'properties': {...}}"
        )


def draft_of(schema: Schema) -> str:
    """Return the address of the draft that the schema names, or else of the latest draft."""
    address = str(schema.get("$schema")).rstrip("#")
    return address if address in _OLDER_DRAFTS else _LATEST_DRAFT


@cache
def meta_schema(draft: str) -> LinkedSchema:
    """Return the schema that every schema of this draft must fit."""
    root = REGISTRY.contents(draft)
    resolver = REGISTRY.resolver(draft)
    vocabularies = [resolver.lookup(part["$ref"]).contents for part in root.get("allOf", ())]
    keywords = {"$ref", "format"}.union(*(part["properties"] for part in [root, *vocabularies]))
    return LinkedSchema(root, draft, frozenset(keywords), None)
