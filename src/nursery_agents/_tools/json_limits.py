"""How large a schema and an answer may be."""

from typing import Final, NamedTuple


class JsonLimits(NamedTuple):
    depth: int
    values: int


SCHEMA_LIMITS: Final = JsonLimits(depth=100, values=20_000)
ANSWER_LIMITS: Final = JsonLimits(depth=64, values=100_000)
MAX_SCHEMA_CHARS: Final = 1_000_000


class OverLimitError(ValueError):
    """The message is a predicate, such as "is nested more than 64 deep"."""

    @classmethod
    def too_deep(cls, limits: JsonLimits) -> "OverLimitError":
        return cls(f"is nested more than {limits.depth} deep")

    @classmethod
    def too_many(cls, limits: JsonLimits) -> "OverLimitError":
        return cls(f"has more than {limits.values:,} values")


def count_values(data: object, limits: JsonLimits) -> int:
    """Raises `OverLimitError`, without looking at more values than the limits allow."""
    count, level = 1, [data]
    for _ in range(limits.depth + 1):
        below: list[object] = []
        for value in level:
            if isinstance(value, dict | list | tuple):
                count += len(value)
                if count > limits.values:
                    raise OverLimitError.too_many(limits)
                below.extend(value.values() if isinstance(value, dict) else value)
        if not below:
            return count
        level = below
    raise OverLimitError.too_deep(limits)
