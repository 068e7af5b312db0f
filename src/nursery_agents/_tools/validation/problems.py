"""The problems that a validation finds, and their wording for a model."""

import json
from collections.abc import Iterator
from typing import Any, Final, NamedTuple

MAX_PROBLEMS: Final = 20
_VALUE_CHARS: Final = 120
_KEY_CHARS: Final = 60


class GaveUpError(Exception):
    """The data could not be checked within the limits. The message is for the model."""


class Problem(NamedTuple):
    """One way in which a value does not fit its schema.

    Most problems arise in a branch that does not count, so the text is made only on demand.

    Attributes:
        template: A sentence with `{}` for each of `values`.
        path: The keys and indexes that lead to the value.
    """

    template: str
    values: tuple[Any, ...]
    path: tuple[str | int, ...] = ()

    def __str__(self) -> str:
        path = "".join(map(_path_step, self.path))
        return f"${path}: {self.template.format(*map(shorten, self.values))}"


class Outcome:
    """The result of applying one schema to one value.

    Attributes:
        evaluated: The value's keys or indexes that the schema has applied a subschema to.
    """

    __slots__ = ("evaluated", "problems")

    def __init__(self) -> None:
        self.problems: list[Problem] = []
        self.evaluated: set[str | int] = set()

    def fail(self, template: str, *values: Any) -> None:
        """Add a problem with the value itself. The template has `{}` for each of `values`."""
        if len(self.problems) < MAX_PROBLEMS:
            self.problems.append(Problem(template, values))

    def mark_evaluated(self, key: str | int) -> None:
        """Note that a subschema has dealt with one item or property of the value."""
        self.evaluated.add(key)

    def forget_evaluated(self) -> None:
        """Free the memory of `evaluated`, which only the `unevaluated` keywords read."""
        self.evaluated.clear()

    def add(self, other: "Outcome") -> None:
        """Take over the outcome of another schema for the same value."""
        self.problems += other.problems[: MAX_PROBLEMS - len(self.problems)]
        self.evaluated |= other.evaluated

    def add_member(self, key: str | int, member: "Outcome") -> None:
        """Take over the outcome for one item or property of the value."""
        self.evaluated.add(key)
        for template, values, path in member.problems[: MAX_PROBLEMS - len(self.problems)]:
            self.problems.append(Problem(template, values, (key, *path)))


def shorten(value: Any) -> str:
    """Return the start of the value's `repr`, at a cost that does not grow with the value."""
    text = ""
    for piece in _pieces(value):
        text += piece
        if len(text) > _VALUE_CHARS:
            return text[:_VALUE_CHARS] + "…"
    return text


def _pieces(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield "{"
        for index, (key, item) in enumerate(value.items()):
            yield f"{', ' if index else ''}{shorten(key)}: "
            yield from _pieces(item)
        yield "}"
    elif isinstance(value, list):
        yield "["
        for index, item in enumerate(value):
            yield ", " if index else ""
            yield from _pieces(item)
        yield "]"
    else:
        yield repr(value[:_VALUE_CHARS] if isinstance(value, str) else value)


def _path_step(key: str | int) -> str:
    if isinstance(key, int):
        return f"[{key}]"
    if len(key) > _KEY_CHARS:
        key = key[:_KEY_CHARS] + "…"
    return f".{key}" if key.isidentifier() else f"[{json.dumps(key, ensure_ascii=False)}]"
