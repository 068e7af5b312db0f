"""Batches in a store: their children, their runs, and which run may start which task.

Everything here may block.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Final, Literal, NamedTuple, TypeAlias

import attrs

from .._values.identity import Identity
from .._values.lifecycle import FAILED_STATES, State, StopReason
from .._values.outside_faults import find_outside_fault
from .._values.result import Result
from .._values.usage import Usage
from .._values.verdicts import is_verdict
from ._database import BATCH_PREFIX, BATCH_PREFIX_CHARS, StoreError
from ._decoding import decode_identity
from ._encoding import encode
from ._reader import Reader, Row
from ._status import ChildStatus, total_usage

RunState: TypeAlias = Literal["open", "stopped", "finished"]
RUN_STATEMENT: Final = (
    "INSERT INTO runs (id, owner, batch, resumes, state) VALUES {} "
    "ON CONFLICT (id) DO UPDATE SET state = excluded.state"
)
# This condition holds for the children of the batch whose `batch_field` is the query's parameter.
IN_BATCH: Final = (
    f"{BATCH_PREFIX} BETWEEN substr(?1, 1, {BATCH_PREFIX_CHARS}) "
    f"AND substr(?1, 1, {BATCH_PREFIX_CHARS}) || char(128) AND instr(status, ?1)"
)
_OF_CHILD: Final = (
    "identity, id IN (SELECT child FROM results) FROM children LEFT JOIN identities ON child = id"
)
_CHILDREN: Final = f"SELECT owner, status, {_OF_CHILD} WHERE {IN_BATCH} ORDER BY number"


@attrs.frozen
class Run:
    """One block of a group or a map. A run is "finished" if it has left nothing for a resume."""

    id: str
    owner: str
    batch: str
    resumes: bool
    state: RunState = "open"

    @property
    def row(self) -> tuple[object, ...]:
        return self.id, self.owner, encode(self.batch), self.resumes, self.state


class RunOverlap(NamedTuple):
    """What tells which other runs of a batch overlap with one run.

    Attributes:
        own: The run's number. Every run with a higher number began later.
        earlier: The numbers of the runs that were still live when this run began.
    """

    own: int
    earlier: frozenset[int]


class BatchChild(NamedTuple):
    """A stored child of a batch, with what a resume must know about the child.

    Attributes:
        identity: None for a child that was stored with schema 1.
        is_verdict: The task has completed or has failed by itself, so a resume keeps the result.
        may_go_on: A child that runs the task again may go on in this child's conversation.
    """

    owner: str
    status: ChildStatus
    identity: Identity | None
    has_result: bool
    is_verdict: bool
    may_go_on: bool

    @property
    def is_resolution(self) -> bool:
        """Whether a merge has started the child, to make the work of its row fit."""
        return self.identity is not None and self.identity.sent_back_by == "merge"

    @property
    def is_withdrawn(self) -> bool:
        return self.identity is not None and self.identity.is_withdrawn

    @property
    def can_stand_for_row(self) -> bool:
        """Whether the child has taken the place of the child that it replaces.

        A revision does so once its agent has worked and has a verdict, even a failure, since the
        user has rejected the earlier work. Nobody has rejected the work that a merge sends back, so
        that work stands until the new child completes.
        """
        if self.is_resolution:
            return self.status.state is State.COMPLETED
        is_revision = self.identity is not None and self.identity.sent_back_by is not None
        return not is_revision or (self.is_verdict and self.status.usage.turns > 0)


class BatchSnapshot(NamedTuple):
    """The children of a batch, all of which had ended, and the batch's version at that time."""

    children: Sequence[BatchChild]
    version: int


def read_version(reader: Reader, name: str) -> int:
    """Return a hash of the records of a batch's children, which is valid only in this process."""
    return hash(tuple(map(hash, reader.execute(_CHILDREN, [batch_field(name)]))))


