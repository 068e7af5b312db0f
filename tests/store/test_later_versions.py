"""A store stays usable when a later version has written names and fields that are new."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from nursery_agents import Budget, Retries, StopReason, Task, open_supervisor
from nursery_agents.store import Store, StoreError
from nursery_agents.testing import Call, ScriptedRunner
from tests.command_line import cli
from tests.support import HANG, read_log, until_stored

RECORDS = {"children": "status", "tasks": "task", "results": "result", "events": "event"}


def connect():
    return closing(sqlite3.connect("store.db", isolation_level=None))


def rewrite(child_id, change):
    """Call `change` on each JSON object, at any depth, in the child's records."""

    def changed(fields):
        change(fields)
        return fields

    with connect() as connection:
        for table, column in {**RECORDS, "identities": "identity"}.items():
            key = "id" if table == "children" else "child"
            query = f"SELECT rowid, {column} FROM {table} WHERE {key} = ?"
            for row, text in connection.execute(query, [child_id]).fetchall():
                new = json.dumps(json.loads(text, object_hook=changed), separators=(",", ":"))
                connection.execute(f"UPDATE {table} SET {column} = ? WHERE rowid = ?", [new, row])


def replacing(**pairs):
    """A change that takes each named field from the first value of its pair to the second."""

    def change(fields):
        for name, (old, new) in pairs.items():
            if name in fields and fields[name] == old:
                fields[name] = new

    return change


def add_fields(fields):
    if "prompt" in fields and "key" not in fields:
        return  # These are the digests of a task's parts, and one more part is another task.
    fields["of_a_later_version"] = 7


def stored_text(child_id):
    with connect() as connection:
        return [line for line in connection.iterdump() if child_id in line]


async def run_batch():
    """Run or resume a batch of two tasks, and return their results."""
    runner = ScriptedRunner(lambda request: "done" if request.turn else Call("bash"))
    tasks = [Task(prompt, budget=Budget(turns=9)) for prompt in ("later", "plain")]
    async with open_supervisor(runner=runner, store=".") as supervisor:
        async with supervisor.map(tasks, batch="b", resume=True, ordered=True) as results:
            return [result async for result in results]


async def attach(child_id):
    async with open_supervisor(store=".") as supervisor:
        return await (await supervisor.attach(child_id)).wait()


NEW_REASON = ("finished", "brand_new")
NEW_ENDING = replacing(state=("completed", "merged"), stop_reason=NEW_REASON)
FAILED_ANEW = replacing(state=("completed", "failed"), stop_reason=NEW_REASON)


@pytest.mark.parametrize(
    ("change", "state", "reason"),
    [
        pytest.param(replacing(stop_reason=NEW_REASON), "completed", "unknown", id="reason"),
        pytest.param(FAILED_ANEW, "failed", "unknown", id="failure"),
        pytest.param(NEW_ENDING, "unknown", "unknown", id="ending"),
        pytest.param(replacing(type=("tool_started", "held")), "completed", "finished", id="event"),
        pytest.param(
            replacing(context=("independent", "continued")), "completed", "finished", id="context"
        ),
        pytest.param(add_fields, "completed", "finished", id="fields"),
        pytest.param(
            replacing(state=("settling", "waiting")), "completed", "finished", id="live-state"
        ),
        pytest.param(replacing(thinking=(None, "ultra")), "completed", "finished", id="thinking"),
    ],
)
async def test_every_reader_takes_the_child_and_leaves_its_rows_alone(change, state, reason):
    later, plain = await run_batch()
    rewrite(later.id, change)
    before = stored_text(later.id)
    store = Store(".")

    status, _ = children = await store.children()
    async with store.watch() as changes:
        assert await anext(changes) == children
    assert await store.status(later.id) == status
    assert await store.result(plain.id) == plain
    result = await store.result(later.id)
    last_event = (await read_log(store, later.id, follow=True))[-1]
    for each in (status, result, last_event):
        assert (each.state, each.stop_reason) == (state, reason)
    assert (status.transitions[-1].state, result.attempts[-1].stop_reason) == (state, reason)
    assert await attach(later.id) == result

    assert stored_text(later.id) == before
    assert await store.prune() == 2


