"""The table's rows, as Markdown."""

import operator
from typing import NamedTuple

HEADER = "| Measure | Ours | Compared with | Ratio | Target | |\n|---|---|---|---|---|---|"
_SIGNS = {"≥": operator.ge, "≤": operator.le}


class Row(NamedTuple):
    measure: str
    ours: str
    other: str = ""
    ratio: str = ""
    target: str = ""
    met: bool | None = None

    def __str__(self):
        verdict = {True: "met", False: "**missed**", None: ""}[self.met]
        return f"| {' | '.join([*self[:-1], verdict])} |"


def compare(measure, ours, other, ratio, sign, target, *, sound=True):
    """A row with a target. One in which our tasks failed is not `sound`, and so is missed."""
    if ratio is None:
        return Row(measure, ours, other, "", f"{sign} {target:g}x", False)
    met = sound and _SIGNS[sign](ratio, target)
    return Row(measure, ours, other, f"{number(ratio)}x", f"{sign} {target:g}x", met)


def number(value):
    """Three digits, or all of those before the point."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}" if value >= 0.001 else "0"


def failures(figures):
    """What to add to a cell whose tasks did not all go right."""
    if not figures["failed"]:
        return ""
    return f" ({figures['failed']:,} failed: {' '.join(figures['error'].replace('|', '').split())})"
