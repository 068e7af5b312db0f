"""Reads the steps of containment.pml, and checks the lines of code that the steps cite.

`python spec/citations.py` renumbers the citations whose text has only moved within its function.
"""

import ast
import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parent.parent
MODEL = ROOT / "spec/containment.pml"

_CITATION = re.compile(r"\s*/\* (\S+) ([\w.]+):(\d+) `(.+)` \*/")
_STEP = re.compile(r'\s+step\(\w+, "(.+?)"\)')


class Citation(NamedTuple):
    """A comment in the model that names the line of code behind the next step."""

    path: str
    function: str
    line: int
    text: str

    @classmethod
    def parse(cls, line):
        """Return the citation on this line of the model, or None if the line has none."""
        match = _CITATION.fullmatch(line)
        if match is None:
            return None
        return cls(match[1], match[2], int(match[3]), match[4])

    def lines_with_its_text(self):
        """Return the numbers of the lines in the cited function that have the cited text."""
        file = ROOT / self.path
        if not file.is_file():
            return []
        source = file.read_text()
        node = ast.parse(source)
        for name in self.function.split("."):
            node = next((child for child in node.body if getattr(child, "name", "") == name), None)
            if node is None:
                return []
        lines = source.splitlines()
        return [n for n in range(node.lineno, node.end_lineno + 1) if self.text in lines[n - 1]]

    def __str__(self):
        return f"{self.path}:{self.line} {self.function}"


class Step(NamedTuple):
    """One step of the model: the words that describe the step, and its citation."""

    text: str
    citation: Citation


def read_steps(model):
    """Return the steps by their line in the model, and what is wrong with their citations."""
    steps = {}
    problems = []
    citation = None
    lines = model.splitlines()
    for number, line in enumerate(lines, 1):
        if line.lstrip().startswith("::"):
            citation = Citation.parse(lines[number - 2])
            if citation is None:
                problems.append(f"line {number} of the model is a step with no citation")
            else:
                found = citation.lines_with_its_text()
                if citation.line not in found:
                    now = f"it is now at line {found[0]}" if found else "it is gone"
                    problems.append(f"stale citation of `{citation.text}` at {citation}: {now}")
        match = _STEP.match(line)
        if match:
            steps[number] = Step(match[1], citation)
    return steps, problems


def renumbered(model):
    """Return the model, with a new number in each citation whose text is on exactly one line."""
    lines = model.splitlines(keepends=True)
    for index, line in enumerate(lines):
        old = Citation.parse(line.rstrip())
        found = [] if old is None else old.lines_with_its_text()
        if len(found) == 1:
            lines[index] = line.replace(f":{old.line} `", f":{found[0]} `", 1)
    return "".join(lines)


if __name__ == "__main__":
    MODEL.write_text(renumbered(MODEL.read_text()))
