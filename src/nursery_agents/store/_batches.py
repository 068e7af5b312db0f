"""Batches in a store: their children, their runs, and who may run what. All of this may block."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any, Final, Literal, NamedTuple, TypeAlias

import attrs

from .._values.identity import Identity
from .._values.usage import Usage
from .._values.verdicts import MAY_BE_KILLED, is_verdict
from ._database import StoreError, encode
from ._reader import Reader
from ._status import ChildStatus, total_usage

RunState: TypeAlias = Literal["open", "stopped", "finished"]
RUN_STATEMENT: Final = (
    "INSERT INTO runs (id, owner, batch, resumes, state) VALUES {} "
    "ON CONFLICT (id) DO UPDATE SET state = excluded.state"
)


@attrs.frozen
class Run:
    """One `map` over a batch. It is "finished" if it left nothing for a resume to do."""

    id: str
    owner: str
    batch: str
    resumes: bool
    state: RunState = "open"

    @property
    def row(self) -> tuple[object, ...]:
        return self.id, self.owner, encode(self.batch), self.resumes, self.state


class Rivals(NamedTuple):
    """The numbers of a run, and of the others that were at work on its batch when it began."""

    own: int
    earlier: frozenset[int]


class BatchChild(NamedTuple):
    """`identity` is None for a child that was stored with schema 1."""

    owner: str
    status: ChildStatus
    identity: Identity | None
    has_result: bool
    is_verdict: bool


def read_children(reader: Reader, name: str | None) -> list[BatchChild]:
    """Those of the batch `name` or, with None, of any batch. The oldest comes first."""
    query = (
        "SELECT owner, status, identity, id IN (SELECT child FROM results) FROM children "
        "LEFT JOIN identities ON child = id WHERE instr(status, ?) ORDER BY number"
    )
    children = []
    for owner, text, identity, has_result in reader.execute(query, [_mention(name)]).fetchall():
        status = reader.judge(owner, text).status
        result = reader.result(status.id) if status.stop_reason in MAY_BE_KILLED else None
        known = None if identity is None else reader.decode(identity, Identity)
        verdict = is_verdict(status.stop_reason, status.summary, result)
        children.append(BatchChild(owner, status, known, bool(has_result), verdict))
    return children


def _mention(name: str | None) -> str:
    """How a status names its batch. Inside a string, JSON escapes these quotes."""
    return '"batch":"' if name is None else f'"batch":{encode(name)}'


def read_runs(reader: Reader) -> list[Run]:
    """The oldest comes first."""
    rows = reader.execute("SELECT id, owner, batch, resumes, state FROM runs ORDER BY number")
    return [
        Run(id_, owner, json.loads(batch), bool(resumes), state)
        for id_, owner, batch, resumes, state in rows
    ]


def program_of(runs: Collection[Run], batches: Iterable[str], owners: Iterable[str]) -> set[str]:
    """All supervisors of the program that has `batches`, of which `owners` are some.

    Those are the supervisors that ran such a batch, or another batch that one of them resumed.
    """
    owners_of, resumed_by = defaultdict(set), defaultdict(set)
    for run in runs:
        owners_of[run.batch].add(run.owner)
        if run.resumes:
            resumed_by[run.owner].add(run.batch)
    found: set[str] = set()
    pending = [*owners, *(owner for batch in batches for owner in owners_of.pop(batch, ()))]
    while pending:
        found.add(owner := pending.pop())
        pending += (
            each for batch in resumed_by.pop(owner, ()) for each in owners_of.pop(batch, ())
        )
    return found


def recall(reader: Reader, name: str) -> tuple[list[BatchChild], dict[str, Usage]]:
    """The children of a batch, and all that each supervisor of its program has spent."""
    children = read_children(reader, name)
    owners = program_of(read_runs(reader), [name], {child.owner for child in children})
    by_owner = defaultdict(list)
    for child in children:
        by_owner[child.owner].append(child.status)
    for owner, status in reader.rows_of(owners, without=_mention(name)):
        by_owner[owner].append(status)
    return children, {owner: total_usage(each, reader.status) for owner, each in by_owner.items()}


def live_runs(reader: Reader, name: str) -> dict[int, str]:
    """The owner of each run that is at work on the batch, by the run's number."""
    query = "SELECT number, owner FROM runs WHERE batch = ? AND state = 'open'"
    rows = reader.execute(query, [encode(name)]).fetchall()
    return {number: owner for number, owner in rows if reader.sockets.is_alive(owner)}


def begin_run(reader: Reader, run: Run) -> Rivals:
    earlier = frozenset(live_runs(reader, run.batch))
    number = reader.execute(RUN_STATEMENT.format("(?, ?, ?, ?, ?)"), run.row).lastrowid
    assert number is not None
    return Rivals(number, earlier)


def claim_tasks(reader: Reader, run: Run, rivals: Rivals, tasks: Collection[str]) -> None:
    """Raises `StoreError` if another supervisor has taken any of them since `run` looked.

    That one may have ended since, but `run` knows nothing of its results.
    """
    query = "SELECT number, owner FROM claims JOIN runs ON run = number WHERE task = ?"
    for task in tasks:
        for number, owner in reader.execute(query, [task]).fetchall():
            if owner != run.owner and (number in rivals.earlier or number > rivals.own):
                raise StoreError(explain_rival(run.batch, owner))
        reader.execute("REPLACE INTO claims VALUES (?, ?)", [task, rivals.own])


def explain_rival(batch: str, owner: str) -> str:
    return (
        f"the batch {batch!r} is still running: process {owner.partition('-')[0]} has taken the "
        "same tasks. Let that end, or stop it, before you resume"
    )


def read_launches(reader: Reader) -> dict[str, dict[str, Any]]:
    """What the `batch` command noted of each of its batches. The latest to run comes last."""
    rows = reader.execute("SELECT batch, launch FROM launches ORDER BY rowid")
    return {json.loads(batch): json.loads(launch) for batch, launch in rows}


def write_launch(reader: Reader, batch: str, launch: dict[str, Any]) -> None:
    reader.execute("REPLACE INTO launches VALUES (?, ?)", [encode(batch), encode(launch)])
