"""Counts the tokens and the dollars that Claude Code's model calls use."""

import attrs

from ..._util.json_fields import Record, amount, object_at
from ..._values.model import Model
from ..._values.usage import Usage, difference, priced
from ..turn import Turn


class Spending:
    """The usage of one session."""

    def __init__(self, model: str | Model | None) -> None:
        self._server = model if isinstance(model, Model) and model.base_url else None
        self._counted = Usage()  # The tokens that have been counted since the last result.
        self._dollars = 0.0  # These have been counted.
        self._dollars_of_results = 0.0

    def count_call(self, usage: Record, turn: Turn) -> None:
        """Count a call's `usage`, as Anthropic's API gives it."""
        tokens = Usage(
            input_tokens=int(amount(usage, "input_tokens")),
            output_tokens=int(amount(usage, "output_tokens")),
            cache_read_tokens=int(amount(usage, "cache_read_input_tokens")),
            cache_write_tokens=int(amount(usage, "cache_creation_input_tokens")),
        )
        self._counted += tokens
        turn.count(self._priced(tokens))

    def count_cost(self, report: Record, turn: Turn) -> None:
        """Count what `costs.mjs` reports, which is the cost of the process so far."""
        if self._server is None:
            if report.get("lacksPrice") is True:
                turn.note_missing_price()
            turn.count_late(self._more_than_counted(amount(report, "dollars")))

    def count_result(self, result: Record, turn: Turn) -> None:
        """Count the cost, and the calls that were not shown, such as those for summaries."""
        by_model = object_at(result, "model_usage_since_last_result")
        tokens = Usage()
        for usage in (object_at(by_model, name) for name in by_model):
            tokens += Usage(
                input_tokens=int(amount(usage, "inputTokens")),
                output_tokens=int(amount(usage, "outputTokens")),
                cache_read_tokens=int(amount(usage, "cacheReadInputTokens")),
                cache_write_tokens=int(amount(usage, "cacheCreationInputTokens")),
            )
            # Claude Code gives a model that it does not know the price of another.
            if self._server is None and usage.get("costBasis") != "unknown":
                self._dollars_of_results += amount(usage, "costUSD")
        turn.count(self._more_than_counted(self._dollars_of_results))
        rest = attrs.asdict(difference(tokens, self._counted))
        turn.count(self._priced(Usage(**{name: max(n, 0) for name, n in rest.items()})))
        self._counted = Usage()

    def _more_than_counted(self, total: float) -> Usage:
        more = max(total - self._dollars, 0.0)
        self._dollars += more
        return Usage(cost=more)

    def _priced(self, tokens: Usage) -> Usage:
        prices = None if self._server is None else self._server.cost
        return tokens if prices is None else priced(tokens, prices)
