"""The manual's table of what works on which agent, which decides where each test runs."""

from pathlib import Path

import pytest

from tests.harnesses.support import REAL_AGENT, STAND_IN

PAGE = Path(__file__).parents[2] / "docs" / "models.md"
COLUMNS = {"Pi": "pi", "Claude Code": "claude", "Codex": "codex", "Any other": STAND_IN}
MARKS = {"pi": pytest.mark.extended, "claude": REAL_AGENT, "codex": REAL_AGENT, STAND_IN: ()}
covered = set()


def read_table():
    """Return, for each row, whether each harness has what the row names."""
    paragraphs = PAGE.read_text().partition("## What works on which agent")[2].split("\n\n")
    lines = next(text for text in paragraphs if text.startswith("|")).splitlines()
    head, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    harnesses = [COLUMNS[title] for title in head[1:]]
    verdicts = {"yes": True, "no": False}
    return {
        row.partition("](")[0].removeprefix("["): {
            h: verdicts[cell.partition(",")[0]] for h, cell in zip(harnesses, cells, strict=True)
        }
        for row, *cells in rows
    }


TABLE = read_table()


def holds(row):
    """Run a test on each harness that has a "yes" in this row."""
    covered.add(row)
    able = [pytest.param(name, marks=MARKS[name]) for name, has in TABLE[row].items() if has]
    return pytest.mark.parametrize("harness", able)
