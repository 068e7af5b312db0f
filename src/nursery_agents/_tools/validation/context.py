"""The state that all keywords share during one validation."""

from collections.abc import Hashable
from typing import Any

from .patterns import Matcher
from .schemas import LinkedSchema


class Context:
    """The schema, the pattern matcher and the caches for comparing values, for one validation."""

    def __init__(self, schema: LinkedSchema, matcher: Matcher) -> None:
        self.schema = schema
        self.matcher = matcher
        # The caches can be keyed by `id`, since the schema and the data outlive the validation.
        self._keys: dict[int, Hashable] = {}
        self._choices: dict[int, frozenset[Hashable]] = {}

    def key(self, value: Any) -> Hashable:
        """Return a key that is equal for equal JSON values. In JSON, 1 equals 1.0 and not true."""
        if isinstance(value, bool):
            return (value,)
        if not isinstance(value, dict | list):
            return value  # type: ignore[no-any-return]
        if id(value) not in self._keys:
            members = value.items() if isinstance(value, dict) else enumerate(value)
            # A frozenset keeps its hash, so a nested value is hashed only once.
            keys = frozenset((name, self.key(member)) for name, member in members)
            self._keys[id(value)] = (isinstance(value, dict), keys)
        return self._keys[id(value)]

    def is_among(self, value: Any, choices: list[Any]) -> bool:
        """Whether `value` equals one of an `enum`'s choices, which are hashed only once."""
        if id(choices) not in self._choices:
            self._choices[id(choices)] = frozenset(map(self.key, choices))
        return self.key(value) in self._choices[id(choices)]
