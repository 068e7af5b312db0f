"""Grouping failures by stop reason, and then by what their errors have in common."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Final

import attrs

from ..._values.lifecycle import State
from ..._values.outside_faults import error_pattern
from ._child import ChildEntry

_TEST_NAME: Final = re.compile(r"::\S+")


@attrs.frozen(kw_only=True)
class Message:
    """A group of errors that differ only in details, such as paths and counts.

    Attributes:
        example: The telling line of the group's first error.
        children: The id of each child that had such an error.
    """

    example: str
    children: list[str]


@attrs.frozen(kw_only=True)
class Cause:
    """The failures with one stop reason, in groups of similar errors."""

    reason: str
    state: State
    messages: list[Message]


def find_causes(children: Iterable[ChildEntry]) -> list[Cause]:
    """Group the children that ended and did not complete, with the commonest cause first."""
    not_failures = (State.COMPLETED, "live")
    failures = [child for child in children if child.outcome not in not_failures]
    return [
        Cause(
            reason=_reason(same_reason[0]),
            state=same_reason[0].state,
            messages=[
                Message(example=alike[0].error_line, children=[child.id for child in alike])
                for alike in _group(same_reason, _pattern)
            ],
        )
        for same_reason in _group(failures, _reason)
    ]


def _group(children: list[ChildEntry], key: Callable[[ChildEntry], str]) -> list[list[ChildEntry]]:
    groups = defaultdict(list)
    for child in children:
        groups[key(child)].append(child)
    return sorted(groups.values(), key=len, reverse=True)


def _reason(child: ChildEntry) -> str:
    return child.reason or child.state


def _pattern(child: ChildEntry) -> str:
    return error_pattern(_TEST_NAME.sub("", child.error_line))
