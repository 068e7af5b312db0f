"""Which batch in the store a command goes on with. All of this may block."""

import hashlib
import re
import secrets
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Final

import attrs

from .._persistence.fingerprints import digest_cells, fingerprint
from .._persistence.resume import require_ended
from .._values.task import Task
from .._values.usage import Usage
from ..store import StoreError
from ..store._batches import (
    BatchChild,
    explain_rival,
    live_runs,
    read_children,
    read_launches,
    recall,
)
from ..store._reader import Reader

_NAMED_CANDIDATES: Final = 10


class WhichBatchError(ValueError):
    """Only the user can say which batch is meant."""


@attrs.frozen
class Earlier:
    """What a batch has done.

    Attributes:
        bases: The commit that it fixed for each checkout and base, as its last launch noted them.
        old_bases: For a batch of store schema 1, the commit for each task's folder and base.
    """

    name: str
    exists: bool = False
    children: Sequence[BatchChild] = ()
    spent: Usage = attrs.field(factory=Usage)
    bases: Mapping[str, str] = attrs.field(factory=dict)
    old_bases: Mapping[tuple[str, str | None], str] = attrs.field(factory=dict)


def family(source: str, output: Path | None) -> str:
    """The start of the name of each batch from this source to this output."""
    stem = "-".join(re.findall(r"\w+", Path(source).stem))[:30] or "batch"
    places = repr((source, str(Path.cwd()), output and str(output)))
    return f"{stem}-{hashlib.sha256(places.encode()).hexdigest()[:6]}-"


def new_batch(family: str) -> Earlier:
    return Earlier(family + secrets.token_hex(3))


def find_batch(
    reader: Reader, tasks: Sequence[Task[Any]], family: str, name: str | None
) -> Earlier:
    """Raises `WhichBatchError`, or `StoreError` if the batch is still running."""
    launches = read_launches(reader)
    if (name := name or _choose(reader, launches, tasks, family)) is None:
        return new_batch(family)
    children, spent = recall(reader, name)
    for child in children:
        require_ended(child.status)
    for owner in live_runs(reader, name).values():
        raise StoreError(explain_rival(name, owner))
    return Earlier(
        name,
        exists=bool(children) or name in launches,
        children=children,
        spent=sum(spent.values(), Usage()),
        bases=launches.get(name, {}).get("bases", {}),
        old_bases={} if name in launches else _bases_in_results(reader, children),
    )


def _choose(
    reader: Reader,
    launches: Mapping[str, Mapping[str, Any]],
    tasks: Sequence[Task[Any]],
    family: str,
) -> str | None:
    """The latest batch of this family that has any of the tasks, or else any of their rows."""
    batches: dict[str, list[BatchChild]] = defaultdict(list)
    for child in read_children(reader, None):
        batches[child.status.batch or ""].append(child)
    latest_first = list(dict.fromkeys([*reversed(list(launches)), *reversed(batches)]))
    kin = [
        name
        for name in latest_first
        if name.startswith(family) or launches.get(name, {}).get("family") == family
    ]
    digests = set(map(fingerprint, tasks))
    for name in kin:  # One with no child was killed as it began.
        if not batches[name] or any(each.status.fingerprint in digests for each in batches[name]):
            return name
    for name in kin:
        if _may_have_rows(batches[name], tasks):
            return name
    candidates = [name for name in latest_first if _has_most(batches[name], digests)]
    if candidates:
        lines = [f"  {name}: {_describe(batches[name])}" for name in candidates[:_NAMED_CANDIDATES]]
        raise WhichBatchError(
            "no batch has come from this file and folder to this output. To go on with one of "
            "these, which have the same tasks, give its --name. To start anew, leave out --resume\n"
            + "\n".join(lines)
        )
    return None


def _may_have_rows(children: Sequence[BatchChild], tasks: Sequence[Task[Any]]) -> bool:
    """Store schema 1 does not say which row a child is from, unless the row has a key."""
    keys = {task.key for task in tasks} - {None}
    if any(c.status.key in keys or not (c.identity or c.status.key) for c in children):
        return True
    stored = {(c.identity.cell_names, c.identity.cells) for c in children if c.identity}
    rows = [task._row for task in tasks if task._row]
    used = {names for names, _ in stored}
    return any((names, digest_cells(row.cell, names)) in stored for names in used for row in rows)


def _has_most(children: Sequence[BatchChild], digests: set[str]) -> bool:
    theirs = {child.status.fingerprint for child in children}
    return 2 * len(theirs & digests) > min(len(theirs), len(digests))


def _describe(children: Sequence[BatchChild]) -> str:
    finished = sum(child.is_verdict for child in children)
    return f"{finished:,} finished, in {children[0].status.cwd}"


def _bases_in_results(
    reader: Reader, children: Sequence[BatchChild]
) -> dict[tuple[str, str | None], str]:
    firsts = {child.status.cwd: child for child in reversed(children) if child.has_result}
    results = filter(None, (reader.result(child.status.id) for child in firsts.values()))
    return {(r.task.cwd, r.task.worktree_base): r.changes.base for r in results if r.changes}
