"""The rows of the table that the suite prints, as Markdown."""

from typing import NamedTuple

HEADER = "| Row | Measure | Ours | Compared with | Ratio |\n|---|---|---|---|---|"


class Row(NamedTuple):
    """One line of the table. `ratio` is None where there is nothing to compare."""

    measure: str
    ours: str
    other: str = ""
    ratio: float | None = None

    def markdown(self, name):
        """Return the line, with `name` in its first column."""
        ratio = "" if self.ratio is None else f"{number(self.ratio)}\N{MULTIPLICATION SIGN}"
        return f"| {name} | {self.measure} | {self.ours} | {self.other} | {ratio} |"


def number(value):
    """Write `value` with three digits, or with all the digits before its point."""
    if value >= 99.95:
        return f"{value:,.0f}"
    return f"{value:#.3g}" if value >= 0.001 else "0"


def failures(figures):
    """Return a note on the tasks that failed, to add to a cell. It is empty if none failed."""
    if not figures["failed"]:
        return ""
    return f" ({figures['failed']:,} failed: {' '.join(figures['error'].replace('|', '').split())})"
