"""Limits on the depth and size of a schema and of an answer."""

from typing import Final, NamedTuple


class JsonLimits(NamedTuple):
    """How deeply JSON data may be nested, and how many values the data may have in all."""

    depth: int
    values: int


SCHEMA_LIMITS: Final = JsonLimits(depth=100, values=20_000)
ANSWER_LIMITS: Final = JsonLimits(depth=64, values=100_000)
MAX_SCHEMA_CHARS: Final = 1_000_000


class OverLimitError(ValueError):
    """JSON data is too deep or too large.

    The message is a sentence without its subject, such as "is nested more than 64 deep".
    """

    @classmethod
    def too_deep(cls, limits: JsonLimits) -> "OverLimitError":
        return cls(f"is nested more than {limits.depth} deep")

    @classmethod
    def too_many(cls, limits: JsonLimits) -> "OverLimitError":
        return cls(f"has more than {limits.values:,} values")


def count_values(data: object, limits: JsonLimits, *, depth: int = 0, others: int = 0) -> int:
    """Count the values in JSON data, or raise `OverLimitError` as soon as a limit is passed.

    For a part of larger data, pass the part's `depth` and the number of `others` outside the part.
    """
    count = 1
    level = [data]
    for _ in range(depth, limits.depth + 1):
        below: list[object] = []
        for value in level:
            if isinstance(value, dict | list | tuple):
                count += len(value)
                if others + count > limits.values:
                    raise OverLimitError.too_many(limits)
                below.extend(value.values() if isinstance(value, dict) else value)
        if not below:
            return count
        level = below
    raise OverLimitError.too_deep(limits)