def read_children(reader: Reader, name: str | None) -> list[BatchChild]:
    """Return the children of the batch `name`, or with None of every batch, oldest first."""
    return [
        _make_child(reader, reader.make_row(owner, status), *more)
        for owner, status, *more in reader.execute(_CHILDREN, [batch_field(name)])
    ]


def read_batch_child(reader: Reader, row: Row) -> BatchChild:
    """Return the child of a batch whose status has been read already."""
    more = reader.execute(f"SELECT {_OF_CHILD} WHERE id = ?", [row.status.id]).fetchone()
    return _make_child(reader, row, *more)


def _make_child(reader: Reader, row: Row, identity_text: str | None, has_result: int) -> BatchChild:
    status = row.status
    identity = None if identity_text is None else reader.decode(identity_text, decode_identity)
    failure = reader.result(status.id) if status.state in FAILED_STATES else None
    has_outside_fault = failure is not None and find_outside_fault(failure) is not None
    is_excused = has_outside_fault and identity is not None and identity.is_in_streak
    has_verdict = not is_excused and _has_verdict(status, failure)
    may_go_on = has_outside_fault or not has_verdict
    return BatchChild(row.owner, status, identity, bool(has_result), has_verdict, may_go_on)


def _has_verdict(status: ChildStatus, failure: Result[Any] | None) -> bool:
    """Whether a resume keeps the child's result.

    With a stop reason from a later version, the state decides. Completed work is kept. A failure
    may have had a cause outside the task, such as a lost machine, so the task runs again.
    """
    if status.stop_reason is StopReason.UNKNOWN:
        return status.state is State.COMPLETED
    return is_verdict(status.stop_reason, status.summary, failure)


def write_identities(reader: Reader, identities: Mapping[str, Identity]) -> None:
    """Replace the identities of stored children, which are given by their ids."""
    for child, identity in identities.items():
        query = "UPDATE identities SET identity = ? WHERE child = ?"
        reader.execute(query, [encode(identity), child])


def batch_field(name: str | None) -> str:
    """Return the JSON text by which a status names the batch, or with None any batch.

    The text cannot occur inside a string, where JSON would escape the quotes.
    """
    return '"batch":"' if name is None else f'"batch":{encode(name)}'


def read_runs(reader: Reader) -> list[Run]:
    """Return all runs, oldest first."""
    rows = reader.execute("SELECT id, owner, batch, resumes, state FROM runs ORDER BY number")
    return [
        Run(id_, owner, json.loads(batch), bool(resumes), state)
        for id_, owner, batch, resumes, state in rows
    ]


def program_of(runs: Collection[Run], batches: Iterable[str], owners: Iterable[str]) -> set[str]:
    """Return all supervisors of the program that ran `batches`. `owners` are some of them.

    A supervisor belongs to the program if it ran one of `batches`, or ran a batch that another
    supervisor of the program resumed.
    """
    owners_of = defaultdict(set)
    resumed_by = defaultdict(set)
    for run in runs:
        owners_of[run.batch].add(run.owner)
        if run.resumes:
            resumed_by[run.owner].add(run.batch)
    found: set[str] = set()
    pending = [*owners, *(owner for batch in batches for owner in owners_of.pop(batch, ()))]
    while pending:
        owner = pending.pop()
        found.add(owner)
        for batch in resumed_by.pop(owner, ()):
            pending += owners_of.pop(batch, ())
    return found


def read_batch_to_resume(
    reader: Reader, name: str, earlier: BatchSnapshot | None = None
) -> Sequence[BatchChild]:
    """Return the children of a batch to resume, which are `earlier`'s if nothing has changed.

    Raises `StoreError` if a child ended in a state that this version does not know.
    """
    if earlier is not None and earlier.version == read_version(reader, name):
        children = earlier.children
    else:
        children = read_children(reader, name)
    require_known_endings(children)
    return children


