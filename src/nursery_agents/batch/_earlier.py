"""Which batch in the store a command goes on with. All of this may block."""

import hashlib
import re
import secrets
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import attrs

from .._resume import History, fingerprint, require_ended
from .._task import Task
from .._usage import Usage
from ..store import ChildStatus
from ..store._status import total_usage


@attrs.frozen
class Earlier:
    """What a batch has done.

    Attributes:
        finished: The indexes of the tasks that have their result.
        reworded: How many of those are matched by key, and now ask something else.
    """

    name: str
    exists: bool = False
    finished: frozenset[int] = frozenset()
    reworded: int = 0
    spent: Usage = attrs.field(factory=Usage)


def family(source: str, output: Path | None) -> str:
    """The start of the name of each batch from this source to this output."""
    stem = "-".join(re.findall(r"\w+", Path(source).stem))[:30] or "batch"
    places = repr((source, str(Path.cwd()), output and str(output)))
    return f"{stem}-{hashlib.sha256(places.encode()).hexdigest()[:6]}-"


def new_batch(family: str) -> Earlier:
    return Earlier(family + secrets.token_hex(3))


def find_batch(
    children: Sequence[ChildStatus],
    tasks: Sequence[Task[Any]],
    family: str,
    name: str | None,
    *,
    retry_failed: bool,
) -> Earlier:
    """Raises `StoreError` if it is still running."""
    batches: dict[str, list[ChildStatus]] = defaultdict(list)
    for child in children:
        if child.batch is not None:
            batches[child.batch].append(child)
    digests = [*map(fingerprint, tasks)]
    name = name or _choose(batches, {task.key for task in tasks} - {None}, set(digests), family)
    if name not in batches:
        return Earlier(name) if name else new_batch(family)
    for child in batches[name]:
        require_ended(child)
    history = History(batches[name], retry_failed=retry_failed)
    finished = {
        index: child.fingerprint != digests[index]
        for index, child in enumerate(history.claim(tasks))
        if child is not None and history.is_finished(child)
    }
    spent = total_usage(batches[name], {child.id: child for child in children}.get)
    return Earlier(name, True, frozenset(finished), sum(finished.values()), spent)


def _choose(
    batches: dict[str, list[ChildStatus]], keys: set[str | None], digests: set[str], family: str
) -> str | None:
    """The latest of this family that has any of the tasks, or else the latest with most of them.

    Keys count only within the family: any other file may also have a row "1".
    """
    latest_first = list(reversed(batches.items()))
    for name, children in latest_first:
        if name.startswith(family) and any(
            child.key in keys or child.fingerprint in digests for child in children
        ):
            return name
    for name, children in latest_first:
        theirs = {child.fingerprint for child in children}
        if 2 * len(theirs & digests) > min(len(theirs), len(digests)):
            return name
    return None
