"""Finding the stored batch that the `batch` command resumes. Every function here may block."""

import hashlib
import re
import secrets
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, Final

import attrs

from .._persistence.fingerprints import digest_cells, fingerprint
from .._persistence.resume import require_ended
from .._values.task import Task, row_of
from .._values.usage import Usage
from ..store import StoreError
from ..store._batch_rows import read_batch_names
from ..store._batches import (
    BatchChild,
    BatchSnapshot,
    explain_taken_batch,
    live_runs,
    read_children,
    read_launches,
    read_program_spend,
    read_version,
    require_known_endings,
)
from ..store._reader import Reader

_NAMED_CANDIDATES: Final = 10


class WhichBatchError(ValueError):
    """No batch came from this command, but others have its tasks, so the user must name one."""


@attrs.frozen
class BatchHistory:
    """A batch's name, and what the batch has done in its earlier launches.

    Attributes:
        exists: Whether the store knows the batch.
        bases: The commit that each checkout's base was fixed at, as the last launch noted.
        old_bases: For a batch of store schema 1, the commit for each task's folder and base.
    """

    name: str
    exists: bool = False
    snapshot: BatchSnapshot | None = None
    spent: Usage = attrs.field(factory=Usage)
    bases: Mapping[str, str] = attrs.field(factory=dict)
    old_bases: Mapping[tuple[str, str | None], str] = attrs.field(factory=dict)


def name_prefix(source: str, output: Path | None) -> str:
    """Return the prefix of the name of every batch with this source, folder and output."""
    stem = "-".join(re.findall(r"\w+", Path(source).stem))[:30] or "batch"
    paths = repr((source, str(Path.cwd()), None if output is None else str(output)))
    return f"{stem}-{hashlib.sha256(paths.encode()).hexdigest()[:6]}-"


def new_batch(prefix: str) -> BatchHistory:
    """Return a batch that has done nothing yet, with a random name that starts with `prefix`."""
    return BatchHistory(prefix + secrets.token_hex(3))


def find_batch(
    reader: Reader, tasks: Sequence[Task[Any]], prefix: str, name: str | None
) -> BatchHistory:
    """Return the batch called `name`, or else the batch that fits the tasks, or else a new batch.

    Raises:
        WhichBatchError: If the user has to name the batch.
        StoreError: If the batch is still running.
    """
    launches = read_launches(reader)
    children_of = cache(partial(read_children, reader))
    name = name or _choose(_with_prefix(reader, launches, prefix), children_of, tasks)
    if name is None:
        _require_no_batch_with_same_tasks(reader, launches, tasks)
        return new_batch(prefix)
    children = children_of(name)
    require_known_endings(children)
    spent = read_program_spend(reader, name, children)
    for child in children:
        require_ended(child.status)
    for owner in live_runs(reader, name).values():
        raise StoreError(explain_taken_batch(name, owner))
    return BatchHistory(
        name,
        exists=bool(children) or name in launches,
        snapshot=BatchSnapshot(children, read_version(reader, name)),
        spent=sum(spent.values(), Usage()),
        bases=launches.get(name, {}).get("bases", {}),
        old_bases={} if name in launches else _bases_in_results(reader, children),
    )


def _with_prefix(
    reader: Reader, launches: Mapping[str, Mapping[str, Any]], prefix: str
) -> list[str]:
    """Return the names of the batches with this prefix, with the latest first.

    A batch that the user named has its prefix in the note of its launch, under the key "family".
    """
    return [
        name
        for name in dict.fromkeys([*reversed(list(launches)), *read_batch_names(reader)])
        if name.startswith(prefix) or launches.get(name, {}).get("family") == prefix
    ]


def _choose(
    names: Sequence[str],
    children_of: Callable[[str], Sequence[BatchChild]],
    tasks: Sequence[Task[Any]],
) -> str | None:
    """Name the first of these batches that has any of the tasks, or else any of their rows."""
    fingerprint_at = cache(lambda index: fingerprint(tasks[index]))
    for name in names:
        stored = {child.status.fingerprint for child in children_of(name)}
        # A batch with no child was killed as it began, and fits any tasks.
        if not stored or not stored.isdisjoint(map(fingerprint_at, range(len(tasks)))):
            return name
    return next((name for name in names if _may_have_rows(children_of(name), tasks)), None)


def _require_no_batch_with_same_tasks(
    reader: Reader, launches: Mapping[str, object], tasks: Sequence[Task[Any]]
) -> None:
    batches: dict[str, list[BatchChild]] = defaultdict(list)
    for child in read_children(reader, None):
        batches[child.status.batch or ""].append(child)
    digests = set(map(fingerprint, tasks))
    latest_first = dict.fromkeys([*reversed(list(launches)), *reversed(batches)])
    candidates = [name for name in latest_first if _has_most(batches[name], digests)]
    if candidates:
        lines = [f"  {name}: {_describe(batches[name])}" for name in candidates[:_NAMED_CANDIDATES]]
        raise WhichBatchError(
            "no batch has come from this file and folder to this output. To go on with one of "
            "these, which have the same tasks, give its --name. To start anew, leave out --resume\n"
            + "\n".join(lines)
        )


def _may_have_rows(children: Sequence[BatchChild], tasks: Sequence[Task[Any]]) -> bool:
    """Whether any of the children may have come from the same row as one of the tasks."""
    keys = {task.key for task in tasks} - {None}
    if any(child.status.key in keys for child in children):
        return True
    # Store schema 1 does not say which row a child is from, unless the row has a key.
    if any(not child.identity and not child.status.key for child in children):
        return True
    identities = [child.identity for child in children if child.identity]
    stored = {(identity.cell_names, identity.cells) for identity in identities}
    rows = [row for row in map(row_of, tasks) if row is not None]
    used = {names for names, _ in stored}
    return any((names, digest_cells(row.cell, names)) in stored for names in used for row in rows)


def _has_most(children: Sequence[BatchChild], digests: set[str]) -> bool:
    """Whether the children and `digests` share over half of the smaller side's fingerprints."""
    stored = {child.status.fingerprint for child in children}
    return 2 * len(stored & digests) > min(len(stored), len(digests))


def _describe(children: Sequence[BatchChild]) -> str:
    finished = [child for child in children if child.is_verdict]
    return f"{len(finished):,} finished, in {children[0].status.cwd}"


def _bases_in_results(
    reader: Reader, children: Sequence[BatchChild]
) -> dict[tuple[str, str | None], str]:
    """Return the commit for each folder and base, from the first result in each folder."""
    firsts = {child.status.cwd: child for child in reversed(children) if child.has_result}
    results = filter(None, (reader.result(child.status.id) for child in firsts.values()))
    return {
        (result.task.cwd, result.task.worktree_base): result.changes.base
        for result in results
        if result.changes
    }
