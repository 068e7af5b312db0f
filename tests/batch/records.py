"""Building stores whose children have chosen times, which no real supervisor could give."""

import itertools
import json
import re
import subprocess
from contextlib import closing

import attrs

from nursery_agents import Changes, Result, State, StopReason, Task, Transition, Usage, events
from nursery_agents._util.text import one_line
from nursery_agents._values.identity import Identity
from nursery_agents._values.task_record import record_task
from nursery_agents._values.timeouts import Limits
from nursery_agents._workspace.branches.merge_notes import write_merge_message
from nursery_agents.store import ChildStatus
from nursery_agents.store._database import open_for_writing, transaction
from nursery_agents.store._encoding import encode

EPOCH = 1_772_488_800  # Monday 2 March 2026, 22:00 UTC.
GONE = "99999999-1-00000000"  # An owner with no socket, and a pid above the highest.
_TASK = record_task(Task("task"), "/repo", Limits(), None, {})
_NUMBERS = itertools.count(1)


def event(kind, at, **fields):
    return kind(child_id="", at=EPOCH + at, **fields)


def call(start, end, command="ls", *, name="bash", output="fine", error=None, call_id=None):
    """Return the events of one tool call. With no `end`, the call never returned."""
    call_id = call_id or f"call-{next(_NUMBERS)}"
    log = [event(events.ToolStarted, start, call_id=call_id, name=name, arguments={"a": command})]
    if end is not None:
        ended = {"preview": error or output, "is_error": error is not None}
        log.append(event(events.ToolEnded, end, call_id=call_id, **ended))
    return log


def reply(at, cost, text=""):
    usage = Usage(cost=cost, turns=1)
    return event(events.MessageEnded, at, role="assistant", text=text, message={}, usage=usage)


@attrs.frozen
class Record:
    """All that a store holds about one child."""

    status: ChildStatus
    task: object
    result: Result | None
    log: list
    sent_back_by: str | None = None

    @property
    def id(self):
        return self.status.id


def record(
    key="task",
    reason="finished",
    *,
    start=0,
    end=10,
    moves=None,
    prompt="Do it",
    output="Done",
    error=None,
    cost=0.0,
    usage=None,
    log=(),
    task=None,
    result=None,
    sent_back_by=None,
    **status,
):
    """Return one child's record. A child with no `reason` is an orphan.

    Times count from `EPOCH`. `moves` are the child's transitions before its end.
    """
    reason = StopReason(reason) if reason else None
    moves = moves or [("queued", start), ("starting", start), ("running", start)]
    moves = [*moves, (reason.state, end)] if reason else moves
    shared = {
        "id": status.pop("id", f"{next(_NUMBERS):012x}"),
        "state": State(moves[-1][0]),
        "stop_reason": reason,
        "transitions": tuple(Transition(State(state), EPOCH + at) for state, at in moves),
        "usage": usage or Usage(cost=cost, input_tokens=100, turns=1),
        "runtime": "subprocess",
    }
    task = attrs.evolve(_TASK, prompt=prompt, key=key, **(task or {}))
    ending = {"messages": (), "model": "scripted/scripted-1", "stderr": "", **(result or {})}
    unused = dict.fromkeys(["parent", "agent", "agent_file", "session", "pid", "pid_start"])
    stored_result = None
    if reason:
        stored_result = Result(
            **shared,
            **ending,
            task=task,
            error=error,
            output=output,
            messages_dropped=0,
            exit_code=0,
            cancelled_by=None,
        )
    return Record(
        ChildStatus(
            **shared,
            **{**unused, **status},
            supervisor_pid=4242,
            summary=one_line(error or output, 200),
            prompt=one_line(prompt, 200),
            key=key,
            context="independent",
            cwd=task.cwd,
            detached=False,
            last_event_at=EPOCH + end,
        ),
        task,
        stored_result,
        list(log),
        sent_back_by,
    )


def with_branches(folder, files, merged=(), into="all"):
    """Make a repository in `folder`, and return the records with a branch each.

    `files` has pairs of a record and the text of the one file that its branch adds. The branch
    `into` has the work of the records whose ids are in `merged`, as `merge` would leave it.
    """

    def commit(branch, message, start="", change=b""):
        head = f"commit refs/heads/{branch}\ncommitter A <a@localhost> {EPOCH} +0000\n"
        return head.encode() + sized(message) + start.encode() + change

    def sized(data):
        return b"data %d\n%s\n" % (len(data), data)

    def add_file(each, text):
        return f"M 644 inline {each.id}.txt\n".encode() + sized(text.encode())

    def git(*arguments, stdin=b""):
        return subprocess.check_output(["git", "-C", folder, *arguments], input=stdin).decode()

    folder.mkdir()
    git("init", "--quiet", "--initial-branch=main")
    stream = [commit("main", b"Start")]
    for each, text in files:
        start = "from refs/heads/main\n"
        stream.append(commit(f"nursery-agents/{each.id}", b"Work", start, add_file(each, text)))
    git("fast-import", "--quiet", stdin=b"".join(stream))
    listing = git("for-each-ref", "--format=%(refname:short) %(objectname)")
    tips = dict(map(str.split, listing.splitlines()))
    stream = [f"reset refs/heads/{into}\nfrom {tips['main']}\n".encode()]
    records = []
    for each, text in files:
        branch = f"nursery-agents/{each.id}"
        if each.id in merged:
            message = write_merge_message("Merge", {each.id: tips[branch]})
            stream.append(commit(into, message, change=add_file(each, text)))
        size = {"files": 1, "insertions": text.count("\n")}
        changes = Changes(base=tips["main"], branch=branch, commit=tips[branch], **size)
        task = attrs.evolve(each.task, cwd=str(folder))
        result = attrs.evolve(each.result, task=task, changes=changes)
        records.append(attrs.evolve(each, task=task, result=result))
    git("fast-import", "--quiet", stdin=b"".join(stream))
    return records


def write_store(path, records, launches=None):
    """Write a store. `launches` has what the `batch` command noted, by the batch's name."""
    with closing(open_for_writing(path)) as connection, transaction(connection, writes=True):
        for batch, launch in (launches or {}).items():
            connection.execute(
                "INSERT INTO launches VALUES (?, ?)", (encode(batch), encode(launch))
            )
        for each in records:
            status = each.status
            row = (each.id, GONE, status.state.is_terminal, status.last_event_at, encode(status))
            connection.execute("INSERT INTO children VALUES (NULL, ?, ?, NULL, ?, ?, ?)", row)
            identity = each.sent_back_by and Identity(
                parts={}, metadata="", sent_back_by=each.sent_back_by
            )
            values = {"tasks": each.task, "results": each.result, "identities": identity}
            for table, value in values.items():
                if value is not None:
                    statement = f"INSERT INTO {table} VALUES (?, ?)"
                    connection.execute(statement, (each.id, encode(value)))
            log = [(each.id, n, n, encode(event)) for n, event in enumerate(each.log)]
            connection.executemany("INSERT INTO events VALUES (?, ?, ?, ?)", log)
    return path


def data_of(html):
    return json.loads(re.search(r'<script id="data"[^>]*>(.*?)</script>', html, re.S)[1])
