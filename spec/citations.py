"""The model's steps, and the lines of code that they cite.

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
    path: str
    function: str
    line: int
    text: str

    @classmethod
    def parse(cls, line):
        if match := _CITATION.fullmatch(line):
            return cls(match[1], match[2], int(match[3]), match[4])
        return None

    def lines_with_its_text(self):
        """The numbers of the lines in its function that have its text."""
        if not (file := ROOT / self.path).is_file():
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
    text: str
    citation: Citation


def read_steps(model):
    """Return the steps by their line in the model, and what is wrong with their citations."""
    steps, problems, citation = {}, [], None
    lines = model.splitlines()
    for number, line in enumerate(lines, 1):
        if line.lstrip().startswith("::"):
            citation = Citation.parse(lines[number - 2])
            if citation is None:
                problems.append(f"line {number} of the model is a step with no citation")
            elif citation.line not in (found := citation.lines_with_its_text()):
                now = f"it is now at line {found[0]}" if found else "it is gone"
                problems.append(f"stale citation of `{citation.text}` at {citation}: {now}")
        if match := _STEP.match(line):
            steps[number] = Step(match[1], citation)
    return steps, problems


def renumbered(model):
    lines = model.splitlines(keepends=True)
    for index, line in enumerate(lines):
        if (old := Citation.parse(line.rstrip())) and len(found := old.lines_with_its_text()) == 1:
            lines[index] = line.replace(f":{old.line} `", f":{found[0]} `", 1)
    return "".join(lines)


if __name__ == "__main__":
    MODEL.write_text(renumbered(MODEL.read_text()))
