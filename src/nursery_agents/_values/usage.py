"""The count of the tokens, dollars and turns that model calls have used."""

from collections.abc import Mapping
from typing import Final

import attrs

from .._util.public import public_in


@public_in("nursery_agents")
@attrs.frozen(kw_only=True)
class Usage:
    """What some model calls used. Two values can be added with `+`.

    Attributes:
        input_tokens: The tokens sent to the model, apart from the cached tokens.
        cache_read_tokens, cache_write_tokens: The tokens read from the provider's prompt cache, and
            written to it.
        cost: US dollars. It is 0 for a model with no price.
        turns: The number of model calls, failed calls included.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cost: float = 0.0
    turns: int = 0

    @property
    def total_tokens(self) -> int:
        """The sum of the four counts of tokens. It is computed, so JSON leaves it out."""
        return (
            self.input_tokens
            + self.output_tokens
            + self.cache_read_tokens
            + self.cache_write_tokens
        )

    def __add__(self, other: "Usage") -> "Usage":
        if other is NO_USAGE:
            return self
        return Usage(
            input_tokens=self.input_tokens + other.input_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
            cache_read_tokens=self.cache_read_tokens + other.cache_read_tokens,
            cache_write_tokens=self.cache_write_tokens + other.cache_write_tokens,
            cost=self.cost + other.cost,
            turns=self.turns + other.turns,
        )


NO_USAGE: Final = Usage()


def difference(whole: Usage, part: Usage) -> Usage:
    """Return `whole` minus `part`."""
    return Usage(**{name: n - getattr(part, name) for name, n in attrs.asdict(whole).items()})


def priced(tokens: Usage, prices: Mapping[str, float]) -> Usage:
    """Return the tokens with their cost, given prices as `Model.cost` has them."""
    millionths = (
        tokens.input_tokens * prices["input"]
        + tokens.output_tokens * prices["output"]
        + tokens.cache_read_tokens * prices.get("cache_read", prices["input"])
        + tokens.cache_write_tokens * prices.get("cache_write", prices["input"])
    )
    return attrs.evolve(tokens, cost=millionths / 1_000_000)