def read_program_spend(
    reader: Reader, name: str, children: Collection[BatchChild], *, but_for: str | None = None
) -> dict[str, Usage]:
    """Return what each supervisor spent, in the program that ran the batch with `children`."""
    owners = program_of(read_runs(reader), [name], {child.owner for child in children})
    by_owner = defaultdict(list)
    for child in children:
        if child.owner != but_for:
            by_owner[child.owner].append(child.status)
    for owner, status in reader.rows_of(owners - {but_for}, without=batch_field(name)):
        by_owner[owner].append(status)
    return {owner: total_usage(each, reader.status) for owner, each in by_owner.items()}


def require_known_endings(children: Collection[BatchChild]) -> None:
    """Refuse to guess. A rerun might pay twice, and keeping the result might leave work undone."""
    replaced = {child.status.replaces for child in children}
    for status in (child.status for child in children):
        if status.state is State.UNKNOWN and status.id not in replaced:
            raise StoreError(
                f"the batch {status.batch!r} cannot be resumed: a later version of nursery-agents "
                f"ended its child {status.id} in a state that this version does not know. Upgrade, "
                "or start a new batch"
            )


def live_runs(reader: Reader, name: str) -> dict[int, str]:
    """Return the owner of each live run of the batch, by the run's number."""
    query = "SELECT number, owner FROM runs WHERE batch = ? AND state = 'open'"
    rows = reader.execute(query, [encode(name)]).fetchall()
    return {number: owner for number, owner in rows if reader.sockets.is_alive(owner)}


def live_children(reader: Reader, name: str) -> dict[str, str]:
    """Return the owner of each live child of the batch, by the child's id."""
    query = "SELECT id, owner FROM children WHERE NOT ended AND instr(status, ?)"
    return dict(reader.execute(f"{query} AND NOT is_dead(owner)", [batch_field(name)]).fetchall())


def begin_run(reader: Reader, run: Run) -> RunOverlap:
    """Store a new run, and return what `claim_tasks` needs to find the runs that overlap it."""
    earlier = frozenset(live_runs(reader, run.batch))
    number = reader.execute(RUN_STATEMENT.format("(?, ?, ?, ?, ?)"), run.row).lastrowid
    assert number is not None
    return RunOverlap(number, earlier)


def require_sole_supervisor(reader: Reader, name: str, owner: str) -> None:
    """Raise `StoreError` if another supervisor than `owner` has the group `name` open."""
    others = set(live_runs(reader, name).values()) - {owner}
    if others:
        raise StoreError(
            f"the group {name!r} is open in another supervisor, in process "
            f"{min(others).partition('-')[0]}. A group that resumes or has a budget can be open "
            "in only one supervisor at a time"
        )


def claim_tasks(reader: Reader, run: Run, overlap: RunOverlap, tasks: Collection[str]) -> None:
    """Reserve `tasks` for `run`. Raises `StoreError` if an overlapping run has reserved any.

    The other run may have ended since, but `run` read the batch too early to know its results.
    """
    query = "SELECT number, owner FROM claims JOIN runs ON run = number WHERE task = ?"
    for task in tasks:
        for number, owner in reader.execute(query, [task]).fetchall():
            if owner != run.owner and (number in overlap.earlier or number > overlap.own):
                raise StoreError(explain_taken_batch(run.batch, owner))
        reader.execute("REPLACE INTO claims VALUES (?, ?)", [task, overlap.own])


def explain_taken_batch(batch: str, owner: str) -> str:
    """Return the error message for a batch whose tasks the supervisor `owner` has taken."""
    return (
        f"the batch {batch!r} is still running: process {owner.partition('-')[0]} has taken the "
        "same tasks. Let that end, or stop it, before you resume"
    )


def read_launches(reader: Reader) -> dict[str, dict[str, Any]]:
    """Return what the `batch` command noted about each batch. The latest to run comes last."""
    rows = reader.execute("SELECT batch, launch FROM launches ORDER BY rowid")
    return {json.loads(batch): reader.decode(launch, dict) for batch, launch in rows}


def write_launch(reader: Reader, batch: str, launch: dict[str, Any]) -> None:
    reader.execute("REPLACE INTO launches VALUES (?, ?)", [encode(batch), encode(launch)])
