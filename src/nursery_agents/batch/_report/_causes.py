"""Failures, grouped by stop reason and then by what their errors have in common."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Final

import attrs

from ..._util.text import one_line
from ..._values.lifecycle import State
from ._child import ChildEntry

_MESSAGE_CHARS: Final = 200
# A path, or a word with a digit in it: a count, a time, a pid or a request's id.
_PARTICULAR: Final = re.compile(r"[\w.~-]*/[\w./-]+|[\w.,-]*\d[\w.,-]*")
# These numbers are the cause: an HTTP status, an exit code or a signal.
_CODE: Final = re.compile(r"(?:^|\b(?:status|HTTP|error):? )[45]\d\d\b|\b(?:code|signal) -?\d+")


@attrs.frozen(kw_only=True)
class Message:
    """Errors that differ only in their particulars. `example` is the first."""

    example: str
    children: list[str]


@attrs.frozen(kw_only=True)
class Cause:
    reason: str
    state: State
    messages: list[Message]


def find_causes(children: Iterable[ChildEntry]) -> list[Cause]:
    """Of the tasks that ended and did not complete. The commonest come first."""
    failures = [c for c in children if c.outcome not in (State.COMPLETED, "live", "replaced")]
    return [
        Cause(
            reason=_reason(same_reason[0]),
            state=same_reason[0].state,
            messages=[
                Message(example=_message(alike[0]), children=[child.id for child in alike])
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


def _message(child: ChildEntry) -> str:
    return one_line(child.error.text, _MESSAGE_CHARS)


def _pattern(child: ChildEntry) -> str:
    message = _message(child)
    return " ".join([*_CODE.findall(message), _PARTICULAR.sub("#", message)])
