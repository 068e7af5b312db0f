"""Turning values into the text that the commands print."""

import json
import re
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Final

from .._values.harness import PI

if TYPE_CHECKING:
    from .. import Usage
    from ..store._batch_summaries import BatchSummary

_CONTROLS: Final = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_SECONDS_IN: Final = {"d": 86_400, "h": 3600, "m": 60}


def printable(text: str) -> str:
    """Spell out the control characters in `text`, so that the text cannot drive a terminal."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def json_line(value: object) -> str:
    """Return `value`, which may hold attrs classes, as one line of JSON."""
    import cattrs  # Only `--json` needs it.

    return json.dumps(cattrs.unstructure(value)) + "\n"


def describe_cost(usage: "Usage") -> str:
    """Return the cost in dollars. Tokens that were counted without a price may not be free."""
    return "no price" if usage.total_tokens and not usage.cost else f"${usage.cost:.4f}"


def describe_usage(usage: "Usage") -> str:
    return f"{usage.total_tokens:,} tokens, {describe_cost(usage)}"


def describe_age(moment: float) -> str:
    """Round the time since `moment` down to the largest unit that fits, as in 3h."""
    seconds = max(time.time() - moment, 0)
    for unit, size in _SECONDS_IN.items():
        if seconds >= size:
            return f"{int(seconds // size)}{unit}"
    return f"{int(seconds)}s"


def describe_rows(batch: "BatchSummary") -> str:
    """Return a batch's progress, as in "3 of 5 completed, 2 not started"."""
    counts = {
        "failed": batch.failed,
        "live": batch.live,
        "interrupted": batch.interrupted,
        "not started": batch.not_started,
    }
    others = (f"{count:,} {word}" for word, count in counts.items() if count)
    return ", ".join([f"{batch.completed:,} of {batch.rows:,} completed", *others])


def columns(rows: Sequence[Sequence[str]], width: int | None = None) -> str:
    """Align `rows` in columns, with one line for each row. Longer lines are cut to `width`.

    rich's `Table` is not used here. It takes 50 times as long for each row, a store may have
    thousands of children, and importing it slows the start of `status`.
    """
    from rich.cells import cell_len, set_cell_size

    cells = [[printable(" ".join(cell.split())) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    lines = []
    for row in cells:
        # Padding the last column would cost its widest cell for every row.
        line = "  ".join([*map(set_cell_size, row[:-1], widths), row[-1]]).rstrip()
        if width is not None and cell_len(line) > width:
            line = set_cell_size(line, width - 1) + "…"
        lines.append(line + "\n")
    return "".join(lines)


def without_harness_if_pi(table: Sequence[Sequence[str]]) -> Sequence[Sequence[str]]:
    """Return a table that has a header, without its column HARNESS if every row is on Pi."""
    index = table[0].index("HARNESS")
    if any(row[index] != PI for row in table[1:]):
        return table
    return [(*row[:index], *row[index + 1 :]) for row in table]