async def test_the_commands_show_the_child():
    later, _ = await run_batch()
    for change in (NEW_ENDING, replacing(type=("tool_started", "held")), add_fields):
        rewrite(later.id, change)
    for command in (["status"], ["status", later.id, "--json"], ["logs", later.id]):
        code, out, _ = await cli(*command, "--store", ".")
        assert (code, "unknown" in out) == (0, True)
    assert (await cli("report", "-o", "report.html", "--store", "."))[0] == 0
    report = Path("report.html").read_text()
    assert later.id in report
    assert "cannot read its" not in report


async def test_an_unknown_event_reads_as_an_activity_with_its_name():
    later, _ = await run_batch()
    before = await read_log(Store("."), later.id)
    rewrite(later.id, replacing(type=("tool_started", "held")))
    after = await read_log(Store("."), later.id)
    [(old, new)] = [(old, new) for old, new in zip(before, after, strict=True) if old != new]
    assert (new.type, new.name, new.child_id, new.at) == ("activity", "held", later.id, old.at)


async def test_a_child_in_an_unknown_live_state_is_running_and_is_not_pruned():
    store = Store(".")
    async with open_supervisor(runner=ScriptedRunner({"task": HANG}), store=store) as supervisor:
        child = supervisor.spawn("task")
        await until_stored(store, child.id, "running")
        with connect() as connection:  # The supervisor goes on writing the original.
            connection.execute(
                "INSERT INTO children SELECT NULL, 'copy', owner, NULL, 0, last_event_at, "
                "json_set(replace(status, '\"running\"', '\"waiting\"'), '$.id', 'copy') "
                "FROM children"
            )
        status = await store.status("copy")
        assert (status.state, status.transitions[-1].state) == ("running", "running")
        assert await store.prune(everything=True) == 0
        child.cancel()
    with connect() as connection:
        connection.execute("UPDATE children SET owner = 'gone'")
    assert (await store.status("copy")).state == "orphaned"


async def test_a_child_with_no_stored_result_keeps_its_state_when_attached():
    later, _ = await run_batch()
    rewrite(later.id, replacing(stop_reason=NEW_REASON))
    with connect() as connection:
        connection.execute("DELETE FROM results")
    result = await attach(later.id)
    assert (result.state, result.stop_reason) == ("completed", "unknown")


@pytest.mark.parametrize("state", ["completed", "failed", "timed_out", "cancelled"])
async def test_with_an_unknown_reason_a_resume_keeps_only_completed_work(state):
    first, _ = await run_batch()
    for change in (replacing(state=("completed", state), stop_reason=NEW_REASON), add_fields):
        rewrite(first.id, change)
    before = stored_text(first.id)
    later, plain = await run_batch()
    assert (later.value, later.resumed, plain.resumed) == ("done", state == "completed", True)
    assert set(before) <= set(stored_text(first.id))


async def test_a_resume_refuses_to_guess_what_an_unknown_ending_means():
    later, _ = await run_batch()
    rewrite(later.id, replacing(state=("completed", "merged")))
    with pytest.raises(StoreError, match=f"child {later.id} in a state .* Upgrade"):
        await run_batch()
    assert len(await Store(".").children()) == 2


async def test_an_unknown_ending_that_was_run_again_does_not_block_a_resume():
    first, _ = await run_batch()
    rewrite(first.id, FAILED_ANEW)
    second, _ = await run_batch()
    rewrite(first.id, replacing(state=("failed", "set_aside")))
    third, _ = await run_batch()
    assert (third.id, third.resumed) == (second.id, True)


def test_unknown_is_no_reason_to_retry():
    with pytest.raises(ValueError, match="'unknown' cannot be retried"):
        Retries(on=[StopReason.UNKNOWN])
